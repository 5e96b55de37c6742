import asyncio
import gc
import os
import select
import socket
import ssl
import struct
from contextlib import suppress

import pytest
import uvloop

from berth.runtime import process
from berth.runtime.event_loop import EventLoop
from berth.sandbox.credentials import Authority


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


@pytest.mark.parametrize(("new_loop", "is_logged"), [(uvloop.new_event_loop, True), (EventLoop, False)])
def test_a_connection_cancelled_as_its_handshake_ends_logs_no_error(new_loop, is_logged, tmp_path, caplog):
    (tmp_path / "server.pem").write_bytes(b"".join(Authority().server()))
    server_tls, client_tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.create_default_context()
    server_tls.load_cert_chain(tmp_path / "server.pem")
    client_tls.check_hostname, client_tls.verify_mode = False, ssl.CERT_NONE

    async def main():
        with socket.create_server(("127.0.0.1", 0)) as server:
            client = socket.create_connection(server.getsockname())
            accepted, _ = server.accept()
        accepted.setblocking(False)
        connecting = asyncio.create_task(
            asyncio.get_running_loop().create_connection(
                asyncio.Protocol, sock=client, ssl=client_tls, server_hostname="localhost"
            )
        )
        with server_tls.wrap_socket(accepted, server_side=True, do_handshake_on_connect=False) as peer:
            while not select.select([peer], [], [], 0)[0]:  # noqa: ASYNC110 - the loop must not run on
                await asyncio.sleep(0)
            with suppress(ssl.SSLWantReadError):
                peer.do_handshake()
            select.select([client], [], [], 30)
            connecting.cancel()
            await asyncio.wait([connecting])

    with asyncio.Runner(loop_factory=new_loop) as runner:
        runner.run(main())
    assert ("Fatal error on SSL protocol" in caplog.text) == is_logged


@pytest.mark.parametrize(("new_loop", "is_logged"), [(uvloop.new_event_loop, True), (EventLoop, False)])
def test_a_connection_cancelled_as_its_peer_closes_it_logs_no_error(new_loop, is_logged, caplog):
    tls = ssl.create_default_context()

    async def main(turns):
        with socket.create_server(("127.0.0.1", 0)) as server:
            client = socket.create_connection(server.getsockname())
            peer, _ = server.accept()
        with peer:
            peer.shutdown(socket.SHUT_WR)
            select.select([client], [], [], 30)
            loop = asyncio.get_running_loop()
            connecting = asyncio.create_task(
                loop.create_connection(asyncio.Protocol, sock=client, ssl=tls, server_hostname="localhost")
            )
            for _ in range(turns):
                await asyncio.sleep(0)
            connecting.cancel()
            await asyncio.gather(connecting, return_exceptions=True)
        client.detach()

    with asyncio.Runner(loop_factory=new_loop) as runner:
        for turns in range(1, 6):
            runner.run(main(turns))
        gc.collect()
    assert ("_on_handshake_complete" in caplog.text) == is_logged


def test_any_other_error_is_logged(caplog):
    with asyncio.Runner(loop_factory=EventLoop) as runner:
        runner.get_loop().call_exception_handler({"message": "Fatal", "exception": RuntimeError("a bug")})
    assert "a bug" in caplog.text
