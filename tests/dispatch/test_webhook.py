import asyncio
import ssl
from datetime import UTC, datetime, timedelta

import pytest
from aiohttp.test_utils import TestClient, TestServer

from berth.dispatch.webhook.endpoint import endpoint_of
from berth.dispatch.webhook.reviews import application
from berth.errors import InputError
from berth.http.certificates import Authority


@pytest.mark.parametrize("body", [b"", b"\xff", b"[]", b'{"apiVersion": "v1", "kind": "X", "request": {}}'])
@pytest.mark.parametrize("path", ["/berth/jobs", "/berth/convert"])
async def test_what_is_not_a_review_is_a_bad_request(path, body):
    async with TestClient(TestServer(application())) as client:
        assert (await client.post(path, data=body)).status == 400


async def test_certificates_verify_under_the_authority_from_either_side_of_a_renewal():
    now = datetime.now(UTC)
    old = Authority(b"", b"damaged", "berth-webhook").current(now - timedelta(days=300))
    new = old.current(now)
    assert new != old
    assert new.current(now + timedelta(days=200)) == new
    for issuer, trusted in (old, new), (new, old):
        serving, calling = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        issuer.serve(serving, ["hub.berth.svc"], now)
        calling.verify_flags |= ssl.VERIFY_X509_STRICT
        calling.load_verify_locations(cadata=trusted.certificate.decode())
        async with await asyncio.start_server(lambda _, out: out.close(), "127.0.0.1", ssl=serving) as server:
            address = server.sockets[0].getsockname()
            _, writer = await asyncio.open_connection(*address, ssl=calling, server_hostname="hub.berth.svc")
            writer.close()


def test_a_service_is_registered_by_name_and_port():
    endpoint = endpoint_of("0.0.0.0", 0, "", "berth/hub:8443")
    assert (endpoint.port, endpoint.server_name) == (9443, "hub.berth.svc")
    service = {"namespace": "berth", "name": "hub", "port": 8443, "path": "/x"}
    assert endpoint.client_config("/x", 9443) == {"service": service}
    assert endpoint_of("0.0.0.0", 0, "", "").host == "127.0.0.1"


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ((70000, "", ""), "not a port"),
        ((0, "https://hub.test", "a/b"), "both set"),
        ((0, "http://hub.test", ""), "with https"),
        ((0, "https://hub.test/hooks", ""), "no path"),
        ((0, "", "hub"), "NAMESPACE/NAME"),
        ((0, "", "berth/hub"), "add --host"),
    ],
)
def test_refuses_an_address_that_cannot_work(flags, words):
    with pytest.raises(InputError, match=words):
        endpoint_of("127.0.0.1", *flags)
