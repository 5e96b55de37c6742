"""The webhook that answers the questions in a JobQuery."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeAlias

from berth.api.job_queries import JobQuery

PATH = "/berth/queries"
Answering: TypeAlias = Callable[[JobQuery], Awaitable[str]]


def patch_with(answer: str) -> list[dict[str, Any]]:
    return [{"op": "add", "path": "/spec/answer", "value": answer}]


def webhook(client_config: dict[str, Any]) -> dict[str, Any]:
    group, _, version = JobQuery.resource.api_version.partition("/")
    rule = {
        "apiGroups": [group],
        "apiVersions": [version],
        "resources": [JobQuery.resource.plural],
        "operations": ["UPDATE"],
        "scope": "Namespaced",
    }
    return {
        "name": "queries.berth.dev",
        "clientConfig": client_config,
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "failurePolicy": "Fail",
        "timeoutSeconds": 28,
        "rules": [rule],
        "matchConditions": [{"name": "asks", "expression": "request.dryRun && has(object.spec.question)"}],
    }
