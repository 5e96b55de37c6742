"""Kinds of which dispatch needs to know only that an object exists."""

from berth.objects.meta import Model, Object, Resource


class _Identity(Model):
    """Not even annotations, into which `kubectl apply` copies a Secret's data."""

    name: str = ""
    generate_name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""


class _Named(Object):
    metadata: _Identity  # type: ignore[assignment]


class _Secret(_Named):
    resource = Resource("v1", "Secret", "secrets")


class _ConfigMap(_Named):
    resource = Resource("v1", "ConfigMap", "configmaps")


class _ServiceAccount(_Named):
    resource = Resource("v1", "ServiceAccount", "serviceaccounts")


NAMED_KINDS: tuple[type[Object], ...] = (_Secret, _ConfigMap, _ServiceAccount)
