import subprocess
import sys

import pytest

from berth.api.codec import convert
from berth.api.managed_clusters import ManagedCluster
from tests.place.builders import predicate, run, score

CLUSTER = {
    "apiVersion": ManagedCluster.resource.api_version,
    "kind": "ManagedCluster",
    "metadata": {"name": "ams", "labels": {"env": "prod"}, "finalizers": ["example.com/keep"]},
    "spec": {"taints": [{"key": "old", "effect": "PreferNoSelect", "timeAdded": "2030-01-01T00:00:00Z"}]},
    "status": {
        "allocatable": {"cpu": 16, "memory": "64Gi"},
        "conditions": [{"type": "Joined", "status": "True", "reason": "Joined", "message": ""}],
        "clusterClaims": [{"name": "gpus", "value": '{"free": 2, "kinds": ["l4", "h100"], "note": null}'}],
    },
}

TRUE = r"""
[?managedCluster.metadata.labels.?env, ?optional.none()].max() == "prod"
managedCluster.metadata.labels.?env.optMap(e, [e].max()).value() == "prod"
"%s b".format(["a"]) == "a b" && "".format([]) == ""
managedCluster.metadata.finalizers == ["example.com/keep"]
!has(managedCluster.kind) && !has(managedCluster.metadata.annotations)
managedCluster.status.allocatable == {"cpu": "16", "memory": "64Gi"}
!managedCluster.spec.hubAcceptsClient && managedCluster.spec.leaseDurationSeconds == 60
managedCluster.spec.taints[0].timeAdded == "2030-01-01T00:00:00Z"
!has(managedCluster.status.version.kubernetes)
managedCluster.status.conditions[0].message == ""
managedCluster.metadata.labels.tier == "gold" || true
!(managedCluster.scores("absent").size() > 0 && false)
managedCluster.scores("usage") == [{"name": "cpu", "value": 70}, {"name": "gpu", "value": -5}]
managedCluster.scores("us" + "age").map(s, s.value).sum() == 65
managedCluster.scores("usage").all(s, !has(s.quantity) && s.value < 70.5)
managedCluster.scores("usage").map(s, managedCluster.metadata.name + s.name).join("-") == "amscpu-amsgpu"
managedCluster.scores("usage").map(a, managedCluster.scores("usage").map(b, a.name + b.name)).size() == 2
managedCluster.scores("usage").all(a, managedCluster.status.clusterClaims.all(b, a.name != b.name))
managedCluster.status.clusterClaims.filter(c, c.name == "gpus").map(c, c.value.parseJSON().free).max() == 2.0
managedCluster.status.clusterClaims[0].value.parseJSON().kinds.indexOf("h100") == 1
managedCluster.status.clusterClaims[0].value.parseJSON().note == null
type("2".parseJSON()) == double
managedCluster.metadata.labels.?tier.orValue("none") == "none"
managedCluster.metadata.labels[?"env"].optMap(e, e + "!").value() == "prod!"
"A-b".lowerAscii().split("-").join("+").substring(1) == "+b"
" ab ".trim().upperAscii().reverse().replace("A", "xx").charAt(2) == "x"
"%s:%d".format(["a", 1]) == "a:1" && strings.quote("a") == '"a"' && "aba".lastIndexOf("a") == 2
[1, 2].sum() == 3 && [0.5, 1.0].sum() == 1.5 && [1u].sum() == 1u && [].sum() == 0
[duration("1s"), duration("1m")].sum() == duration("61s")
[2, 1, 3].min() == 1 && ["a", "b"].max() == "b" && [b"a", b"b"].max() == b"b"
["2030-01-01T00:00:00Z", "2031-01-01T00:00:00+01:00"].map(t, timestamp(t)).max().getFullYear() == 2030
[duration("1s"), duration("-1ms")].min() == duration("-1ms") && [[1, 2].sum(), [5].min()].max() == 5
[1, 1, 2].isSorted() && !["b", "a"].isSorted() && [].isSorted()
[1, 2, 1].indexOf(1) == 0 && [1, 2, 1].lastIndexOf(1) == 2 && [1].indexOf(3) == -1
[1, true].indexOf(true) == 1 && [[1], [2]].indexOf([2]) == 1
[quantity("1"), quantity("1k")].indexOf(quantity("1000")) == 1
"rack-12-é3".find("[0-9]+") == "12" && "abc".find("[0-9]") == "" && "é1".find("\\pL") == "é"
"1 22 3".findAll("([0-9])+") == ["1", "22", "3"] && "1 2".findAll("[0-9]", 1) == ["1"]
"1 2".findAll("[0-9]", 0) == [] && "1 2".findAll("[0-9]", -1).size() == 2
"baac".findAll("a*") == ["", "aa", ""] && "é".findAll("") == ["", ""]
"aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa!".find("^(a+)+$") == ""
!"aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa!".matches("^(a+)+$")
quantity(managedCluster.status.allocatable.memory).isGreaterThan(quantity("64G"))
quantity("200M") == quantity("0.2G") && quantity("1Ki").compareTo(quantity("1k")) == 1
quantity("500m").isLessThan(quantity("1")) && quantity("0.1n") == quantity("1n")
quantity("1k").add(24).sub(quantity("1Ki")).sub(-3).add(quantity("1")).asInteger() == 4
quantity("1.5").asApproximateFloat() == 1.5 && !quantity("1.5").isInteger() && !quantity("10E").isInteger()
isQuantity("1e3") && !isQuantity("1K") && !isQuantity("") && sign(quantity("-1m")) == -1
semver("1.30.2").major() == 1 && semver("1.30.2").minor() == 30 && semver("1.30.2-rc.1").patch() == 2
semver("1.10.0").isGreaterThan(semver("1.9.0")) && semver("1.0.0-rc.1").isLessThan(semver("1.0.0"))
semver("1.0.0-a.2").isLessThan(semver("1.0.0-a.11")) && semver("1.0.0-9").isLessThan(semver("1.0.0-a"))
semver("1.0.0-a").compareTo(semver("1.0.0-a.1")) == -1 && semver("1.0.0+k3s") == semver("1.0.0")
isSemver("1.0.0-0a+01") && !["v1.0.0", "1.0", "01.0.0", "1.0.0-01", "1.0.0+"].exists(v, isSemver(v))
url("HTTPS://me:pw@Api.example.com:6443/x").getHost() == "Api.example.com:6443"
url("HTTPS://a").getScheme() == "https" && url("/x").getScheme() == "" && url("https://a").getPort() == ""
url("https://[::1]:80/").getHostname() == "::1" && url("https://[::1]:80/").getPort() == "80"
url("https://a/b c/é#top").getEscapedPath() == "/b%20c/%C3%A9" && url("/a%2Fb").getEscapedPath() == "/a%2Fb"
url("/?k=a&k=b+c&e&bad=%z#f").getQuery() == {"k": ["a", "b c"], "e": [""]} && url("/").getQuery() == {}
isURL("mailto:a") && !["a.com", "../a", "", "http://a b", "http://a:b", "/%z"].exists(u, isURL(u))
ip("10.0.0.1").family() == 4 && string(ip("2001:DB8:0::1")) == "2001:db8::1" && ip("::1") == ip("0::1")
isIP("::") && !["010.0.0.1", "::ffff:1.2.3.4", "fe80::1%eth0", "1.2.3"].exists(a, isIP(a))
ip.isCanonical("2001:db8::1") && !ip.isCanonical("2001:DB8::1")
ip("::").isUnspecified() && ip("127.0.0.2").isLoopback() && ip("fe80::1").isLinkLocalUnicast()
ip("224.0.0.9").isLinkLocalMulticast() && ip("ff02::1").isLinkLocalMulticast()
!ip("224.0.1.1").isLinkLocalMulticast() && !ip("ff05::1").isLinkLocalMulticast()
ip("10.0.0.1").isGlobalUnicast() && !ip("255.255.255.255").isGlobalUnicast()
cidr("10.0.0.0/8").containsIP("10.1.1.1") && !cidr("10.0.0.0/8").containsIP(ip("::1"))
cidr("10.0.0.0/8").containsCIDR("10.1.0.0/16") && !cidr("10.0.0.0/8").containsCIDR(cidr("10.0.0.0/7"))
cidr("10.0.0.1/8").ip() == ip("10.0.0.1") && string(cidr("10.0.0.1/8").masked()) == "10.0.0.0/8"
cidr("::/64").prefixLength() == 64 && !["10.0.0.0", "10.0.0.0/33", "10.0.0.0/08"].exists(c, isCIDR(c))
!format.dns1123Label().validate(managedCluster.metadata.name).hasValue()
format.dns1035Label().validate("1a").value().size() == 1 && format.dns1123Label().validate("a-").hasValue()
!format.dns1123LabelPrefix().validate("web-").hasValue()
!format.dns1123Subdomain().validate("a.b").hasValue() && format.labelValue().validate("a b").hasValue()
!format.qualifiedName().validate("a.b/C").hasValue() && format.uri().validate("a").hasValue()
!format.uuid().validate("123e4567-e89b-12d3-a456-426614174000").hasValue()
!format.byte().validate("aGk=").hasValue() && format.byte().validate("aGk").hasValue()
!format.date().validate("2028-02-29").hasValue() && format.date().validate("2029-02-29").hasValue()
format.datetime().validate("2030-01-01T00:00:00.5+01:00") == optional.none()
format.named("labelValue").value().validate(")" + r"\d)").hasValue() && !format.named("x").hasValue()
"validate(" + ')' == 'validate' + "()" // validate(
"""

FAILS = r"""
"%s".format([b"\xff"]).find("a") == ""
managedCluster.metadata.labels.tier == "gold"
managedCluster.scores("absent").size() > 0
managedCluster.metadata.scores("usage").size() > 0
"{".parseJSON() == 1.0
"NaN".parseJSON() == 1.0
"[1".parseJSON() == 1.0
[].min() == 1
[1, "a"].max() == 1
[1, 2.0].sum() == 3
[9223372036854775807, 1].sum() > 0
"a".find("(" + "") == ""
"a".matches("(?=a)")
quantity("1K").isInteger()
quantity("1.5").asInteger() == 1
quantity(managedCluster.spec.leaseDurationSeconds).isInteger()
semver("v1.30.1").minor() == 30
url("example.com").getHost() == ""
ip("10.0.0.256").family() == 4
cidr("10.0.0.0/8").containsIP("x")
"""

REFUSED = r"""
1 < 2.0
sets.contains([1], [1])
math.greatest(1, 2) == 2
[2, 1].sort() == [1, 2]
parseJSON("1") == 1.0
cluster.metadata.name == "ams"
managedCluster.metadata.name ==
["a"].sum() == "a"
quantity("1") > quantity("2")
quantity("1").isLessThan(semver("1.0.0"))
quantity("1").major() == 1
semver("v1.0", true).major() == 1
"a".find("(") == ""
"""


def decide_with(*expressions):
    objects = [convert(CLUSTER, ManagedCluster), score("ams", cpu=70, gpu=-5)]
    return run(objects, predicates=[predicate(cel=expressions)])


def reasons(*expressions):
    [outcome] = decide_with(*expressions).explain()
    return outcome.reasons


@pytest.mark.parametrize("expression", TRUE.strip().splitlines())
def test_true(expression):
    assert reasons(expression) == ()


@pytest.mark.parametrize("expression", FAILS.strip().splitlines())
def test_an_error_is_no_match_even_negated_but_can_be_absorbed(expression):
    for form in "{}", "!({})":
        assert reasons(form.format(expression))[0].startswith("predicates[0]: celExpressions[0] fails: ")
    assert reasons(f"{expression} || true") == ()


@pytest.mark.parametrize("expression", ["", "\ud800", *REFUSED.strip().splitlines()])
def test_what_does_not_compile_is_a_misconfiguration(expression):
    field = "spec.predicates[0].requiredClusterSelector.celSelector.celExpressions[1]: "
    assert decide_with("true", expression).misconfiguration.startswith(field)


@pytest.mark.parametrize(
    "expression",
    [
        'dyn({"a": optional.of(1)}).scores("a") == []',
        "dyn([{1: optional.none()}]).indexOf({1: 1}) == 0",
        '[optional.of(1)].size() == "ab".indexOf("b")',
        'dyn([1].map(x, {"a": managedCluster.?spec.taints})).max() == 1',
        "dyn([{1: optional.of(optional.none()).value()}]).isSorted()",
        'dyn([{1: true ? dyn(format.named("uri")) : 1}]).sum() == 1',
    ],
)
def test_an_optional_that_would_crash_the_engine_is_refused(expression):
    assert "unwrap it first" in decide_with(expression).misconfiguration


def test_a_type_error_names_the_types_and_the_place():
    message = decide_with('quantity("1") > semver("1.0.0")').misconfiguration
    assert "line 1, column 15" in message
    assert message.endswith("'(Quantity, Semver)'")


@pytest.mark.parametrize(
    ("expression", "reason"),
    [
        ("false", "is false"),
        ("managedCluster.metadata.name", "gives string, not true or false"),
        ("managedCluster.?metadata", "gives an optional, not true or false"),
        ("managedCluster.scores('x') == []", "fails: there is no AddOnPlacementScore 'x'"),
    ],
)
def test_says_which_expression_failed_and_how(expression, reason):
    assert reasons("true", expression, "false") == (f"predicates[0]: celExpressions[1] {reason}",)


def test_loops_are_stopped():
    items = str(list(range(200)))
    assert "more than 10000 times" in reasons(f"{items}.all(a, {items}.all(b, a + b >= 0))")[0]


@pytest.mark.parametrize(
    "expression",
    [
        '"a"' + '.replace("a", "aaaaaaaaaa")' * 8,
        '"a"' + '.replace("", "aaaaaaaaaa")' * 8,
        '["a"]' + ".map(s, s + s + s + s + s + s + s + s)" * 9,
        "[1]" + ".map(s, [s, s, s, s, s, s, s, s])" * 9,
        'optional.of("a")' + ".optMap(s, s + s + s + s + s + s + s + s)" * 9,
        '"aa"' + '.split("").join("aaaaaaaaaaaaaaaaaaaa")' * 6,
        '["aaaaaaaaaaaaaaaaaaaa"]' + '.map(s, s.split("").map(c, s).join())' * 3,
    ],
)
def test_an_expression_that_multiplies_its_data_is_refused(expression):
    assert "may cost too much" in decide_with(f"dyn({expression}) == 1").misconfiguration


@pytest.mark.parametrize(
    ("expression", "problem"),
    [("true || " * 3000 + "true", "is longer than"), ("(" * 100 + "true" + ")" * 100, "recursion limit")],
    ids=["long", "deep"],
)
def test_limits_of_size(expression, problem):
    assert problem in decide_with(expression).misconfiguration


def test_a_selector_has_a_budget_of_its_own():
    costly = "managedCluster.all(a, managedCluster.all(b, [managedCluster, managedCluster] != []))"
    assert reasons(costly) == ()
    assert "together they may cost too much" in decide_with(*[costly] * 1000).misconfiguration


def test_the_engine_is_not_imported_without_an_expression():
    script = (
        "import sys; from tests.place.builders import *; run([cluster('a')], predicates=[predicate()]);"
        "print(sorted({'cel_expr_python', 're2'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"
