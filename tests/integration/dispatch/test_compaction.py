"""A server without a watch cache ends the watch of a quiet kind after every compaction. That is no outage."""

from berth.dispatch.cache import DispatchCache
from berth.dispatch.clusters.fit import FitChecker
from berth.dispatch.controller.remote import Access, RemoteServer
from berth.dispatch.settings import DispatchSettings
from berth.runtime.guard import Guard
from berth.runtime.informer import Reflector
from tests.integration.conftest import unique_name
from tests.integration.membership import running
from tests.waiting import eventually


async def test_a_cluster_whose_watches_expire_is_never_unreachable(sandbox, monkeypatch):
    monkeypatch.setattr(Reflector, "watch_seconds", 1)
    cluster = await sandbox.add_cluster(
        unique_name(), controller_manager=False, kubelets=False, api_server_flags=["--watch-cache=false"]
    )
    cache, states = DispatchCache(DispatchSettings()), []
    cache.add_cluster("a", FitChecker())
    access = Access(cluster.kubeconfig.read_bytes(), ["default"], takes_dependencies=True)
    remote = RemoteServer("a", access, cache, Guard(), lambda: states.append(cache.remotes["a"].unavailable))

    def has_relisted():
        return any(states) and not states[-1]

    try:
        async with running(remote.run()):
            await eventually(lambda: not cache.remotes["a"].unavailable)
            states.clear()
            await cluster.kubectl("create", "namespace", "later")  # The compaction must pass what was listed.
            await cluster.kubectl("label", "namespace", "later", "again=true")
            await sandbox.etcd.compact()
            await eventually(has_relisted)
    finally:
        sandbox.remove_cluster(cluster.name)
    assert [each for each in states if each and not each.loading] == []
