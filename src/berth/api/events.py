"""Events, as the core API lists them: only it can select those of one object."""

from berth.api.meta import Object, Resource


class CoreEvent(Object):
    resource = Resource("v1", "Event", "events")
    reason: str = ""
    message: str = ""
