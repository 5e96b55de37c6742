"""The rights that OCM's webhooks ask for, as a policy that the API server checks with no help from berth."""

from typing import Any

from berth.api.managed_clusters import CLUSTER_SET_LABEL, GROUP, ManagedCluster, ManagedClusterSetBinding
from berth.api.meta import Resource

NAME = "berth-cluster-sets"
POLICIES, BINDINGS = (
    Resource("admissionregistration.k8s.io/v1", kind, plural, namespaced=False)
    for kind, plural in (
        ("ValidatingAdmissionPolicy", "validatingadmissionpolicies"),
        ("ValidatingAdmissionPolicyBinding", "validatingadmissionpolicybindings"),
    )
)
_REGISTER_GROUP = "register.open-cluster-management.io"


def manifests() -> list[dict[str, Any]]:
    rule = {
        "apiGroups": [GROUP],
        "apiVersions": ["*"],
        "resources": [ManagedCluster.resource.plural, ManagedClusterSetBinding.resource.plural],
        "operations": ["CREATE", "UPDATE"],
    }
    # A field that a kind lacks is the same before and after, and so needs no right.
    variables = {
        "isBinding": f"request.kind.kind == '{ManagedClusterSetBinding.resource.kind}'",
        **_before_and_after("Target", "spec.?clusterSet", "''"),
        **_before_and_after("Set", f"metadata.?labels[?'{CLUSTER_SET_LABEL}']", "''"),
        **_before_and_after("Accepted", "spec.?hubAcceptsClient", "false"),
        "keepsTarget": "variables.oldTarget == variables.newTarget",
        "keepsSet": "variables.isBinding || variables.oldSet == variables.newSet",
    }
    name = "object.metadata.name"
    validations = [
        {
            "expression": f"variables.keepsTarget || variables.newTarget in ['', string({name})]",
            "message": "spec.clusterSet differs from metadata.name; name the binding after its set",
        },
        # A Placement uses the set that has the binding's name, so the right is asked for that one.
        _needs("!variables.isBinding || oldObject != null", "create", GROUP, "managedclustersets/bind", name),
        *(
            _needs(f"variables.keepsSet || {each} == ''", "create", GROUP, "managedclustersets/join", each)
            for each in ("variables.oldSet", "variables.newSet")
        ),
        _needs(
            "variables.oldAccepted == true || variables.newAccepted == false",
            "update",
            _REGISTER_GROUP,
            "managedclusters/accept",
            name,
        ),
    ]
    policy = {
        "failurePolicy": "Fail",
        "matchConstraints": {"resourceRules": [rule]},
        "variables": [{"name": key, "expression": value} for key, value in variables.items()],
        "validations": validations,
    }
    binding = {"policyName": NAME, "validationActions": ["Deny"]}
    return [
        {"apiVersion": resource.api_version, "kind": resource.kind, "metadata": {"name": NAME}, "spec": spec}
        for resource, spec in ((POLICIES, policy), (BINDINGS, binding))
    ]


def _before_and_after(name: str, path: str, default: str) -> dict[str, str]:
    return {
        f"old{name}": f"oldObject == null ? {default} : oldObject.?{path}.orValue({default})",
        f"new{name}": f"object.?{path}.orValue({default})",
    }


def _needs(unless: str, verb: str, group: str, path: str, name: str) -> dict[str, str]:
    """`unless` and `name` are CEL."""
    resource, _, subresource = path.partition("/")
    right = f"authorizer.group('{group}').resource('{resource}').subresource('{subresource}').name({name})"
    fix = f"Grant {verb} on {path}, in the API group {group}, with a ClusterRole"
    return {
        "expression": f"{unless} || {right}.check('{verb}').allowed()",
        "messageExpression": f"'this user may not {subresource} ' + string({name}) + '. {fix}'",
        "reason": "Forbidden",
    }
