"""The HTTP side of the webhooks. Anyone may call them, so only the key of a JobQuery opens anything."""

from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from typing import Any, Generic, TypeVar

import msgspec
from aiohttp import web

from berth.api import codec
from berth.api.codec import decode, encode
from berth.api.job_queries import JobQuery
from berth.api.kueue_conversion import convert
from berth.api.meta import Model
from berth.dispatch.crds import CONVERSION_PATH
from berth.dispatch.jobs.custom import CustomJob
from berth.dispatch.jobs.kinds import OTHER_KINDS
from berth.dispatch.webhook import jobs, kinds, queries
from berth.errors import InputError

SIZE_LIMIT = 64 << 20
"""The API server sends a whole list to be converted at once."""

T = TypeVar("T")


class _Conversion(Model):
    uid: str
    desired_api_version: str = msgspec.field(name="desiredAPIVersion")
    objects: tuple[dict[str, Any], ...] = ()


class _User(Model):
    username: str = ""


class _Admission(Model):
    uid: str
    object: jobs.Job
    old_object: jobs.Job | None = None
    user_info: _User = _User()


class _Question(Model):
    uid: str
    object: JobQuery


class _Review(Model, Generic[T]):
    api_version: str
    kind: str
    request: T


class _OfAnyKind(Model):
    uid: str
    object: dict[str, Any]
    old_object: dict[str, Any] | None = None
    user_info: _User = _User()


def application(
    answering: queries.Answering | None = None,
    adapters: Callable[[], Iterable[type[CustomJob]]] = lambda: OTHER_KINDS,
) -> web.Application:
    app = web.Application(client_max_size=SIZE_LIMIT)
    app.router.add_post(CONVERSION_PATH, _handler(_Review[_Conversion], _convert))
    app.router.add_post(jobs.PATH, _handler(_Review[_Admission], _admit))
    app.router.add_post(kinds.PATH, _handler(_Review[_OfAnyKind], partial(_admit_other, adapters)))
    if answering:
        app.router.add_post(queries.PATH, _handler(_Review[_Question], partial(_answer, answering)))
    return app


def _handler(
    model: type[_Review[T]], answer: Callable[[T], Awaitable[dict[str, Any]]]
) -> Callable[[web.Request], Awaitable[web.Response]]:
    async def handle(request: web.Request) -> web.Response:
        try:
            review = decode(await request.read(), model)
            response = await answer(review.request)
        except (InputError, msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            return web.Response(status=400, text=f"not a review by an API server: {error}\n")
        body = {"apiVersion": review.api_version, "kind": review.kind, "response": response}
        return web.Response(body=encode(body), content_type="application/json")

    return handle


async def _convert(request: _Conversion) -> dict[str, Any]:
    try:
        converted = [convert(document, request.desired_api_version) for document in request.objects]
    except InputError as error:
        return {"uid": request.uid, "result": {"status": "Failure", "message": str(error)}}
    return {"uid": request.uid, "result": {"status": "Success"}, "convertedObjects": converted}


async def _answer(answering: queries.Answering, request: _Question) -> dict[str, Any]:
    patch = queries.patch_with(await answering(request.object))
    return {"uid": request.uid, "allowed": True, "patchType": "JSONPatch", "patch": encode(patch)}


async def _admit(request: _Admission) -> dict[str, Any]:
    try:
        patch = jobs.admit(request.object, request.old_object)
    except InputError as error:
        return _refusal(request.uid, error)
    old = request.old_object.metadata if request.old_object else None
    patch += jobs.name_user(request.object.metadata, old, request.user_info.username)
    return _approval(request.uid, patch, jobs.warnings(request.object, request.old_object))


async def _admit_other(
    adapters: Callable[[], Iterable[type[CustomJob]]], request: _OfAnyKind
) -> dict[str, Any]:
    by_kind = {each.model.resource.kind: each for each in adapters()}
    try:
        if not (adapter := by_kind.get(str(request.object.get("kind")))):
            raise InputError("this replica of the hub has yet to read the JobKind; try again")
        job = adapter(codec.convert(request.object, adapter.model))
        old = adapter(codec.convert(request.old_object, adapter.model)) if request.old_object else None
        patch = kinds.admit(job, old, request.user_info.username, by_kind)
    except InputError as error:
        return _refusal(request.uid, error)
    return _approval(request.uid, patch, kinds.warnings(job, old))


def _refusal(uid: str, error: InputError) -> dict[str, Any]:
    return {"uid": uid, "allowed": False, "status": {"code": 400, "message": str(error)}}


def _approval(uid: str, patch: list[dict[str, Any]], warnings: list[str]) -> dict[str, Any]:
    changes = {"patchType": "JSONPatch", "patch": encode(patch)} if patch else {}
    return {"uid": uid, "allowed": True, "warnings": warnings, **changes}
