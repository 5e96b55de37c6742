from functools import partial
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, validators

from berth.cli.connected import serve_connected
from berth.cli.options import (
    AddonName,
    AddonNamespace,
    CaFile,
    Context,
    Host,
    LogLevel,
    Port,
    PrometheusTokenFile,
)
from berth.cli.prometheus import NO_LOGIN, PrometheusLogin


def agent(
    *,
    kubeconfig: Annotated[
        Path | None,
        Parameter(alias="--managed-kubeconfig", help="The kubeconfig of the cluster that the agent serves."),
    ] = None,
    context: Context = None,
    hub_kubeconfig: Annotated[
        Path | None, Parameter(help="The way to the hub. Default: the Secret that `berth join` made.")
    ] = None,
    cluster_name: Annotated[
        str, Parameter(help="The cluster's name on the hub. Default: the one that it joined with.")
    ] = "",
    addon_namespace: AddonNamespace = "dynamic-scoring",
    addon_name: AddonName = "dynamic-scoring-framework",
    prometheus: Annotated[str, Parameter(help="The URL to query for MetricScores that name none.")] = "",
    prometheus_token_file: PrometheusTokenFile = None,
    login: PrometheusLogin = NO_LOGIN,
    ca_file: CaFile = None,
    resource_scores: Annotated[
        bool, Parameter(help="Publish resource-usage-score: free CPU, memory, GPUs and TPUs.")
    ] = True,
    policy_watcher: Annotated[
        bool, Parameter(negative=(), help="Keep a ClusterClaim that says whether OCM Policies comply.")
    ] = False,
    policy_namespace: Annotated[str, Parameter(help="Of those Policies. Default: the cluster's name.")] = "",
    policy_claim: Annotated[str, Parameter(help="The name of that claim.")] = "policy-watcher-claim",
    policy_stable_seconds: Annotated[
        int, Parameter(validator=validators.Number(gte=0), help="How long they must comply first.")
    ] = 120,
    port: Port = 0,
    host: Host = "127.0.0.1",
    log_level: LogLevel = "info",
) -> None:
    """Report a cluster's heartbeat, size, claims and scores to its hub, until stopped."""
    from berth.app import agent as service
    from berth.registration import policies

    watching = policies.PolicyWatcherSettings(policy_namespace, policy_claim, policy_stable_seconds)
    options = service.AgentSettings(
        policy_watcher=watching if policy_watcher else None,
        scoring=login.settings(prometheus, prometheus_token_file, ca_file),
        resource_scores=resource_scores,
        hub_kubeconfig=hub_kubeconfig,
        cluster=cluster_name,
        addon_namespace=addon_namespace,
        addon_name=addon_name,
    )
    options.scoring.check()
    serve_connected(
        partial(service.serve, options=options, host=host, port=port), kubeconfig, context, log_level
    )
