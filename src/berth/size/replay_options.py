"""What `berth replay` runs: a policy's settings, overridden by flags, and defaults from the history."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from msgspec.structs import fields

from berth.api.codec import FieldError, convert
from berth.api.sizing import PolicySpec, RuleSettings, SizingPolicy
from berth.errors import InputError
from berth.forecast.history import History
from berth.manifests.reader import read_manifests
from berth.size.core.replay import ReplayedGroup
from berth.tables.cells import CellError, numbers

_DEFAULT_NODES = 50
_WARM_UP_SHARE = 0.3


def read_policy(file: str) -> PolicySpec:
    def refuse(error: InputError) -> None:
        raise error

    found = [each for each in read_manifests([file], refuse) if each.kind == SizingPolicy.resource.kind]
    if len(found) != 1:
        raise InputError(f"--policy {file} has {len(found)} SizingPolicies; give a file with one")
    spec = found[0].to(SizingPolicy).spec
    if spec.pool:
        raise found[0].error("spec.pool: a replay needs a node group; give the flags in place of --policy")
    if len(spec.groups) > 1:
        raise found[0].error("spec.groups: a replay has one shape of node; keep one group")
    if spec.predictor:
        raise found[0].error("spec.predictor: a replay uses berth's own forecast; remove it")
    return spec


def rule_settings(
    base: RuleSettings | None,
    boot: int | None,
    hold: int | None,
    quantile: float | None,
    headroom: float | None,
) -> RuleSettings:
    given = {"bootSeconds": boot, "holdSeconds": hold, "quantile": quantile, "headroom": headroom}
    chosen = {field: value for field, value in given.items() if value is not None}
    try:
        return convert(spelled_out(base or RuleSettings()) | chosen, RuleSettings)
    except FieldError as error:
        raise InputError("--" + str(error).replace("Seconds", ", in seconds", 1)) from None


def spelled_out(settings: RuleSettings) -> dict[str, Any]:
    return {field.encode_name: getattr(settings, field.name) for field in fields(RuleSettings)}


def parse_node(flags: Iterable[str]) -> dict[str, float]:
    """By column, in lower case. A size that names no column is under the empty name."""
    shape = {}
    for part in (part for flag in flags for part in flag.split(",")):
        name, _, amount = part.rpartition("=")
        try:
            size = float(numbers([amount.strip()], "point")[0])
        except CellError:
            size = math.nan
        if not 0 < size < math.inf or (name := name.strip().casefold()) in shape:
            raise InputError(
                f"--node {part!r}: write one size above 0 for each column, like cpu=16,memory=64Gi"
            )
        shape[name] = size
    return shape


def replayed_group(
    spec: PolicySpec | None,
    shape: Mapping[str, float],
    least: int | None,
    most: int | None,
    price: float | None,
) -> tuple[ReplayedGroup, float | None]:
    """And the price of its nodes."""
    if spec:
        if not shape:
            raise InputError("--policy does not say what a node holds; add --node cpu=4000,memory=16384")
        least = spec.groups[0].min_replicas if least is None else least
        most = spec.groups[0].max_replicas if most is None else most
        price = spec.groups[0].price if price is None else price
    group = ReplayedGroup(shape, least or 0, math.inf if most is None else most)
    if not 0 <= group.least <= group.most:
        raise InputError("--min-nodes must be from 0 to --max-nodes")
    if price is not None and not 0 <= price < 1e15:
        raise InputError(f"--price {price:g}: write what a node costs for an hour, like 0.75")
    return group, price


def warm_up_rows(history: History, seconds: int | None) -> int:
    return int(_WARM_UP_SHARE * len(history) if seconds is None else seconds / history.step)


def node_sizes(shape: Mapping[str, float], histories: Mapping[str, History], first: int) -> dict[str, float]:
    """For each history. Without a `shape`, sizes that make the mean demand from row `first` 50 nodes."""
    sizes = {}
    for name, history in histories.items():
        if size := shape.get(name.casefold(), shape.get("") if len(histories) == 1 else None):
            sizes[name] = size
        elif shape:
            raise InputError(f"--node has no size for the column {name[:60]!r}; write --node {name[:60]}=16")
        else:
            values = history.values[first:][~np.isnan(history.values[first:])].clip(0)
            sizes[name] = float(values.sum()) / max(len(values), 1) / _DEFAULT_NODES or 1
    return sizes
