"""The network between the hub and one cluster, in both directions."""

import asyncio
from contextlib import suppress

from yarl import URL


class Network:
    def __init__(self):
        self._flowing = asyncio.Event()
        self._flowing.set()
        self._refusing = False
        self._servers, self._writers = [], set()

    async def route_to(self, cluster):
        """Another address for its API server."""
        port = URL(cluster.server).port
        server = await asyncio.start_server(lambda *ends: self._carry(port, *ends), "127.0.0.1")
        self._servers.append(server)
        return f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}"

    def reset(self):
        """Connections break, and so do new ones."""
        self._refusing = True
        for writer in self._writers:
            writer.transport.abort()

    def silence(self):
        """Nothing breaks, and what is sent arrives only when the network is restored."""
        self._flowing.clear()

    def restore(self):
        self._refusing = False
        self._flowing.set()

    def close(self):
        self.restore()
        self.reset()
        for server in self._servers:
            server.close()

    async def _carry(self, port, from_client, to_client):
        ends = {to_client}
        with suppress(OSError, asyncio.CancelledError):
            from_server, to_server = await asyncio.open_connection("127.0.0.1", port)
            ends.add(to_server)
            self._writers |= ends
            if not self._refusing:
                await asyncio.gather(self._copy(from_client, to_server), self._copy(from_server, to_client))
        self._writers -= ends
        for end in ends:
            end.close()

    async def _copy(self, source, sink):
        with suppress(OSError):
            while (data := await source.read(2**16)) and await self._flowing.wait():
                sink.write(data)
                await sink.drain()
        await self._flowing.wait()
        sink.close()
