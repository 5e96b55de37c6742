"""What `berth scorer` serves. The names, routes and queries are the Dynamic Scoring Framework's."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import structlog

from berth.errors import InputError
from berth.http.addresses import http_url
from berth.scorers import tables
from berth.scorers.api import Score, Scorer, Series, per_series
from berth.scorers.headroom import headroom_score
from berth.scorers.llm import LanguageModel
from berth.scorers.power import PowerScore
from berth.scorers.prediction import Tuning, busy_score
from berth.scorers.settings import Settings

_KUBE_PROMETHEUS = "http://kube-prometheus-kube-prome-prometheus.monitoring.svc:9090"
_OPENSHIFT_THANOS = "https://thanos-querier.openshift-monitoring.svc.cluster.local:9091"
_CPU_BY_POD = (
    'sum by (node, namespace, pod) (rate(container_cpu_usage_seconds_total{container!="", pod!=""}[1m]))'
)
_CPU_SHARE = 'sum(rate(container_cpu_usage_seconds_total{container!=""}[5m])) / sum(machine_cpu_cores)'
_FORECAST_STEPS = 4032
"""Two weeks of five minutes."""

log = structlog.get_logger()


def sample(settings: Settings) -> list[Scorer]:
    def mean(series: Series) -> Score:
        labels = {**series.labels, "meta": "my_something_meta_by_sample_scorer"}
        if not len(series.values):
            return Score(labels, 0, note="no data, so scored 0")
        with np.errstate(all="ignore"):
            return Score(labels, series.values.mean())

    scorer = Scorer(
        name="sample-scorer",
        score_name="sample_my_score",
        description="Each pod's mean CPU use over the last hour, in cores",
        query=_CPU_BY_POD,
        prometheus=settings.prometheus or _KUBE_PROMETHEUS,
        score=per_series(mean),
    )
    return [scorer]


def static(settings: Settings) -> list[Scorer]:
    scorers = []
    for name, table in settings.tables(tables.static_tables, tables.DEFAULT_STATIC).items():
        # Existing Placements know the two default tables by these longer names.
        words = ["example", name] if name in tables.DEFAULT_STATIC else [name]
        scorer = Scorer(
            name="-".join([*words, "scorer"]),
            score_name="_".join([*words, "score"]),
            description=f"Fixed scores from the table {name}",
            prefix=f"/{name}",
            score=table,
        )
        scorers.append(scorer)
    return scorers


def simple_prediction(settings: Settings) -> list[Scorer]:
    scorer = Scorer(
        name="simple-prediction-scorer",
        score_name="simple_prediction_score",
        description="Whether a pod's CPU use is about to pass a threshold: 0 is idle, 100 is busy",
        query=_CPU_BY_POD,
        step_seconds=30,
        prometheus=settings.prometheus or _KUBE_PROMETHEUS,
        score=per_series(partial(busy_score, _tuning(settings, alpha=20.0, threshold=1.0))),
    )
    return [scorer]


def llm_forecast(settings: Settings) -> list[Scorer]:
    endpoint = None
    if address := settings.text("INFERENCE_ENDPOINT"):
        endpoint = http_url("$INFERENCE_ENDPOINT", address, "http://HOST:PORT/v1/completions")
    else:
        log.warning("INFERENCE_ENDPOINT is not set, so /scoring answers 503")
    api_key = settings.text("INFERENCE_API_KEY")
    if not (api_key.isascii() and api_key.isprintable()):
        raise InputError(
            "$INFERENCE_API_KEY holds a line break or a character that is not ASCII; set it again"
        )
    scorer = Scorer(
        name="llm-forecast-scorer",
        score_name="llm_forecast_score",
        description="Each pod's next CPU reading in cores, as a language model forecasts it",
        query=_CPU_BY_POD,
        interval_seconds=60,
        prometheus=settings.prometheus or _KUBE_PROMETHEUS,
        score=LanguageModel(endpoint, settings.text("MODEL_NAME"), api_key, settings.file_text()).score,
    )
    return [scorer]


def ai_workload(settings: Settings) -> list[Scorer]:
    applications, performance_table = settings.tables(tables.workload_tables, tables.DEFAULT_WORKLOADS)
    tuning = _tuning(settings, alpha=1.0, threshold=200.0)
    performance = Scorer(
        name="ai-workload-perf-scorer",
        score_name="ai_workload_perf_score",
        description="How fast each application runs on each kind of device, from a table",
        query="sum(irate(vllm:generation_tokens_total[1m])) by (pod)",
        prometheus=settings.prometheus or _OPENSHIFT_THANOS,
        prefix="/performance",
        score=performance_table,
    )
    power = Scorer(
        name="ai-workload-power-scorer",
        score_name="ai_workload_power_score",
        description="The GPU power left to spare if an application runs on a kind of device: high is more",
        query="sum(DCGM_FI_DEV_POWER_USAGE) by (GPU_I_ID, GPU_I_PROFILE, exported_pod, Hostname)",
        prometheus=settings.prometheus or _OPENSHIFT_THANOS,
        prefix="/power",
        score=PowerScore(applications, tuning, settings.number("OFFSET", 10.0, -100, 100)),
    )
    return [performance, power]


def forecast(settings: Settings) -> list[Scorer]:
    step = settings.number("STEP_SECONDS", 300, 1, 86_400)
    limit = settings.number("LIMIT", 1.0, 1e-9, 1e18)
    seconds = settings.number("HORIZON_SECONDS", 1800, 1, 7 * 86_400)
    scorer = Scorer(
        name="forecast-scorer",
        score_name="forecast_headroom_score",
        description="The share of the limit that will be free at the coming peak: high is more",
        query=settings.text("QUERY") or _CPU_SHARE,
        range_seconds=_FORECAST_STEPS * step,
        step_seconds=step,
        interval_seconds=min(step, 60),
        prometheus=settings.prometheus or _KUBE_PROMETHEUS,
        score=per_series(
            partial(headroom_score, limit, seconds, settings.number("QUANTILE", 0.9, 0.5, 0.9999))
        ),
    )
    return [scorer]


def _tuning(settings: Settings, alpha: float, threshold: float) -> Tuning:
    return Tuning(
        settings.number("ALPHA", alpha),
        settings.number("THRESHOLD", threshold),
        settings.number("MIN_LENGTH", Tuning.min_length, 0, 11_000),
        settings.number("HORIZON_LENGTH", Tuning.horizon_length, 1, 1000),
    )


class BuiltIn(NamedTuple):
    build: Callable[[Settings], list[Scorer]]
    reads_file: bool = False
    reset_path: str = ""


BUILT_IN = {
    "sample": BuiltIn(sample),
    "static": BuiltIn(static, reads_file=True),
    "simple-prediction": BuiltIn(simple_prediction, reset_path="/reset"),
    "llm-forecast": BuiltIn(llm_forecast, reads_file=True),
    "ai-workload": BuiltIn(ai_workload, reads_file=True, reset_path="/power/reset"),
    "forecast": BuiltIn(forecast),
}
