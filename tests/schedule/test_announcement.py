import json
import sys

import pytest

from berth.api.codec import convert
from berth.api.lease import Lease
from berth.schedule.config.announcement import PROFILES_ANNOTATION, announcement, profile_for
from berth.schedule.config.api import API_VERSION, KIND
from berth.schedule.config.settings import load_settings
from berth.schedule.plugins.catalogue import PROFILES, UNCONFIGURED_PROFILE
from berth.schedule.plugins.default import DEFAULT_PROFILE
from tests.schedule.builders import PREFERRED, REQUIRED, lease, rule, where

CURVE = {"shape": [{"utilization": 0, "score": 0}, {"utilization": 100, "score": 10}]}
POOL = where(rule("pool", "In", "a"))
ARGS = {
    "NodeResourcesFit": {
        "ignoredResourceGroups": ["example.com"],
        "scoringStrategy": {"type": "RequestedToCapacityRatio", "requestedToCapacityRatio": CURVE},
    },
    "NodeAffinity": {
        "addedAffinity": {
            REQUIRED: {"nodeSelectorTerms": [POOL]},
            PREFERRED: [{"weight": 1, "preference": POOL}],
        }
    },
    "PodTopologySpread": {
        "defaultingType": "List",
        "defaultConstraints": [{"maxSkew": 1, "topologyKey": "rack", "whenUnsatisfiable": "DoNotSchedule"}],
    },
    "DefaultPreemption": {"minCandidateNodesAbsolute": 7},
    "VolumeBinding": {"bindTimeoutSeconds": 5},
    "InterPodAffinity": {"hardPodAffinityWeight": 9},
}


def saying(text):
    return convert({"metadata": {"annotations": {PROFILES_ANNOTATION: text}}}, Lease)


@pytest.mark.parametrize("base", PROFILES)
def test_a_profile_is_read_as_it_was_announced(base, tmp_path):
    tuned = {"schedulerName": "tuned", "pluginConfig": [{"name": k, "args": v} for k, v in ARGS.items()]}
    switches = {
        "enabled": [{"name": "NodeLoad"}],
        "disabled": [{"name": "Coscheduling"}, {"name": "DefaultPreemption"}],
    }
    written = [
        tuned,
        {
            "schedulerName": "plain",
            "plugins": {"multiPoint": switches},
            "pluginConfig": [{"name": "NodeLoad", "args": {"score": "load"}}],
        },
    ]
    (file := tmp_path / "config.yaml").write_text(
        json.dumps({"apiVersion": API_VERSION, "kind": KIND, "profiles": written})
    )
    profiles = load_settings(file, base).profiles
    assert {name: profile_for([lease(**profiles)], name) for name in profiles} == profiles
    assert profile_for([lease(**profiles)], "another") is UNCONFIGURED_PROFILE


def test_what_a_release_announced_stays_readable():
    text = '{"berth": {"filters": ["NodeName"], "weights": {"ImageLocality": 2}, "gangs": false, "later": 1}}'
    profile = profile_for([saying(text)], "berth")
    assert ([each.__name__ for each in (*profile.filters, *profile.weights)], profile.gangs) == (
        ["NodeName", "ImageLocality"],
        False,
    )


@pytest.mark.parametrize("text", ["", "[]", "[" * 100_000], ids=range(3))
def test_a_lease_that_names_no_profile_stands_for_a_scheduler_with_no_configuration(text):
    assert profile_for([saying(text)], "berth") is UNCONFIGURED_PROFILE


@pytest.mark.parametrize(
    "text",
    [
        '{"berth": 1}',
        '{"berth": {"filters": [], "weights": {"NodeLoad": 1}}}',
        '{"berth": {"filters": ["ImageLocality"], "weights": {}}}',
        '{"berth": {"filters": [], "weights": {"ImageLocality": -1}}}',
        '{"berth": {"filters": [], "weights": {}, "args": {"VolumeBinding": {"bindTimeoutSeconds": 0}}}}',
    ],
    ids=range(5),
)
def test_what_cannot_be_read_is_the_default(text):
    assert profile_for([saying(text)], "berth") is DEFAULT_PROFILE


def test_a_lease_cannot_have_a_plugin_imported(tmp_path, monkeypatch):
    (tmp_path / "theirs.py").write_text("")
    (info := tmp_path / "theirs-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: theirs")
    (info / "entry_points.txt").write_text("[berth.scheduler.plugins]\nTheirs = theirs:Theirs")
    monkeypatch.syspath_prepend(tmp_path)
    assert (
        profile_for([saying('{"berth": {"filters": ["Theirs"], "weights": {}}}')], "berth") is DEFAULT_PROFILE
    )
    assert "theirs" not in sys.modules


def test_the_arguments_of_a_users_plugin_are_not_announced():
    theirs = type("Theirs", (), {})
    profile = DEFAULT_PROFILE._replace(weights={theirs: 1}, args={theirs: {"token": "hunter2"}})
    assert "hunter2" not in str(announcement({"berth": profile}))
