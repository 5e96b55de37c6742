"""Events, as the core API lists them: only it can select those of one object."""

from berth.api.meta import Model, Object, Resource


class _Subject(Model):
    kind: str = ""
    name: str = ""


class CoreEvent(Object):
    resource = Resource("v1", "Event", "events")
    reason: str = ""
    message: str = ""
    involved_object: _Subject = _Subject()
