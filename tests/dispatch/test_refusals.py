from hypothesis import given
from hypothesis import strategies as st

from berth.api.gpu import GPU
from berth.api.pod import Pod
from berth.dispatch.clusters import fit
from tests.dispatch.builders import fit_checker, info, make

SHUNS_RED = {
    "podAntiAffinity": {
        "requiredDuringSchedulingIgnoredDuringExecution": [
            {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"team": "red"}}}
        ]
    }
}


def containers(cpu, memory=1, gpus=0, port=0):
    limits = {"cpu": cpu, "memory": f"{memory}Gi", GPU: gpus}
    return [
        {"name": "main", "resources": {"limits": limits, "requests": limits}, "ports": [{"hostPort": port}]}
    ]


def job(pods, team, **container):
    template = {"metadata": {"labels": {"team": team}}, "spec": {"containers": containers(**container)}}
    return info(pods=pods, spec={"template": template})


def cluster(running):
    made = fit_checker(2, 2, 4, cpu=8, memory="8Gi")
    for number, (node, shuns, container) in enumerate(running):
        spec = {"nodeName": made.nodes.names[node], "containers": containers(**container)}
        made.put_pod(make(Pod, f"p{number}", spec | ({"affinity": SHUNS_RED} if shuns else {})))
    return made


sizes = {"cpu": st.integers(0, 9), "memory": st.sampled_from([0, 1, 3, 9])}
others = {"gpus": st.integers(0, 3), "port": st.sampled_from([0, 80])}


@given(
    st.lists(st.tuples(st.integers(0, 2), st.booleans(), st.fixed_dictionaries(sizes | others)), max_size=4),
    st.fixed_dictionaries(others | {"pods": st.integers(1, 4)}),
    st.lists(
        st.fixed_dictionaries(sizes | {"team": st.sampled_from(["red", "blue"])}), min_size=8, max_size=8
    ),
)
def test_a_job_gets_the_same_answer_whichever_were_asked_before(running, shared, jobs):
    asked = cluster(running)
    for each in (job(**shared, **own) for own in jobs):
        assert asked.check(each) == cluster(running).check(each)


def test_jobs_that_differ_a_little_share_one_refusal_until_a_pod_leaves(monkeypatch):
    full, checks, check = cluster([(2, False, {"cpu": 1, "gpus": 2})]), [], fit.fit.check
    monkeypatch.setattr(fit.fit, "check", lambda *arguments: checks.append(1) or check(*arguments))

    assert all(full.check(job(1, f"team{cpu}", cpu=cpu, gpus=4)) for cpu in (1, 2, 3))
    assert len(checks) == 1
    full.delete_pod("default/p0")
    assert full.check(job(1, "red", cpu=4, gpus=4)) is None
