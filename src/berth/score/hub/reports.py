"""Follows what agents say about each score. Of an AddOnPlacementScore it keeps the problem and the expiry."""

import sys
from collections.abc import Callable
from typing import TypeAlias

from berth.api import scoring
from berth.api.managed_clusters import AddOnPlacementScore
from berth.api.meta import Condition, Model, Object, Time
from berth.http.errors import printable
from berth.kube.client import Client
from berth.runtime.informer import Reflector
from berth.score.core.findings import Report

_PROBLEM_LENGTH = 500
_KINDS = scoring.DynamicScorer.resource.kind, scoring.MetricScore.resource.kind

Subject: TypeAlias = tuple[str, str]
"""A kind, and the name of a score."""


class _Status(Model):
    conditions: tuple[Condition, ...] = ()
    valid_until: Time | None = None


class _Score(Object):
    resource = AddOnPlacementScore.resource
    status: _Status = _Status()


class AgentReports:
    def __init__(self, client: Client, on_change: Callable[[Subject], object]) -> None:
        self._on_change = on_change
        self._reports: dict[Subject, dict[str, Report]] = {}  # by the object's key
        selector = f"{scoring.KIND_LABEL} in ({','.join(_KINDS)})"
        self._subjects: dict[str, Subject] = {}
        self.reflector = Reflector(client, _Score, self._put, self._delete, label_selector=selector)

    def about(self, subject: Subject) -> dict[str, Report]:
        """By cluster. Where a cluster has two objects for one score, the one with a problem wins."""
        reports = sorted(self._reports.get(subject, {}).items(), key=lambda pair: pair[1].problem)
        return {key.partition("/")[0]: report for key, report in reports}

    def _put(self, score: _Score) -> None:
        meta, key = score.metadata, score.key
        name = meta.annotations.get(scoring.SCORE_ANNOTATION, "")
        subject = sys.intern(meta.labels[scoring.KIND_LABEL]), sys.intern(name)
        said = next((each for each in score.status.conditions if each.type == scoring.SCORED), None)
        if not said or self._subjects.get(key, subject) != subject:
            self._delete(key)
        if not said:
            return
        problem = f"{said.reason}: {said.message}"[:_PROBLEM_LENGTH] if said.status == "False" else ""
        report = Report(sys.intern(printable(problem)), score.status.valid_until)
        reports = self._reports.setdefault(subject, {})
        before, reports[key], self._subjects[key] = reports.get(key), report, subject
        if before != report:
            self._on_change(subject)

    def _delete(self, key: str) -> None:
        if subject := self._subjects.pop(key, None):
            del self._reports[subject][key]
            if not self._reports[subject]:
                del self._reports[subject]
            self._on_change(subject)
