import json
from pathlib import Path

import pytest

from berth.cli.replay import replay
from berth.errors import InputError
from tests.size.test_feed import sine

POLICY = """
apiVersion: berth.dev/v1alpha1
kind: SizingPolicy
metadata: {name: p}
spec:
  headroom: 0.5
  holdSeconds: 60
  groups: [{kind: MachineSet, namespace: a, name: b, minReplicas: 2, maxReplicas: 2, price: 3}]
"""
NODE = ("cpu=4000,memory=16384",)


def test_a_policy_gives_what_no_flag_does(tmp_path, capsys):
    (history := tmp_path / "d.csv").write_text(sine())
    (policy := tmp_path / "p.yaml").write_text(POLICY)
    replay(str(history), policy=str(policy), node=NODE, hold="20m", output="json")
    answer = json.loads(capsys.readouterr().out)
    assert (answer["settings"]["headroom"], answer["settings"]["holdSeconds"]) == (0.5, 1200)
    assert (answer["sizings"][0]["nodeHours"], answer["sizings"][0]["cost"]) == (35, 105)


def test_a_policy_of_several_groups_is_refused():
    with pytest.raises(InputError, match="keep one group"):
        replay(policy=str(Path(__file__).parents[2] / "examples/sizing/policy.yaml"), node=NODE)
