"""The rights that `edit` and `view` gain in a namespace, and the policy that narrows one of them."""

from contextlib import suppress

from berth.api.job_queries import JobQuery
from berth.api.kueue import GROUP, PAUSED_ANNOTATION, LocalQueue, Workload
from berth.api.meta import Resource
from berth.dispatch.jobs.kinds import ADAPTERS
from berth.kube.client import Client, Document, NotFound
from berth.kube.installer import InstallResult
from berth.place.core.admission import BINDINGS, POLICIES
from berth.registration.accounts import CLUSTER_ROLES
from berth.runtime.permissions import Permission

VIEWER, RESEARCHER, POLICY = "berth-job-viewer", "berth-researcher", "berth-workloads"
_READ = ("get", "list", "watch")
_WRITE = ("create", "update", "patch", "delete")

PERMISSIONS = (
    *(Permission(each, ("get", "create", "patch"), name=POLICY) for each in (POLICIES, BINDINGS)),
    *(
        Permission(CLUSTER_ROLES, ("get", "create", "patch", "escalate"), name=each)
        for each in (VIEWER, RESEARCHER)
    ),
)


def manifests() -> list[Document]:
    """The policy comes first: without it, whoever may pause a job could also understate its pods."""
    jobs = [each.model.resource for each in ADAPTERS.values()]
    viewing = [_rule(each, _READ) for each in (*jobs, Workload.resource, LocalQueue.resource)]
    editing = [
        *(_rule(each, _WRITE) for each in jobs),
        _rule(Workload.resource, ("patch",)),
        _rule(JobQuery.resource, ("create", "patch", "delete")),
    ]
    return [
        _manifest(POLICIES, POLICY, spec=_policy()),
        _manifest(BINDINGS, POLICY, spec={"policyName": POLICY, "validationActions": ["Deny"]}),
        _role(VIEWER, "view", viewing),
        _role(RESEARCHER, "edit", viewing + editing),
    ]


async def install(client: Client) -> list[InstallResult]:
    results = list[InstallResult]()
    try:
        await client.discover(POLICIES.api_version, POLICIES.kind)
    except NotFound:
        return [
            InstallResult(
                f"clusterrole/{RESEARCHER}", "incompatible", "not installed; it needs Kubernetes 1.30"
            )
        ]
    for resource, manifest in zip(
        (POLICIES, BINDINGS, CLUSTER_ROLES, CLUSTER_ROLES), manifests(), strict=True
    ):
        name, before = manifest["metadata"]["name"], None
        with suppress(NotFound):
            before = _content(await client.get_dict(resource, name))
        after = _content(client.read(await client.apply(resource, manifest), Document))
        if resource is not BINDINGS:
            title = f"{resource.kind.lower()}/{name}"
            results.append(
                InstallResult(title, "unchanged" if after == before else "updated" if before else "created")
            )
    return results


def _content(stored: Document) -> object:
    return stored.get("spec") or stored.get("rules")


def _policy() -> Document:
    def may(verb: str, subresource: str = "") -> str:
        right = f"authorizer.group('{GROUP}').resource('workloads').subresource('{subresource}')"
        return f"{right}.namespace(request.namespace).check('{verb}').allowed()"

    def same(path: str, but: str) -> str:
        new, old = (f"dyn({each}.?{path}.orValue({{}}))" for each in ("object", "oldObject"))
        kept = f"{old}.all(key, key in {but} || key in {new})"
        return f"{kept} && {new}.all(key, key in {but} || (key in {old} && {new}[key] == {old}[key]))"

    unchanged = [
        same("spec", "['active']"),
        same("metadata.?annotations", f"['{PAUSED_ANNOTATION}']"),
        *(
            f"object.metadata.?{each} == oldObject.metadata.?{each}"
            for each in ("labels", "finalizers", "ownerReferences")
        ),
    ]
    rule = {"apiGroups": [GROUP], "apiVersions": ["*"], "resources": ["workloads"], "operations": ["UPDATE"]}
    message = "of a Workload you may change only spec.active; change its job instead"
    return {
        "failurePolicy": "Fail",
        "matchConstraints": {"resourceRules": [rule]},
        "matchConditions": [
            {"name": "keeps-no-queue", "expression": f"!({may('patch', 'status')} || {may('create')})"}
        ],
        "validations": [
            {"expression": each, "message": message, "reason": "Forbidden"} for each in unchanged
        ],
    }


def _rule(resource: Resource, verbs: tuple[str, ...]) -> Document:
    return {"apiGroups": [resource.group], "resources": [resource.plural], "verbs": list(verbs)}


def _role(name: str, part_of: str, rules: list[Document]) -> Document:
    role = _manifest(CLUSTER_ROLES, name, rules=rules)
    role["metadata"]["labels"] = {f"rbac.authorization.k8s.io/aggregate-to-{part_of}": "true"}
    return role


def _manifest(resource: Resource, name: str, **body: object) -> Document:
    return {"apiVersion": resource.api_version, "kind": resource.kind, "metadata": {"name": name}, **body}
