"""What dispatch says of the fields of a manifest that nothing has checked yet."""

from contextlib import suppress

from berth.api import kueue, kueue_conversion
from berth.api.meta import Object
from berth.dispatch import crds
from berth.dispatch.jobs.kinds import adapted
from berth.dispatch.queue import specs
from berth.dispatch.unknown_fields import unknown_fields
from berth.errors import InputError
from berth.manifests.reader import Manifest

_DEFINITIONS = {each.resource.kind: each for each in crds.DEFINITIONS}
_MALFORMED = InputError, AttributeError, TypeError
"""That is reported where the object is read."""


def is_read(kind: str) -> bool:
    return kind in _DEFINITIONS


def unknown(manifest: Manifest) -> list[str]:
    version = manifest.body["apiVersion"].rpartition("/")[2]
    if not is_read(manifest.kind) or version not in (kueue_conversion.OLD, kueue_conversion.NEW):
        return []
    return unknown_fields(manifest.body, _DEFINITIONS[manifest.kind].schema(version))


def unhonoured(manifest: Manifest) -> list[str]:
    with suppress(*_MALFORMED):
        return specs.unhonoured(
            manifest.kind, kueue_conversion.convert(manifest.body, kueue.VERSION).get("spec")
        )
    return []


def unhonoured_of_job(manifest: Manifest, model: type[Object]) -> list[str]:
    with suppress(*_MALFORMED):
        return adapted(manifest.to(model)).unhonoured(())
    return []
