"""Valid input with a few mistakes in it. `make fuzz` tries many more, from fresh seeds."""

import copy
import os
from functools import cache

import msgspec.inspect as types
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

TIMES = int(os.environ.get("BERTH_FUZZ_TIMES", "1"))

FRAGMENTS = [
    *"\0\t\n\r \"'\\,;:.-+*&!|>%@#?/=<{}[]()eETZ0919\x1b\x7f\x85\xa0\xb2\xe9\u0663\u2028\ufeff\U0001f600",
    *("\r\n", "---\n", "<<: ", "*a", "&a ", "!!binary ", "\\ud83d", "\\U00110000", "%00", "%ff", "${", "::"),
    *("null", "NaN", "inf", "1e999", "1e-999", "1e308", "0000", "9999", "9" * 20, "9" * 5000, "[" * 2000),
]
INTEGERS = [0, -1, 1, 2, 100, 101, 65536, 2**31 - 1, -(2**31), 2**63 - 1, 2**70, 10**400]
MOMENTS = ["0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59-23:59", "1969-12-31T23:59:59Z"]
AMOUNTS = ["0", "1n", "1", "9E", "1e1000", "1e-1000", "-1", "50%", "0%", "9" * 30, "\xb2"]
TEXTS = ["", " ", "a/b", "*", "\x1b[2J", "a\0b", "\xe9", "x" * 300, "9" * 5000, *AMOUNTS]
ANYTHING = [None, True, 1.5, 1e308, [], [None], [{}], [[]], ["a"], {}, {"a": []}, {"a": {}}, 7, -1, "a", ""]


def fuzz(examples, *makers):
    """Each maker turns a `random.Random` into one argument of the test."""
    cases = given(*(st.randoms(use_true_random=True).map(make) for make in makers))
    # A smaller seed makes no simpler input, so there is nothing to shrink.
    effort = settings(max_examples=examples * TIMES, derandomize=TIMES == 1, phases=[Phase.generate])
    return lambda test: effort(cases(test))


def one_of(*choices):
    return lambda random: random.choice(choices)


def mistyped(*samples):
    def make(random):
        text = random.choice(samples)
        for _ in range(random.randint(1, 3)):
            at, other = random.randint(0, len(text)), random.choice(samples)
            start = random.randint(0, len(other))
            piece = random.choice(
                [random.choice(FRAGMENTS), other[start : start + random.randint(0, 20)], ""]
            )
            text = text[:at] + piece + text[at + random.choice([0, 0, 1, 1, 4, 30]) :]
        return text

    return make


def damaged(*samples, encodings=("utf-8",)):
    def make(random):
        data = mistyped(*samples)(random).encode(random.choice(encodings))
        at = random.randint(0, len(data))
        return data if random.random() < 0.9 else data[:at] + random.randbytes(1) + data[at:]

    return make


def altered(*documents, model_of=lambda document: None):
    """All the documents, with other values in some fields: those written, or any that the model has."""
    leaves = [value for _, value in _places(list(documents)) if not isinstance(value, dict | list)]
    words = sorted({value for value in leaves if isinstance(value, str)})
    written = [list(_places(document)) for document in documents]

    def make(random):
        changed = copy.deepcopy(list(documents))
        for _ in range(random.randint(1, 3)):
            index = random.randrange(len(documents))
            model = model_of(documents[index])
            path, usual = random.choice(_fields(model) if model and random.random() < 0.4 else written[index])
            value = random.choice(ANYTHING if random.random() < 0.25 else _like(usual, words))
            changed[index] = _with(changed[index], path, copy.deepcopy(value))
        return changed

    return make


def _like(usual, words):
    """Values of the right type get past the first check, and so reach the code behind it."""
    match usual:
        case bool() | types.BoolType():
            return [True, False]
        case int() | float() | types.IntType() | types.FloatType():
            return INTEGERS
        case types.DateTimeType():
            return MOMENTS
        case str() if usual.endswith(":00Z"):
            return MOMENTS
        case str() if usual[:1].isdigit():
            return TEXTS
        case str() | types.StrType():
            return TEXTS * (1 + len(words) // len(TEXTS)) + words
        case types.CustomType():
            return [{name: amount} for name in ("cpu", "storage", "nvidia.com/gpu") for amount in AMOUNTS]
        case list():
            return [[], usual * 2, usual[::-1], [*usual, {}]]
    return ANYTHING


def _places(value, path=()):
    inner = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, item in inner:
        yield (*path, key), item
        yield from _places(item, (*path, key))


@cache
def _fields(model):
    def walk(info, path):
        match info:
            case types.Metadata(type=inner):
                yield from walk(inner, path)
            case types.UnionType(types=members):
                for member in members:
                    yield from walk(member, path)
            case types.CollectionType(item_type=inner):
                yield from walk(inner, (*path, 0))
            case types.StructType(fields=fields):
                for field in fields:
                    yield from walk(field.type, (*path, field.encode_name))
            case _:
                yield path, info

    return list(walk(types.type_info(model), ()))


def _with(holder, path, value):
    if not path:
        return value
    key, *rest = path
    if isinstance(key, int):
        holder = holder if isinstance(holder, list) else []
        holder += [None] * (key + 1 - len(holder))
        holder[key] = _with(holder[key], rest, value)
    else:
        holder = holder if isinstance(holder, dict) else {}
        holder[key] = _with(holder.get(key), rest, value)
    return holder
