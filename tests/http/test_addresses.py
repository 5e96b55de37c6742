import pytest

from berth.errors import InputError
from berth.http.addresses import http_url, is_under
from berth.http.client import CallError, shown
from berth.schedule.distributed.address import find_address


@pytest.mark.parametrize("place", ["[::1]@", "[2001:db-a.test::1]:443", "host:99999", ""])
def test_a_broken_host_is_refused_in_words(place):
    with pytest.raises(InputError, match="expected an address"):
        http_url("--prometheus", f"http://{place}", "http://host")
    with pytest.raises(CallError, match="not a URL"):
        shown(f"http://{place}")
    with pytest.raises(InputError, match="not a URL"):
        find_address(f"amqp://me:pw@{place}", None, {})


@pytest.mark.parametrize(
    ("address", "base", "expected"),
    [
        ("https://HOST:443/any/path?x=1", "https://host", True),
        ("https://host/team/score", "https://host/team/", True),
        ("https://host/team", "https://host/team", True),
        ("http://host/", "https://host", False),
        ("https://host:8443/", "https://host", False),
        ("https://host.example/", "https://host", False),
        ("https://host@other/", "https://host", False),
        ("https://other/#@host", "https://host", False),
        ("https://host/teammate", "https://host/team", False),
        ("https://host/team/../other", "https://host/team", False),
        ("https://host/team/%2e%2e/other", "https://host/team", False),
        ("https://host/team/..%2Fother", "https://host/team", False),
        ("https://host/team/..;/other", "https://host/team", False),
        ("https://host/", "host", False),
        ("https://host/", "*", False),
        ("", "", False),
    ],
)
def test_an_address_is_under_a_base(address, base, expected):
    assert is_under(address, base) == expected
