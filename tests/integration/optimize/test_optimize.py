import json

from berth.api.optimize import PlacementBinding
from berth.api.placement import Placement
from tests.integration.membership import berth
from tests.integration.optimize.hub import load_example


async def test_a_plan_writes_nothing_apply_is_idempotent_and_reset_takes_only_its_own(
    hub, hub_client, hub_namespace, tmp_path
):
    (file := tmp_path / "request.json").write_text(json.dumps(await load_example(hub_client, hub_namespace)))
    await hub_client.apply(Placement.resource, {"metadata": {"name": "mine"}, "spec": {}}, hub_namespace)

    def optimize(*flags):
        result = berth("optimize", *flags, f"--kubeconfig={hub.kubeconfig}")
        assert result.returncode == 0, result.stderr
        return result.stdout

    async def versions():
        listed = [await hub_client.list(model, hub_namespace) for model in (Placement, PlacementBinding)]
        return {each.name: each.metadata.resource_version for items in listed for each in items}

    assert "Placed 3 of 3, with a score of 205. That is optimal." in optimize(str(file))
    assert list(await versions()) == ["mine"]
    assert json.loads(optimize(str(file), "--apply", "-o", "json"))["profiles"] == {
        "oregon": "whole-gpu",
        "tokyo": "three-slices",
    }
    applied = await versions()
    assert len(applied) == 8
    optimize(str(file), "--apply")
    assert await versions() == applied
    assert len(optimize("--reset", "-n", hub_namespace).splitlines()) == 7
    assert list(await versions()) == ["mine"]
