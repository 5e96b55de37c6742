"""What dispatch says of the fields of a manifest that nothing has checked yet."""

from contextlib import suppress

from berth.dispatch import api, conversion, crds
from berth.dispatch.core import queues
from berth.dispatch.core.jobs import Job
from berth.dispatch.unknown_fields import unknown_fields
from berth.errors import InputError
from berth.objects.manifests import Manifest

_DEFINITIONS = {each.resource.kind: each for each in crds.DEFINITIONS}
_MALFORMED = InputError, AttributeError, TypeError
"""That is reported where the object is read."""


def is_read(kind: str) -> bool:
    return kind in _DEFINITIONS


def unknown(manifest: Manifest) -> list[str]:
    version = manifest.body["apiVersion"].rpartition("/")[2]
    if not is_read(manifest.kind) or version not in (conversion.OLD, conversion.NEW):
        return []
    return unknown_fields(manifest.body, _DEFINITIONS[manifest.kind].schema(version))


def unhonoured(manifest: Manifest) -> list[str]:
    with suppress(*_MALFORMED):
        return queues.unhonoured(manifest.kind, conversion.convert(manifest.body, api.VERSION).get("spec"))
    return []


def unhonoured_of_job(manifest: Manifest) -> list[str]:
    with suppress(*_MALFORMED):
        return manifest.to(Job).unhonoured()
    return []
