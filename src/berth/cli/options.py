"""Flags that mean the same in every command, and in kubectl."""

from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

Switch = Annotated[bool, Parameter(negative=())]
"""With no --no- form."""
Kubeconfig = Annotated[
    Path | None,
    Parameter(
        help="The kubeconfig file. Default: $KUBECONFIG, ~/.kube/config, then the pod's service account."
    ),
]
Context = Annotated[str | None, Parameter(help="The kubeconfig context. Default: the current one.")]

LeaseNamespace = Annotated[str, Parameter(help="Where replicas elect their leader.")]
KueueNamespace = Annotated[
    str,
    Parameter(
        env_var="KUEUE_NAMESPACE", help="The hub's namespace for cluster credentials and queues' Placements."
    ),
]
KnownKueueNamespace = Annotated[
    str,
    Parameter(
        env_var="KUEUE_NAMESPACE", help="The hub's --kueue-namespace. Default: what the hub says it is."
    ),
]
Port = Annotated[int, Parameter(help="For /healthz, /readyz and /metrics. 0 takes a free one.")]
Host = Annotated[str, Parameter(help="The address of that port.")]
LogLevel = Literal["debug", "info", "warning", "error"]

AddonNamespace = Annotated[str, Parameter(help="The agent's namespace in its cluster.")]
AddonName = Annotated[str, Parameter(help="The hub credential is in the Secret NAME-hub-kubeconfig there.")]
PrometheusTokenFile = Annotated[Path | None, Parameter(help="A file with the bearer token of --prometheus.")]
CaFile = Annotated[
    Path | None, Parameter(help="Further authorities to trust for Prometheus and scorers, in PEM form.")
]
FairSharing = Annotated[
    bool,
    Parameter(negative=(), help="Share what a cohort lends by the weights of its queues, as Kueue does."),
]
