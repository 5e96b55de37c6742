"""How a request names objects: its path, and its selectors."""

from functools import lru_cache
from urllib.parse import quote

from berth.api.meta import Resource
from berth.errors import InputError
from berth.kube.transport import Query


def path_of(resource: Resource, namespace: str = "", name: str = "", subresource: str = "") -> str:
    path = api_root(resource.api_version)
    if namespace and resource.namespaced:
        path += f"/namespaces/{_segment(namespace)}"
    path += f"/{resource.plural}"
    if name:
        path += f"/{_segment(name)}"
    return f"{path}/{subresource}" if subresource else path


def selectors(label_selector: str, field_selector: str) -> Query:
    query = {"labelSelector": label_selector, "fieldSelector": field_selector}
    return {name: selector for name, selector in query.items() if selector}


def named(name: str) -> str:
    """The field selector for one name. No name selects all."""
    escaped = name.translate({ord(sign): f"\\{sign}" for sign in "\\,="})
    return name and f"metadata.name={escaped}"


@lru_cache(maxsize=256)
def api_root(api_version: str) -> str:
    root = "/apis/" if "/" in api_version else "/api/"
    return root + "/".join(map(_segment, api_version.split("/", 1)))


def _segment(name: str) -> str:
    # The server decodes a path before it splits it, so quoting cannot make these safe.
    if "/" in name or name in (".", ".."):
        raise InputError(f"{name!r} cannot be the name of a Kubernetes object")
    return quote(name, safe="")
