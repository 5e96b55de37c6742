import pytest

from berth.errors import InputError
from berth.net.addresses import http_url
from berth.net.calls import CallError, shown
from berth.schedule.distributed.address import find_address


@pytest.mark.parametrize("place", ["[::1]@", "[2001:db-a.test::1]:443", "host:99999", ""])
def test_a_broken_host_is_refused_in_words(place):
    with pytest.raises(InputError, match="expected an address"):
        http_url("--prometheus", f"http://{place}", "http://host")
    with pytest.raises(CallError, match="not a URL"):
        shown(f"http://{place}")
    with pytest.raises(InputError, match="not a URL"):
        find_address(f"amqp://me:pw@{place}", None, {})
