from hypothesis import given
from hypothesis import strategies as st

from berth.api.apps import SelectsByLabels, Service
from berth.api.meta import Labels, ObjectMeta
from berth.api.pod import Pod, PodSpec
from berth.api.selectors import equal_to
from berth.schedule.core.replicas import Replicas

NAMESPACES = st.sampled_from(["shop", "bank"])
LABELS = st.dictionaries(st.sampled_from(["app", "tier"]), st.sampled_from("ab")).map(Labels)


@given(st.lists(st.tuples(NAMESPACES, st.sampled_from("xyz"), st.none() | LABELS)), NAMESPACES, LABELS)
def test_a_pod_is_grouped_by_the_services_that_select_it_now(changes, home, labels):
    replicas, selectors = Replicas(), {}
    for namespace, name, selector in changes:
        service = Service(ObjectMeta(name=name, namespace=namespace), SelectsByLabels(selector or Labels()))
        if selector is None:
            replicas.delete(Service.resource, service.key)
        else:
            assert replicas.put(service) == (selector != selectors.get((namespace, name), {}))
        selectors[namespace, name] = selector or {}
    expected = {}
    for (namespace, _), selector in selectors.items():
        if namespace == home and selector.items() <= labels.items():
            expected |= selector
    pod = Pod(ObjectMeta(namespace=home, labels=labels), PodSpec())
    assert replicas.selector(pod) == equal_to(expected)
