import asyncio
import ssl
from datetime import UTC, datetime

import pytest

from berth.errors import InputError
from berth.http.certificates import Authority
from berth.web.tls import GivenCertificate, names_for


async def served_by(context):
    """The certificate that a client is shown."""
    async with await asyncio.start_server(lambda _, out: out.close(), "127.0.0.1", ssl=context) as server:
        return (await asyncio.to_thread(ssl.get_server_certificate, server.sockets[0].getsockname())).encode()


async def test_the_owners_files_are_followed_but_not_while_half_renewed(tmp_path):
    old, new = (Authority(b"", b"", "owner").current(datetime.now(UTC)) for _ in range(2))
    given = GivenCertificate(tmp_path / "tls.crt", tmp_path / "tls.key")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    given.certificate.write_bytes(old.certificate)
    given.key.write_bytes(old.key)
    await given.refresh(context, None)
    given.certificate.write_bytes(new.certificate)
    with pytest.raises(InputError, match="matching pair"):
        await given.refresh(context, None)
    assert await served_by(context) == old.certificate
    given.key.write_bytes(new.key)
    await given.refresh(context, None)
    assert await served_by(context) == new.certificate


def test_its_own_certificate_names_the_ways_to_it():
    assert {"berth.test", "192.0.2.1", "localhost"} <= set(names_for("192.0.2.1", ("berth.test",)))
    assert "0.0.0.0" not in names_for("0.0.0.0", ())
    with pytest.raises(InputError, match="--tls-name"):
        names_for("0.0.0.0", ("https://berth.test",))
