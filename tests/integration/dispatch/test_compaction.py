"""A server without a watch cache ends the watch of a quiet kind after every compaction. That is no outage."""

from berth.dispatch.controller.remote import RemoteClient
from berth.kube.kubeconfig import load_connection
from berth.runtime.informer import Reflector
from tests.integration.conftest import unique_name
from tests.integration.membership import running
from tests.waiting import eventually


async def test_a_cluster_whose_watches_expire_is_never_unreachable(sandbox, monkeypatch):
    monkeypatch.setattr(Reflector, "watch_seconds", 1)
    cluster = await sandbox.add_cluster(
        unique_name(), controller_manager=False, kubelets=False, api_server_flags=["--watch-cache=false"]
    )
    remote = RemoteClient(load_connection(cluster.kubeconfig), ["default"], lambda: None, lambda _: None)
    states = set()

    def has_relisted():
        states.add(unknown := remote.unknown)
        return len(states) > 1 and not unknown

    try:
        async with running(remote.run()):
            await eventually(lambda: not remote.unknown)
            states.add(None)
            await cluster.kubectl("create", "namespace", "later")  # The compaction must pass what was listed.
            await cluster.kubectl("label", "namespace", "later", "again=true")
            await sandbox.etcd.compact()
            await eventually(has_relisted, interval=0.002)
    finally:
        sandbox.remove_cluster(cluster.name)
    assert [each for each in states if each and not each.loading] == []
