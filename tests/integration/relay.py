"""A slow network between a scheduler and its API server, in which Bindings can be held up."""

import asyncio
import ssl
from contextlib import asynccontextmanager, suppress

from yarl import URL

from berth.manifests import yaml


class Relay:
    def __init__(self, cluster):
        self.kubeconfig = None
        self.held = 0
        self.answers = []
        """The statuses of the Bindings, in the order in which they came back."""
        self.release = asyncio.Event()
        self.links = set()
        self._server = URL(cluster.server)
        self._tls = ssl.create_default_context(cafile=cluster.ca_file)
        self._tls.load_cert_chain(cluster.directory / "admin.pem")

    async def link(self, from_client, to_client):
        self.links.add(asyncio.current_task())
        from_server, to_server = await asyncio.open_connection(
            self._server.host, self._server.port, ssl=self._tls
        )
        unanswered = []

        async def requests():
            while data := await from_client.read(2**16):
                if b"/binding " in data:
                    self.held += 1
                    await self.release.wait()
                    unanswered.append(data)
                to_server.write(data)

        async def replies():
            while data := await from_server.read(2**16):
                if unanswered:
                    unanswered.pop()
                    self.answers.append(int(data.split()[1]))
                to_client.write(data)

        with suppress(OSError, asyncio.CancelledError):
            await asyncio.gather(requests(), replies())
        to_client.close()
        to_server.transport.abort()


@asynccontextmanager
async def relayed(cluster):
    relay = Relay(cluster)
    server = await asyncio.start_server(relay.link, "127.0.0.1", 0)
    port = server.sockets[0].getsockname()[1]
    config = {
        "current-context": "relay",
        "contexts": [{"name": "relay", "context": {"cluster": "relay"}}],
        "clusters": [{"name": "relay", "cluster": {"server": f"http://127.0.0.1:{port}"}}],
    }
    relay.kubeconfig = cluster.directory / f"relay-{port}"
    relay.kubeconfig.write_text(yaml.dump(config))
    try:
        yield relay
    finally:
        server.close()
        for link in relay.links:
            link.cancel()
        await asyncio.gather(*relay.links)
