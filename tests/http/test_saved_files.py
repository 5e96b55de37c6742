import ssl

import pytest

from berth.http.authorities import add_authorities
from berth.kube.credentials import Stored
from berth.sandbox.credentials import Authority


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_tokens_and_authorities_are_read_as_windows_saves_them(tmp_path, encoding):
    (token := tmp_path / "token").write_text("secret\n", encoding, newline="\r\n")
    assert Stored(token).read().token == "secret"
    bundle = f"# Főtanúsítvány\n{Authority().certificate.decode()}{Authority().certificate.decode()}"
    (file := tmp_path / "ca.pem").write_text(bundle, encoding, newline="\r\n")
    add_authorities(context := ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), file)
    assert len(context.get_ca_certs()) == 2
