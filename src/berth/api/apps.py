"""The kinds whose selectors say which pods are replicas of one another."""

from berth.api.meta import NO_LABELS, Labels, Model, Object, Resource
from berth.api.selectors import LabelSelector


class SelectsByLabels(Model):
    selector: Labels = NO_LABELS


class SelectsBySelector(Model):
    selector: LabelSelector = LabelSelector()


class Service(Object):
    resource = Resource("v1", "Service", "services")
    spec: SelectsByLabels = SelectsByLabels()


class ReplicationController(Object):
    resource = Resource("v1", "ReplicationController", "replicationcontrollers")
    spec: SelectsByLabels = SelectsByLabels()


class ReplicaSet(Object):
    resource = Resource("apps/v1", "ReplicaSet", "replicasets")
    spec: SelectsBySelector = SelectsBySelector()


class StatefulSet(Object):
    resource = Resource("apps/v1", "StatefulSet", "statefulsets")
    spec: SelectsBySelector = SelectsBySelector()
