"""The charts, with the real helm. The other files run berth's scenarios under the charts' accounts."""

import asyncio
import json
import re
import tomllib
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial

import pytest
import pytest_asyncio

from berth.api.config import ConfigMap, Secret
from berth.api.job_kind import JobKind
from berth.api.job_kinds import JOB_KINDS
from berth.api.kueue import ClusterQueue, LocalQueue, MultiKueueCluster
from berth.api.lease import Lease
from berth.api.manifest_work import AGENT_NAMESPACE, ManifestWork
from berth.api.meta import Namespace, Resource
from berth.api.placeholders import POD_TEMPLATES, CapacityBuffer, PlaceholderDeployment
from berth.api.pod import Pod
from berth.api.pod_policies import PriorityClass
from berth.api.scoring import CONFIG_NAME, RESOURCE_USAGE_NAME, WORK_NAME
from berth.app import starter_queue
from berth.app.install import install
from berth.cli import app
from berth.dispatch.clusters import claims
from berth.dispatch.controller.runnable import FOR_OTHER_KINDS, _shared_permissions
from berth.dispatch.webhook.endpoint import Endpoint
from berth.dispatch.webhook.service import Webhooks
from berth.kube.client import ApiError, Client, NotFound
from berth.kube.crds import CRDS
from berth.kube.kubeconfig import load_connection
from berth.kube.paths import path_of
from berth.registration import credential
from berth.registration.join import Membership, join
from berth.registration.lookup import find
from berth.runtime import logs, process
from berth.runtime import permissions as access
from berth.runtime.permissions import Permission
from berth.sandbox.nodes import node_manifest
from berth.sandbox.programs import program
from berth.schedule.config.api import API_VERSION, KIND
from berth.schedule.plugins.catalogue import PROFILES
from tests.integration import charts
from tests.integration.charts import CHARTS, HelmError, container_of, helm, of_kind, only, render
from tests.integration.membership import BerthProcess, berth, connect
from tests.integration.score.agents import Agent
from tests.integration.score.hub import documents_in
from tests.score.stand_ins import REFUSING, config_data, metric_entry
from tests.shared import SHARED
from tests.waiting import eventually

ALL = "hub", "agent", "scheduler", "sizer"
JOBS, DEPLOYMENTS = Resource("batch/v1", "Job", "jobs"), Resource("apps/v1", "Deployment", "deployments")
RBAC = "rbac.authorization.k8s.io"
DISTRIBUTED = {"enabled": True, "broker": {"secret": "broker"}}


@pytest_asyncio.fixture(scope="module", loop_scope="session")
async def site(sandbox):
    """It has every CRD, and has joined itself."""
    cluster = await sandbox.add_cluster("charts", controller_manager=False, kubelets=False)
    async with connect(cluster) as client:
        await asyncio.gather(install(client, standalone=True), install(client, sizer=True))
        await join(client, client, Membership("itself", "berth"))
    await charts.provide(cluster, "Secret", "broker", {"url": f"amqp://berth:unused@{REFUSING}/"})
    await charts.provide(cluster, "Secret", "hub", {"kubeconfig": cluster.kubeconfig.read_text()})
    await charts.provide(cluster, "Secret", "prometheus", {"token": "unused", "password": "unused"})
    yield cluster
    sandbox.remove_cluster(cluster.name)


@pytest.fixture
async def client(site):
    async with connect(site) as client:
        yield client


def config(*profiles):
    named = [{"schedulerName": f"profile-{index}"} | each for index, each in enumerate(profiles)]
    connection = {"kubeconfig": "/etc/kubernetes/scheduler.conf"}
    return {"apiVersion": API_VERSION, "kind": KIND, "clientConnection": connection, "profiles": named}


def plugins(**points):
    """`postFilter="-*"` disables all there, and `"+Name"` enables one."""
    verbs = {"+": "enabled", "-": "disabled"}
    return {"plugins": {point: {verbs[text[0]]: [{"name": text[1:]}]} for point, text in points.items()}}


def by_load(**args):
    return plugins(score="+NodeLoad") | {
        "pluginConfig": [{"name": "NodeLoad", "args": {"score": "s"} | args}]
    }


GENTLE = plugins(postFilter="-*"), plugins(multiPoint="-DefaultPreemption")
VARIANTS = {
    "hub": (
        "hub",
        {
            "serve": {
                "enabled": True,
                "prometheus": {"url": f"http://{REFUSING}", "tokenSecret": "prometheus"},
            }
        },
    ),
    "standalone": ("hub", {"standalone": True, "serve": {"enabled": True, "allowWrites": True}}),
    "starter queue": ("hub", {"standalone": True, "starterQueue": {"namespaces": ["default"]}}),
    **{name: ("hub", only(name) | {"installCRDs": False}) for name in only()["controllers"]},
    "agent": ("agent", {"prometheus": {"url": f"http://{REFUSING}", "tokenSecret": "prometheus"}}),
    "password": (
        "sizer",
        {
            "prometheus": {
                "url": f"http://{REFUSING}",
                "user": "u",
                "passwordSecret": "prometheus",
                "tenant": "t",
            }
        },
    ),
    "watcher": (
        "agent",
        {
            "hub": {"kubeconfigSecret": "hub", "clusterName": "itself"},
            "resourceScores": False,
            "policyWatcher": {"enabled": True, "stableSeconds": 1_000_000},
        },
    ),
    "scheduler": ("scheduler", {"schedulerName": "123", "leaseNamespace": "true"}),
    "no preemption": ("scheduler", {"config": json.dumps(config(*GENTLE))}),
    "some preemption": (
        "scheduler",
        {
            "config": config(
                *GENTLE, plugins(multiPoint="-DefaultPreemption", postFilter="+DefaultPreemption")
            )
        },
    ),
    "distributed": (
        "scheduler",
        {"distributed": DISTRIBUTED, "config": config(by_load(), by_load(namespace="loads"))},
    ),
    "sizer": ("sizer", {}),
}

# The sizer starts without these, and names one that is missing in the policy that needs it.
FOR_SOME_POLICIES = [
    Permission(Resource("infrastructure.cluster.x-k8s.io/v1", "", f"{provider}machinetemplates"), ("list",))
    for provider in ("aws", "azure", "gcp", "openstack", "vsphere")
] + [
    Permission(
        PlaceholderDeployment.resource, ("list", "create", "patch", "delete"), namespace="berth-placeholders"
    ),
    Permission(
        CapacityBuffer.resource, ("list", "create", "patch", "delete"), namespace="berth-placeholders"
    ),
    Permission(POD_TEMPLATES, ("create", "patch", "delete"), namespace="berth-placeholders"),
    Permission(PriorityClass.resource, ("create",)),
]
FOR_THE_DASHBOARD = [Permission(kind.resource, ("list",)) for kind in (JobKind, *JOB_KINDS)]


class AskedError(Exception): ...


async def asked_for(arguments, monkeypatch):
    """The permissions that the command checks at start-up. It is stopped there."""
    asked, mains = [], []

    async def record(_, permissions):
        asked.extend(permissions)
        raise AskedError

    def postpone(main, *_):
        mains.append(main)
        return []

    with monkeypatch.context() as patch:
        patch.setattr(access, "missing", record)
        patch.setattr(process, "serve", postpone)
        patch.setattr(process, "run_to_end", postpone)
        patch.setattr(logs, "configure", lambda _: None)
        command, bound, _ = app.parse_args(arguments, exit_on_error=False)
        command(*bound.args, **bound.kwargs)
        with pytest.RaisesGroup(AskedError, allow_unwrapped=True, flatten_subgroups=True):
            await mains[0]
    return asked


def beyond(permissions, limit):
    """Those of `permissions` that `limit` does not include."""

    def includes(wide, narrow, verb):
        return (
            (wide.resource.group, wide.resource.plural, wide.subresource)
            == (narrow.resource.group, narrow.resource.plural, narrow.subresource)
            and verb in wide.verbs
            and wide.namespace in ("", narrow.namespace)
            and wide.name in ("", narrow.name)
        )

    return sorted(
        str(each._replace(verbs=(verb,)))
        for each in permissions
        for verb in each.verbs
        if not any(includes(wide, each, verb) for wide in limit)
    )


async def test_the_schedulers_lease_does_not_share_a_queue_with_its_bindings(client):
    [schema] = of_kind(await render("scheduler"), "FlowSchema")
    await client.apply_manifest(schema)
    name = schema["metadata"]["name"]
    counter = f'dispatched_requests_total{{flow_schema="{name}",priority_level="leader-election"}}'

    async def renewal_is_counted():
        with suppress(NotFound):
            await scheduler.patch(Lease.resource, "berth-scheduler", {}, "kube-system")
        return counter in (await client.request("GET", "/metrics")).decode()

    async with charts.as_chart(client, "scheduler") as scheduler:
        await eventually(renewal_is_counted)


@pytest.mark.parametrize(("chart", "values"), VARIANTS.values(), ids=VARIANTS)
async def test_each_process_is_granted_exactly_what_it_asks_for(site, client, monkeypatch, chart, values):
    manifests = await render(chart, **values)
    containers = await charts.start(client, manifests)
    for workload in of_kind(manifests, "Deployment", "Job"):
        arguments = [*container_of(workload)["args"], f"--kubeconfig={site.kubeconfig}"]
        if arguments[0] not in ("hub", "install"):  # These two have no files, and ask before they listen.
            arguments = containers[arguments[0]].arguments()
            for name, value in containers[arguments[0]].variables.items():
                monkeypatch.setenv(name, value)
        asked, granted = await asked_for(arguments, monkeypatch), charts.granted(manifests, workload)
        if arguments[0] == "hub" and "--disable=dispatch" not in arguments:
            asked += _shared_permissions("kueue-system")  # Beside Kueue, it asks once it is wanted.
        if arguments[0] == "hub" and "--standalone" in arguments:  # It starts without these.
            asked += [Permission(kind.resource, ("list", "watch")) for kind in claims.HUB_KINDS]
            asked += FOR_OTHER_KINDS
        if arguments[0] == "serve":
            asked += FOR_THE_DASHBOARD
        if arguments[0] == "sizer":
            asked += FOR_SOME_POLICIES
        assert beyond(asked, granted) == [], f"the chart withholds these from {arguments[0]}"
        assert beyond(granted, asked) == [], f"{arguments[0]} does not ask for these"


@pytest.mark.parametrize(
    ("chart", "values", "message"),
    [
        ("hub", {"controllers": {"placements": False}}, "'placements' not allowed"),
        ("hub", only(), "all are off"),
        ("hub", {"serve": {"enabled": True, "tlsSecret": "tls", "behindTLSProxy": True}}, "both set"),
        ("agent", {"common": {"image": {"tga": "1"}}}, "'tga' not allowed"),
        ("agent", {"policyWatcher": {"enabled": True}}, "set its namespace, or hub.clusterName"),
        ("scheduler", {"distributed": {"enabled": True}}, "distributed.broker.secret"),
        ("scheduler", {"config": "profiles: ["}, "config: "),
        ("hub", {"starterQueue": {"namespaces": ["a"]}}, "needs standalone"),
        ("hub", {"users": {"researchers": {"a": [{"kind": "User", "name": "a"}]}}}, "set standalone"),
        ("hub", {"serve": {"enabled": True, "ingress": {"host": "a"}}}, "speaks HTTPS"),
        ("cluster", {"global": {"berth": {"image": {"tga": "1"}}}}, "'tga' not allowed"),
        ("cluster", {"agent": {"namespace": "berth"}}, "would share the namespace berth"),
        ("sizer", {"replica": 2}, "'replica' not allowed"),
    ],
)
async def test_a_wrong_value_is_refused_by_name(chart, values, message):
    with pytest.raises(HelmError, match=message):
        await render(chart, **values)


@pytest.mark.parametrize(
    ("values", "scheme", "flags"),
    [
        ({}, "HTTPS", {"--tls-authority-secret", "--tls-name"}),
        ({"tlsSecret": "tls"}, "HTTPS", {"--tls-cert-file", "--tls-key-file"}),
        ({"behindTLSProxy": True}, "HTTP", {"--behind-tls-proxy"}),
    ],
)
async def test_the_servers_probes_speak_as_it_does(values, scheme, flags):
    containers = map(
        container_of, of_kind(await render("hub", serve={"enabled": True} | values), "Deployment")
    )
    [server] = (each for each in containers if each["name"] == "serve")
    assert {server[probe]["httpGet"]["scheme"] for probe in ("livenessProbe", "readinessProbe")} == {scheme}
    assert {flag for each in server["args"] if "tls" in (flag := each.partition("=")[0])} == flags


async def test_one_release_has_all_of_a_clusters_processes_with_the_rights_of_their_own_charts():
    values = {"global": {"berth": {"image": {"repository": "ours"}}}, "components": {"sizer": True}}
    whole = await render(
        "cluster", **values, scheduler={"extraArgs": ["--log-level=debug"], "config": config({})}
    )
    found = {container_of(each)["name"]: each for each in of_kind(whole, "Deployment")}
    assert {
        container_of(each)["image"].partition(":")[0] for each in of_kind(whole, "Deployment", "Job")
    } == {"ours"}
    assert container_of(found["scheduler"])["args"][-1] == "--log-level=debug"
    for chart, namespace in ("agent", "dynamic-scoring"), ("scheduler", "berth"), ("sizer", "berth-sizer"):
        [alone] = of_kind(manifests := await render(chart, namespace), "Deployment")
        assert found[chart]["metadata"]["namespace"] == namespace
        assert charts.granted(whole, found[chart]) == charts.granted(manifests, alone)
    [schema], [settings] = of_kind(whole, "FlowSchema"), of_kind(whole, "ConfigMap")
    pod = found["scheduler"]["spec"]["template"]["spec"]
    assert schema["spec"]["rules"][0]["subjects"][0]["serviceAccount"]["name"] == pod["serviceAccountName"]
    assert pod["volumes"][1]["configMap"]["name"] == settings["metadata"]["name"]
    assert len(of_kind(await render("cluster"), "Deployment")) == 2


async def test_the_ingress_and_the_network_policies_open_only_what_is_named(client):
    peer = {"namespaceSelector": {"matchLabels": {"name": "ingress"}}}
    manifests = await render(
        "hub",
        standalone=True,
        serve={"enabled": True, "behindTLSProxy": True, "ingress": {"host": "berth.example.com"}},
        common={"networkPolicy": {"enabled": True, "dashboardFrom": [peer]}},
    )
    stored = [
        json.loads(await client.apply_manifest(each))
        for each in of_kind(manifests, "Ingress", "NetworkPolicy")
    ]
    rules = {
        each["spec"]["podSelector"]["matchLabels"]["app.kubernetes.io/component"]: each["spec"]["ingress"]
        for each in of_kind(stored, "NetworkPolicy")
    }
    assert rules == {
        "hub": [{"ports": [{"port": "webhook", "protocol": "TCP"}]}],
        "serve": [{"ports": [{"port": "http", "protocol": "TCP"}], "from": [peer]}],
    }
    [ingress] = (each["spec"] for each in of_kind(stored, "Ingress"))
    backend = ingress["rules"][0]["http"]["paths"][0]["backend"]["service"]
    ports = {each["metadata"]["name"]: each["spec"]["ports"][0] for each in of_kind(manifests, "Service")}
    assert ports[backend["name"]] == {"name": "http", "port": backend["port"]["number"], "targetPort": "http"}
    assert ingress["tls"] == [{"hosts": ["berth.example.com"]}]


async def test_viewers_read_admins_change_and_researchers_keep_to_their_namespace(site, client):
    subjects = {name: [{"kind": "User", "name": name}] for name in ("viewers", "admins", "researcher")}
    subjects["researchers"] = {"default": subjects.pop("researcher")}
    manifests = await render("hub", standalone=True, users=subjects)
    await charts.start(client, manifests)
    wishes = {
        "see all Jobs": Permission(JOBS, ("list",)),
        "submit": Permission(JOBS, ("create",), namespace="default"),
        "submit elsewhere": Permission(JOBS, ("create",), namespace="berth"),
        "set quota": Permission(ClusterQueue.resource, ("patch",)),
        "see usage": Permission(ConfigMap.resource, ("list",), namespace="kueue-system"),
        "see other ConfigMaps": Permission(ConfigMap.resource, ("list",), namespace="berth"),
        "read credentials": Permission(Secret.resource, ("get",), namespace="kueue-system"),
    }
    expected = {
        "viewers": {"see all Jobs", "see usage"},
        "admins": {"see all Jobs", "see usage", "set quota"},
        "researcher": {"submit"},
    }
    for user, allowed in expected.items():
        async with Client(load_connection(site.user_kubeconfig(user))) as theirs:
            await charts.until_allowed(theirs, [wishes[each] for each in allowed])
            assert await access.missing(theirs, wishes.values()) == [
                wishes[each] for each in wishes if each not in allowed
            ]
    source = {"kubeConfig": {"locationType": "Secret", "location": "none"}}
    await client.apply(
        MultiKueueCluster.resource, {"metadata": {"name": "itself"}, "spec": {"clusterSource": source}}
    )
    for user, *command in (
        ("viewers", "jobs", "-A"),
        ("admins", "cordon", "itself"),
        ("admins", "uncordon", "itself"),
    ):
        done = await asyncio.to_thread(berth, *command, f"--kubeconfig={site.user_kubeconfig(user)}")
        assert done.returncode == 0, done.stderr


async def test_the_starter_queue_changes_nothing_and_gives_no_way_round_a_quota(client):
    async def actions(*namespaces):
        return [each.action for each in await starter_queue.install(client, namespaces)]

    assert await actions("default") == ["created"] * 3
    await client.patch(ClusterQueue.resource, "default", {"spec": {"stopPolicy": "Hold"}})
    assert await actions("default", "berth") == ["unchanged"] * 3 + ["created"]
    assert (await client.get_dict(ClusterQueue.resource, "default"))["spec"]["stopPolicy"] == "Hold"
    await client.apply(ClusterQueue.resource, {"metadata": {"name": "team"}, "spec": {}})
    assert await actions("kube-public") == ["foreign"]
    assert await client.list_dicts(LocalQueue.resource, "kube-public") == []


async def test_a_join_checks_its_chart_first_and_then_installs_it(site, client, tmp_path, monkeypatch):
    """No pod starts here, so this helm does not wait for them."""
    lines = "#!/bin/sh", 'for each; do shift; [ "$each" = --wait ] || set -- "$@" "$each"; done'
    (tmp_path / "helm").write_text("\n".join([*lines, f'HOME={tmp_path} exec {await program("helm")} "$@"']))
    (tmp_path / "helm").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    flags = "join", "whole", f"--kubeconfig={site.kubeconfig}", f"--hub-kubeconfig={site.kubeconfig}"
    joining = partial(
        asyncio.to_thread, berth, *flags, "--addon-namespace=joined", f"--chart={CHARTS / 'cluster'}"
    )

    refused = await joining("--set=scheduler.replica=1")
    assert (refused.returncode, "'replica' not allowed" in refused.stderr) == (2, True)
    assert not await find(client, Namespace, "whole")
    for values in ["--set=global.berth.image.repository=ours"], []:  # The second keeps the first's.
        done = await joining(*values)
        assert done.returncode == 0, done.stderr
    assert "kubectl logs --namespace joined deployment/berth-agent" in done.stdout
    for name, namespace in ("berth-agent", "joined"), ("berth-scheduler", "berth"):
        assert container_of(await client.get_dict(DEPLOYMENTS, name, namespace))["image"].startswith("ours:")


@pytest.mark.parametrize("chart", ALL)
async def test_values_that_were_added_since_the_first_release_may_be_absent(chart):
    """As they are after `helm upgrade --reuse-values`."""
    added = {
        "starterQueue": None,
        "users": None,
        "serve": {"enabled": True, "ingress": None, "prometheus": None, "extraArgs": None},
    }
    values = (added if chart == "hub" else {"nameSuffix": None}) | {"extraArgs": None}
    deployments = of_kind(await render(chart, **values, common={"networkPolicy": None}), "Deployment")
    assert {container_of(each)["args"][0] for each in deployments} - {"serve"} == {chart}
    assert all(re.fullmatch("[-a-z0-9]+", each["metadata"]["name"]) for each in deployments)


async def test_values_stay_text():
    text = "a\": b\n---\n{{ c }} # 'd'"
    common = {
        "image": {"repository": text, "tag": "1.10", "pullSecrets": [text]},
        "podAnnotations": {"note": text},
        "env": [{"name": "NOTE", "value": text}],
        "serviceMonitor": {"enabled": True, "labels": {"release": "123"}},
    }
    values = {"common": common, "prometheus": {"url": 'http://a/": #b', "caConfigMap": text}}
    [template] = of_kind(await render("agent", addon={"enabled": True}, **values), "AddOnTemplate")
    for manifests in await render("agent", **values), template["spec"]["agentSpec"]["workload"]["manifests"]:
        deployment, monitor, service = (
            of_kind(manifests, kind)[0] for kind in ("Deployment", "ServiceMonitor", "Service")
        )
        pod, container = deployment["spec"]["template"], container_of(deployment)
        assert (container["image"], container["env"]) == (f"{text}:1.10", common["env"])
        assert f"--prometheus={values['prometheus']['url']}" in container["args"]
        assert pod["metadata"]["annotations"] == {"note": text}
        assert pod["spec"]["imagePullSecrets"] == [pod["spec"]["volumes"][1]["configMap"]] == [{"name": text}]
        assert monitor["metadata"]["labels"]["release"] == "123"
        assert monitor["spec"]["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
        assert monitor["spec"]["endpoints"][0]["port"] == service["spec"]["ports"][0]["name"]


async def test_the_charts_are_well_formed_and_keep_up_with_the_package():
    await helm("lint", "--strict", *(CHARTS / name for name in (*ALL, "cluster")))
    version = tomllib.loads((CHARTS.parent / "pyproject.toml").read_text())["project"]["version"]
    described = (
        charts.documents((CHARTS / name / "Chart.yaml").read_text())[0] for name in (*ALL, "cluster")
    )
    assert {each["appVersion"] for each in described} == {version}
    schema = json.loads((CHARTS / "scheduler/values.schema.json").read_text())
    assert set(schema["properties"]["profile"]["enum"]) == PROFILES.keys()


async def run_hook(client, chart, values):
    """As a kubelet and the Job controller would. Gives what it printed."""
    [job] = await eventually(lambda: client.list_dicts(JOBS, "berth"))
    rendered = await helm("template", chart, CHARTS / chart, "--namespace=berth", values=values)
    await admit(client, job)
    container = await charts.prepare(client, job, charts.documents(rendered))
    done = await asyncio.to_thread(berth, *container.arguments())
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    outcome = ("FailureTarget", "Failed") if done.returncode else ("SuccessCriteriaMet", "Complete")
    status = {"startTime": now, "conditions": [{"type": each, "status": "True"} for each in outcome]}
    status |= {} if done.returncode else {"completionTime": now}
    await client.patch(JOBS, job["metadata"]["name"], {"status": status}, "berth", subresource="status")
    assert done.returncode == 0, done.stderr
    return done.stdout


async def admit(client, workload):
    """Its pod must pass the namespace's Pod Security level, and be reachable at the ports that it names."""
    template, container = workload["spec"]["template"], container_of(workload)
    pod = template | {"metadata": template["metadata"] | {"name": "trial"}}
    reply = await client.request("POST", path_of(Pod.resource, "berth"), query={"dryRun": "All"}, body=pod)
    if workload["kind"] == "Deployment":
        admitted = json.loads(reply)["spec"]
        assert (admitted["priority"], admitted["preemptionPolicy"]) == (1_000_000_000, "Never")
    assert container["securityContext"]["readOnlyRootFilesystem"]
    assert container["securityContext"]["runAsGroup"] > 0
    assert container["resources"]["requests"].keys() == {"cpu", "memory"}
    if ports := {each["name"]: each["containerPort"] for each in container.get("ports", ())}:
        [port] = {ports[container[probe]["httpGet"]["port"]] for probe in ("livenessProbe", "readinessProbe")}
        assert {"--host=0.0.0.0", f"--port={port}"} <= set(container["args"])


async def test_helm_installs_upgrades_and_removes_them_and_leaves_others_crds_alone(new_cluster):
    cluster = await new_cluster()
    run = partial(helm, "--namespace=berth", kubeconfig=cluster.kubeconfig)

    async def release(chart, **values):
        installing = run("upgrade", "--install", chart, CHARTS / chart, values=values)
        hook = run_hook(client, chart, values) if chart in ("hub", "sizer") else asyncio.sleep(0)
        return (await asyncio.gather(installing, hook))[1]

    async def ours(kind):
        roles = await client.list_dicts(await client.discover(f"{RBAC}/v1", kind))
        return {name for each in roles if (name := each["metadata"]["name"]).startswith("berth:")}

    async with connect(cluster) as client:
        level = {"pod-security.kubernetes.io/enforce": "restricted"}
        await client.create(Namespace.resource, {"metadata": {"name": "berth", "labels": level}})
        theirs = charts.documents(berth("install", "--print").stdout)[0]
        del theirs["metadata"]["annotations"]
        await client.apply_manifest(theirs)
        theirs = await client.get_dict(CRDS, theirs["metadata"]["name"])

        assert "left alone" in await release("hub")
        assert "created" in await release("sizer")
        await asyncio.gather(release("agent"), release("scheduler", distributed=DISTRIBUTED))
        serve = {"enabled": True, "tlsSecret": "tls"}
        printed = await release("hub", standalone=True, serve=serve, starterQueue={"namespaces": ["default"]})
        assert (printed.count("unchanged"), printed.count("created")) == (12, 17)
        deployments = await client.list_dicts(DEPLOYMENTS, "berth")
        await asyncio.gather(*(admit(client, each) for each in deployments))
        names = {"hub", "hub-serve", "agent", "scheduler", "scheduler-worker", "sizer"}
        assert {each["metadata"]["name"] for each in deployments} == names
        assert await ours("ClusterRoleBinding") == {f"berth:{name}" for name in names}

        await run("uninstall", *ALL)
        assert not await ours("ClusterRole") | await ours("Role")
        assert len(await client.list_dicts(CRDS)) == 24
        assert await client.get_dict(CRDS, theirs["metadata"]["name"]) == theirs
        assert (await client.get_dict(Namespace.resource, "kueue-system"))["status"]["phase"] == "Active"


async def test_the_api_server_reaches_the_webhooks_through_a_service(sandbox, client):
    """With no pod network, the Service is a name for this machine."""
    manifests = await render("hub", standalone=True)
    [service], [deployment] = of_kind(manifests, "Service"), of_kind(manifests, "Deployment")
    name, port = service["metadata"]["name"], sandbox.group.reserve_port()
    assert f"--webhook-service=berth/{name}" in container_of(deployment)["args"]
    await client.apply_manifest(service | {"spec": {"type": "ExternalName", "externalName": "localhost"}})
    pod = {"spec": {"restartPolicy": "Never", "containers": [{"name": "main", "image": "app"}]}}
    metadata = {"generateName": "queued-", "labels": {"kueue.x-k8s.io/queue-name": "any"}}

    async def is_held():
        try:
            job = await client.create(JOBS, {"metadata": metadata, "spec": {"template": pod}}, "default")
        except ApiError as error:
            raise AssertionError(error) from None
        return json.loads(job)["spec"]["suspend"]

    async with (
        charts.as_chart(client, "hub", standalone=True) as hub,
        Webhooks(hub, Endpoint(port=port, service=("berth", name, port)), "kube-system").serving(),
    ):
        await eventually(is_held)


async def test_the_add_on_scores_a_cluster_with_what_ocm_would_give_it(site, client, tmp_path):
    """The test does what OCM's add-on manager and work agent would. They are not run."""
    on_hub = await render("agent", addon={"enabled": True})
    await site.apply(node_manifest("node"), *of_kind(on_hub, "ClusterRole", "ClusterRoleBinding"))
    await client.create(Namespace.resource, {"metadata": {"name": "managed"}})
    [template] = (each["spec"] for each in of_kind(on_hub, "AddOnTemplate"))
    role = template["registration"][0]["kubeClient"]["hubPermissions"][0]["currentCluster"]["clusterRoleName"]
    [rights] = (each for each in of_kind(on_hub, "ClusterRole") if each["metadata"]["name"] == role)
    rights = charts.permissions_in(rights, "managed")
    assert beyond(rights, credential.permissions("managed")) == []

    manager = "system:serviceaccount:open-cluster-management-hub:addon-manager-controller-sa"
    await site.kubectl("create", "role", "binder", "-n=managed", "--verb=create", "--resource=rolebindings")
    await site.kubectl("create", "rolebinding", "binder", "-n=managed", "--role=binder", f"--user={manager}")
    binding = "rolebinding", "agent", "-n=managed", f"--clusterrole={role}", "--user=add-on"
    await site.kubectl("create", *binding, f"--as={manager}")

    text = json.dumps(template["agentSpec"]["workload"]["manifests"])
    text = text.replace("{{CLUSTER_NAME}}", "managed")
    text = text.replace("{{HUB_KUBECONFIG}}", str(site.user_kubeconfig("add-on")))
    agent, scores = (await charts.start(client, json.loads(text)))["agent"], Agent(client, "managed")
    data = config_data(metrics=[metric_entry("asked", "up", prometheus={"url": f"http://{REFUSING}"})])
    metadata = {"name": CONFIG_NAME, "namespace": AGENT_NAMESPACE}
    manifest = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}
    work = {"metadata": {"name": WORK_NAME}, "spec": {"workload": {"manifests": [manifest]}}}
    await client.apply(ManifestWork.resource, work, "managed")

    async def has_scores():
        found = await scores.get(RESOURCE_USAGE_NAME)
        return found and found.status.scores

    with BerthProcess(tmp_path / "log", *agent.arguments()) as running:
        await eventually(has_scores)
        await scores.shows("asked", {}, "SourceFailed")
        await client.delete(ManifestWork.resource, WORK_NAME, "managed")
        await scores.lacks("asked")
    assert "forbidden" not in running.log


@pytest.mark.conformance
async def test_the_add_on_fits_ocms_crds(site):
    kinds = "addontemplates", "clustermanagementaddons"
    await site.apply(*documents_in(*(SHARED / f"data/placement/crds/{kind}.yaml" for kind in kinds)))
    for placements in [], [{"namespace": "default", "name": "all"}]:
        manifests = await render("agent", addon={"enabled": True, "placements": placements})
        text = "\n".join(map(json.dumps, of_kind(manifests, "AddOnTemplate", "ClusterManagementAddOn")))
        await site.kubectl("create", "--validate=strict", "--dry-run=server", "-f", "-", stdin=text)
