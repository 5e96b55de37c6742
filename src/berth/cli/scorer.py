from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

Name = Literal["sample", "static", "simple-prediction", "llm-forecast", "ai-workload", "forecast"]


def scorer(
    name: Annotated[Name, Parameter(help="Which one.")],
    /,
    *,
    port: Annotated[int, Parameter(help="0 takes a free one.")] = 8000,
    host: Annotated[str, Parameter(help="The address to listen on.")] = "127.0.0.1",
    file: Annotated[
        Path | None,
        Parameter(alias="-f", help="The tables of static or ai-workload, or background for llm-forecast."),
    ] = None,
    prometheus: Annotated[
        str | None, Parameter(help="The URL that /config tells agents to query, as they reach it.")
    ] = None,
) -> None:
    """Serve a built-in scorer's /config, /scoring and /healthz, until stopped."""
    import os

    from berth.errors import InputError
    from berth.http.addresses import http_url
    from berth.runtime import logs, process
    from berth.scorers.builtin import BUILT_IN
    from berth.scorers.server import serve_forever
    from berth.scorers.settings import Settings

    built_in = BUILT_IN[name]
    if file and not built_in.reads_file:
        raise InputError(f"{name} reads no file; leave out --file")
    if prometheus:
        http_url("--prometheus", prometheus, "http://prometheus.monitoring.svc:9090")
    logs.configure()
    scorers = built_in.build(Settings(os.environ, file, (prometheus or "").rstrip("/")))
    process.run(serve_forever(scorers, port, host, built_in.reset_path))
