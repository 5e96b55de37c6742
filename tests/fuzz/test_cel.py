"""An expression is refused, or gives a verdict."""

import json

from berth.api.codec import convert
from berth.api.managed_clusters import ManagedCluster
from berth.cel import addresses, formats, lists, ordered, text, urls
from berth.cel.engine import MAX_MESSAGE
from berth.errors import InputError
from berth.place.core.cel import compile_selector
from tests.fuzz.mutations import fuzz, mistyped

CLUSTER = convert({"metadata": {"name": "a", "labels": {"env": "prod"}}}, ManagedCluster)
FUNCTIONS = [each for part in (addresses, formats, lists, ordered, text, urls) for each in part.FUNCTIONS]
SPELLINGS = {
    "Quantity": ("quantity", ["1.5Gi", "-1e1000", "1e-1000"]),
    "Semver": ("semver", ["1.30.1-rc.1+b", "99999999999999999999.0.0"]),
    "URL": ("url", ["https://u:p@[::1]:80/a%20b?c=d&e#f", "/a", "//a/b", "mailto:a"]),
    "IP": ("ip", ["192.0.2.1", "2001:db8::1"]),
    "CIDR": ("cidr", ["192.0.2.1/24", "2001:db8::/32"]),
}
STRINGS = [
    *(each for _, samples in SPELLINGS.values() for each in samples),
    *('{"a": [1e3, "\\ud83d"]}', "[a-z]+|", "\\C", "2026-01-31T12:00:00Z", "uuid"),
]
LITERALS = {
    "int": ["0", "-1", "9223372036854775807", "-9223372036854775808"],
    "uint": ["0u", "18446744073709551615u"],
    "double": ["1.5", "1e308", "0.0 / 0.0"],
    "bool": ["true"],
    "bytes": ['b"\\xff"', 'b""', 'b"1.2"'],
    "duration": ['duration("1ns")', 'duration("-87000000h")', 'duration("2000000h")'],
    "timestamp": ['timestamp("0001-01-01T00:00:00Z")', 'timestamp("9999-12-31T23:59:59.999999999Z")'],
    "map": ["{}", "{1: null}", "{1: optional.of(1)}", "managedCluster"],
    "Format": ["format.uri()", "format.datetime()", "format.byte()", "format.dns1035LabelPrefix()"],
    "dyn": ["null", "int", "[]", "optional.none()", "{1: 1}[?1]", "{}.?a.b", "optional.of(1).optMap(x, x)"],
}
CUTS = [
    *(
        "{}.replace('', 'x')",
        "{}.split('')[1]",
        "{}.reverse()",
        "{}.charAt(1)",
        "{}.substring(1)",
        "{}.trim()",
    ),
    *("strings.quote({})", "'%s%s'.format([{}, b'\\xff'])", "'%s'.format([[{}, b'\\xff']])", "{}.format([])"),
]


def value(random, kind):
    if random.random() < 0.1:
        return f"dyn({value(random, random.choice([*LITERALS, *SPELLINGS, 'string', 'list<dyn>']))})"
    if kind.startswith("list<"):
        return f"[{', '.join(value(random, kind[5:-1]) for _ in range(random.randrange(4)))}]"
    if kind in LITERALS:
        return random.choice(LITERALS[kind])
    if kind == "string" and random.random() < 0.2:
        return random.choice(CUTS).format(value(random, kind))
    maker, samples = SPELLINGS.get(kind, ("", STRINGS))
    spelling = mistyped(*samples)(random) if random.random() < 0.5 else random.choice(samples)
    return f"{maker}({json.dumps(spelling, ensure_ascii=False)})"


def call(random):
    function = random.choice(FUNCTIONS)
    arguments = [value(random, kind) for kind in function.parameters]
    receiver = f"({arguments.pop(0)})." if function.is_method else ""
    return f"{receiver}{function.name}({', '.join(arguments)})"


def check(source):
    try:
        [program] = compile_selector([source], "celExpressions")
    except InputError:
        return
    assert len(program.mismatch(CLUSTER, {})) < 2 * MAX_MESSAGE


@fuzz(100, call)
def test_library(source):
    check(source)


@fuzz(
    100,
    mistyped(
        'managedCluster.metadata.labels.exists(k, k.matches(r"^e") && !has(managedCluster.status.x))',
        'managedCluster.scores("a").filter(s, s.value > 1.5).map(s, s.name + "(").max() in ["a", \'b\']',
        '{"a": [1u, -2], ?"b": optional.none()}[?"a"].orValue([]).size() > 0 ? true : b"\\x00" == b"" // )',
        '"%s".format(["a"]).replace("a", "bb").split("").join("-").find("b+") != """c"""',
        'google.protobuf.Int64Value{value: 1} == 1 || format.named("uri").value().validate("/").hasValue()',
        "managedCluster.metadata.?`a-b`.optMap(x, [x].all(y, [y].exists_one(z, z))).hasValue()",
    ),
)
def test_syntax_and_cost(source):
    check(source)
