"""From a request and the hub's objects to profiles, needs and scores. What is left out is named."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import re2  # type: ignore[import-untyped]

from berth.api.codec import convert
from berth.api.managed_clusters import AddOnPlacementScore
from berth.api.meta import Object, object_key
from berth.api.optimize import (
    MAX_REQUEST_BYTES,
    ManifestWorkReplicaSet,
    OptimizeRequest,
    PlacementBinding,
    Policy,
)
from berth.api.placement import Placement
from berth.api.quantity import parse_quantity
from berth.errors import InputError
from berth.manifests.files import name_of, naming, read_file
from berth.manifests.yaml import load_document
from berth.optimize.program import Floats

KINDS: tuple[type[Object], ...] = (
    Policy,
    ManifestWorkReplicaSet,
    AddOnPlacementScore,
    Placement,
    PlacementBinding,
)
_MAX_AMOUNT = 10**15
_MAX_PATTERN_BYTES = 64 << 20


class DeviceProfile(NamedTuple):
    cluster: str
    policy: str
    kind: str
    amount: float
    device: str


class WorkloadRequest(NamedTuple):
    workload: str
    app: str
    kind: str
    amount: float
    placement: str


@dataclass
class Inputs:
    profiles: list[DeviceProfile] = field(default_factory=list)
    needs: list[WorkloadRequest] = field(default_factory=list)
    unusable: dict[str, str] = field(default_factory=dict)
    """Workloads that cannot be considered, each with the reason."""
    warnings: list[str] = field(default_factory=list)
    unscored: list[str] = field(default_factory=list)
    """Clusters whose scores are missing or have expired."""
    incomplete: set[str] = field(default_factory=set)
    """Clusters with a policy that cannot be read."""
    scores: Floats = field(default_factory=lambda: np.zeros((0, 0)))
    """By need and profile. Minus infinity where there is none."""


def read_inputs(request: OptimizeRequest, objects: Iterable[Object], now: datetime) -> Inputs:
    known = {(type(each), each.key): each for each in objects}
    inputs, owners = Inputs(), dict[str, str]()
    for cluster in request.clusters:
        for name in dict.fromkeys(each.name for each in cluster.available_policies):
            try:
                policy = _find(known, Policy, request.namespace, name)
                kind, amount, device = (
                    _label(policy, f"resource-supply-{each}") for each in ("kind", "amount", "device")
                )
                inputs.profiles.append(
                    DeviceProfile(cluster.name, name, kind, _amount(policy, amount), device)
                )
            except InputError as error:
                inputs.warnings.append(str(error))
                inputs.incomplete.add(cluster.name)
    for name in (each.name for each in request.target_workloads):
        try:
            need = _need(_find(known, ManifestWorkReplicaSet, request.namespace, name))
            if (owner := owners.setdefault(need.placement, name)) != name:
                raise InputError(f"its Placement {need.placement} is also that of {owner}; give each its own")
            inputs.needs.append(need)
        except InputError as error:
            inputs.unusable[name] = str(error)

    current = {}
    for cluster in request.clusters:
        found = known.get(
            (AddOnPlacementScore, object_key(cluster.name, request.preference.add_on_placement_score))
        )
        if (
            isinstance(found, AddOnPlacementScore)
            and found.status.scores
            and now <= (found.status.valid_until or now)
        ):
            current[cluster.name] = found
        else:
            inputs.unscored.append(cluster.name)
            name = request.preference.add_on_placement_score
            inputs.warnings.append(f"AddOnPlacementScore {cluster.name}/{name} is missing, empty or expired")
    inputs.scores = _scores(request.preference.score_dimension_format, inputs.needs, inputs.profiles, current)
    return inputs


def _find(
    known: Mapping[tuple[type[Object], str], Object], model: type[Object], namespace: str, name: str
) -> Object:
    if not (found := known.get((model, key := object_key(namespace, name)))):
        raise InputError(f"{model.resource.kind} {key} does not exist")
    return found


def _need(workload: Object) -> WorkloadRequest:
    assert isinstance(workload, ManifestWorkReplicaSet)
    kind, amount = (_label(workload, f"resource-request-{each}") for each in ("kind", "amount"))
    if not (placement := next((each.name for each in workload.spec.placement_refs), "")):
        raise InputError(
            f"{workload.resource.kind} {workload.key}: spec.placementRefs is empty; name a Placement"
        )
    return WorkloadRequest(workload.name, _label(workload, "app"), kind, _amount(workload, amount), placement)


def _label(item: Object, name: str) -> str:
    if not (value := item.metadata.labels.get(name)):
        raise InputError(f"{item.resource.kind} {item.key} has no label {name}; add it")
    return value


def _amount(item: Object, text: str) -> float:
    """In thousandths, so that sums are exact."""
    try:
        if not 0 <= (amount := parse_quantity(text)) * 1000 <= _MAX_AMOUNT * 1000:
            raise ValueError(f"{text} is out of range")
    except ValueError as error:
        raise InputError(f"{item.resource.kind} {item.key}: its amount label: {error}") from None
    return float(math.ceil(amount * 1000))


def _scores(
    template: str,
    needs: Sequence[WorkloadRequest],
    profiles: Sequence[DeviceProfile],
    by_cluster: Mapping[str, AddOnPlacementScore],
) -> Floats:
    """Several items for one app and device, as when the format also has a node, give their mean."""
    apps = {name: index for index, name in enumerate(dict.fromkeys(each.app for each in needs))}
    devices = {name: index for index, name in enumerate(dict.fromkeys(each.device for each in profiles))}
    pattern = _compiled(_pattern(template, {"app": apps, "device": devices}))

    @cache
    def cell(name: str) -> int:
        """The app and the device as one number, or -1. Millions of tuples would be slow."""
        found = pattern.fullmatch(name) if apps and devices else None
        return apps[found.group("app")] * len(devices) + devices[found.group("device")] if found else -1

    columns_of = defaultdict[str, list[int]](list)
    for column, profile in enumerate(profiles):
        columns_of[profile.cluster].append(column)
    rows = np.array([apps[each.app] for each in needs], np.intp)
    scores = np.full((len(needs), len(profiles)), -np.inf)
    for cluster, published in by_cluster.items():
        columns = columns_of[cluster]
        # Only the cluster's own devices, or the tables together would outgrow the pairs.
        own, slots = np.unique([devices[profiles[each].device] for each in columns], return_inverse=True)
        items = published.status.scores
        named = np.array([cell(each.name) for each in items], np.intp)
        app, device = np.divmod(named, max(len(devices), 1))
        wanted = (named >= 0) & np.isin(device, own)
        app, device, value = app[wanted], device[wanted], np.array([each.value for each in items])[wanted]
        total, count = np.zeros((2, len(apps), len(own)))
        np.add.at(total, cells := (app, np.searchsorted(own, device)), value.astype(float))
        np.add.at(count, cells, 1.0)
        means = np.where(count > 0, np.round(total / count.clip(min=1)), -np.inf)
        scores[:, columns] = means[np.ix_(rows, slots)]
    return scores


def _compiled(pattern: str) -> Any:
    options = re2.Options()
    options.log_errors, options.max_mem = False, _MAX_PATTERN_BYTES
    try:
        return re2.compile(pattern, options)
    except re2.error:
        raise InputError("the apps and devices have too many or too long names; split the request") from None


def _pattern(template: str, wanted: dict[str, Iterable[str]]) -> str:
    """The known values are spelled out, so that a separator inside one cannot mislead."""
    text, *rest = template.split("${")
    pattern = re2.escape(text)
    for name, _, text in (part.partition("}") for part in rest):
        values = wanted.pop(name, None)
        pattern += (
            ".*" if values is None else f"(?P<{name}>{'|'.join(map(re2.escape, values))})"
        ) + re2.escape(text)
    if wanted:
        raise InputError(
            "preference.scoreDimensionFormat needs both ${app} and ${device}, like ${app};${device}"
        )
    return str(pattern)


def read_request(file: str) -> OptimizeRequest:
    with naming(name_of(file)):
        return convert(load_document(read_file(file, MAX_REQUEST_BYTES)), OptimizeRequest)
