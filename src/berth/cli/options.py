"""Flags that mean the same in every command, and in kubectl."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

Kubeconfig = Annotated[
    Path | None,
    Parameter(
        help="The kubeconfig file. Default: $KUBECONFIG, ~/.kube/config, then the pod's service account."
    ),
]
Context = Annotated[str | None, Parameter(help="The kubeconfig context. Default: the current one.")]
