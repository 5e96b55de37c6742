"""Manifests of the kinds that define scores."""

import json

from berth.api import scoring as api
from berth.api.codec import convert

MODELS = {
    model.resource.kind: model for model in (api.DynamicScorer, api.DynamicScoringConfig, api.MetricScore)
}


def manifest(kind, name, namespace, spec, **metadata):
    header = {"apiVersion": MODELS[kind].resource.api_version, "kind": kind}
    return header | {"metadata": {"name": name, "namespace": namespace, **metadata}, "spec": spec}


def scorer(name, url="http://scorer:8000/config", namespace="default", **spec):
    usual = {"description": "", "configURL": url, "configSyncMode": "Full"}
    return manifest(
        "DynamicScorer", name, namespace, usual | {"scoreDestination": "AddOnPlacementScore"} | spec
    )


def metric(name, namespace="default", **spec):
    return manifest("MetricScore", name, namespace, {"query": "up", "worst": 0, "best": 1} | spec)


def config(*masks, namespace="default", name=api.CONFIG_NAME):
    masks = [{"clusterName": cluster, "scoreName": score} for cluster, score in masks]
    return manifest("DynamicScoringConfig", name, namespace, {"masks": masks})


def config_reply(name, query="up"):
    return {
        "name": name,
        "source": {"type": "Prometheus", "path": "/api/v1/query_range", "params": {"query": query}},
        "scoring": {"path": "/scoring", "params": {"name": name, "interval": 30}},
    }


def model_of(document):
    return convert(document, MODELS[document["kind"]])


def names_in(config_map):
    """The scores that it holds, in its order."""
    data = config_map["data"]
    return [each["scoreName"] for each in json.loads(data[api.SUMMARIES_KEY])] + [
        each["name"] for each in json.loads(data.get(api.METRIC_SCORES_KEY, "[]"))
    ]
