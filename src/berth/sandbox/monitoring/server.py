"""One Prometheus, with the process that feeds it."""

import ssl
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from berth.manifests import yaml
from berth.sandbox import credentials
from berth.sandbox.files import write_private
from berth.sandbox.processes import Command, Process, ProcessGroup, serves
from berth.sandbox.programs import program


class Prometheus:
    """Made by `Cluster.start_prometheus`."""

    def __init__(
        self,
        directory: Path,
        kubeconfig: Path,
        group: ProcessGroup,
        start: Callable[[str, Command], Process],
        *,
        tls: bool,
        targets: Sequence[str],
        rules: Sequence[Mapping[str, Any]],
        scrape_seconds: int,
    ) -> None:
        self.name = directory.name
        self._directory = directory
        self._kubeconfig = kubeconfig
        self._start = start
        self._port, self._feed_port = group.reserve_port(), group.reserve_port()
        self._feed = f"127.0.0.1:{self._feed_port}"
        self._has_history = False
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._port}"

        directory.mkdir(mode=0o700)
        authority = credentials.Authority()
        self.ca_file = write_private(directory / "ca.crt", authority.certificate)
        """With `tls`, a CA that signs nothing else."""
        pair = str(write_private(directory / "server.pem", b"".join(authority.server())))
        self._write("web.yaml", {"tls_server_config": {"cert_file": pair, "key_file": pair}} if tls else {})
        self._write("rules.yaml", {"groups": list(rules)})
        scrape = {
            "job_name": "sandbox",
            "honor_labels": True,
            "static_configs": [{"targets": [self._feed, *targets]}],
        }
        every = dict.fromkeys(("scrape_interval", "evaluation_interval"), f"{scrape_seconds}s")
        self._write(
            "config.yaml", {"global": every, "rule_files": ["rules.yaml"], "scrape_configs": [scrape]}
        )

    async def start_feed(self) -> None:
        arguments = self._kubeconfig, str(self._feed_port), "live" if self._has_history else "history"
        feed = self._start(
            f"{self.name}-feed", [sys.executable, "-Pm", "berth.sandbox.monitoring", *arguments]
        )
        await feed.wait_until(partial(serves, f"http://{self._feed}/"))

    async def start_server(self) -> None:
        """Returns once it has scraped the feed. After a stop it has the same address and data."""
        command: Command = [
            await program("prometheus"),
            f"--config.file={self._directory / 'config.yaml'}",
            f"--web.config.file={self._directory / 'web.yaml'}",
            f"--web.listen-address=127.0.0.1:{self._port}",
            f"--storage.tsdb.path={self._directory / 'data'}",
            "--storage.tsdb.retention.size=1GB",
            "--storage.tsdb.min-block-duration=6h",  # It refuses samples older than half of this.
        ]
        tls = ssl.create_default_context(cafile=self.ca_file)
        scraped = urlencode({"query": f'up{{instance="{self._feed}"}} == 1'})
        server = self._start(self.name, command)
        await server.wait_until(partial(serves, f"{self.url}/api/v1/query?{scraped}", tls, containing='"up"'))
        await server.wait_until(partial(serves, f"http://{self._feed}/live"))
        self._has_history = True

    def _write(self, file: str, content: object) -> None:
        write_private(self._directory / file, yaml.dump(content))
