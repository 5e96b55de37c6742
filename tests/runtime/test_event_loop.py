import asyncio
import os
import select
import socket
import ssl
import struct

import pytest

from berth.runtime import process


def test_a_reset_before_the_handshake_leaves_no_socket_to_close_the_descriptor_again():
    seen = []

    async def main():
        with socket.create_server(("127.0.0.1", 0)) as server:
            client = socket.create_connection(server.getsockname())
            peer, _ = server.accept()
        peer.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        peer.close()
        select.select([client], [], [], 30)
        descriptor = client.fileno()
        with pytest.raises(ConnectionError):
            await asyncio.get_running_loop().create_connection(
                asyncio.Protocol, sock=client, ssl=ssl.create_default_context(), server_hostname="localhost"
            )
        with pytest.raises(OSError, match="Bad file descriptor"):
            os.fstat(descriptor)
        seen.append(client.detach())

    process.serve(main())
    assert seen == [-1]
