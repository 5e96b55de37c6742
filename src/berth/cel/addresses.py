"""Kubernetes' IP addresses and CIDR ranges."""

import re
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network

from berth.cel.library import function, method, parses

_CIDR = re.compile(r"([^/]+)/(0|[1-9][0-9]{0,2})")
_LINK_LOCAL_MULTICAST = ip_network("224.0.0.0/24")
_BROADCAST = ip_address("255.255.255.255")


def _address(text: str) -> IPv4Address | IPv6Address:
    address = ip_address(text)
    if isinstance(address, IPv6Address) and (address.scope_id or address.ipv4_mapped):
        raise ValueError(f"{text!r} has a zone or is an IPv4-mapped address, and neither is allowed")
    return address


def _ip(text: str) -> str:
    return str(_address(text))


def _cidr(text: str) -> str:
    """The host bits are kept."""
    if not (match := _CIDR.fullmatch(text)):
        raise ValueError(f"{text[:80]!r} is not a CIDR range such as 10.0.0.0/8")
    return f"{_ip(match[1])}/{_network(text).prefixlen}"


def _network(cidr: str) -> IPv4Network | IPv6Network:
    return ip_network(cidr, strict=False)


def _is_link_local_multicast(ip: str) -> bool:
    address = _address(ip)
    if address.version == 4:
        return address in _LINK_LOCAL_MULTICAST
    return address.is_multicast and address.packed[1] & 0x0F == 2


def _is_global_unicast(ip: str) -> bool:
    """Private addresses are global unicast too."""
    address = _address(ip)
    is_special = (
        address.is_unspecified or address.is_loopback or address.is_multicast or address.is_link_local
    )
    return not is_special and address != _BROADCAST


def _contains_ip(cidr: str, ip: str) -> bool:
    return _address(ip) in _network(cidr)


def _contains_cidr(cidr: str, other: str) -> bool:
    outer, inner = _network(cidr), _network(_cidr(other))
    return inner.network_address in outer and outer.prefixlen <= inner.prefixlen


FUNCTIONS = (
    function("ip", "string", "IP", _ip),
    function("isIP", "string", "bool", parses(_ip)),
    function("ip.isCanonical", "string", "bool", lambda text: _ip(text) == text),
    function("string", "IP", "string", None),
    method("family", "IP", "int", lambda ip: _address(ip).version),
    method("isUnspecified", "IP", "bool", lambda ip: _address(ip).is_unspecified),
    method("isLoopback", "IP", "bool", lambda ip: _address(ip).is_loopback),
    method("isLinkLocalUnicast", "IP", "bool", lambda ip: _address(ip).is_link_local),
    method("isLinkLocalMulticast", "IP", "bool", _is_link_local_multicast),
    method("isGlobalUnicast", "IP", "bool", _is_global_unicast),
    function("cidr", "string", "CIDR", _cidr),
    function("isCIDR", "string", "bool", parses(_cidr)),
    function("string", "CIDR", "string", None),
    method("containsIP", "CIDR IP", "bool", _contains_ip),
    method("containsIP", "CIDR string", "bool", _contains_ip),
    method("containsCIDR", "CIDR CIDR", "bool", _contains_cidr),
    method("containsCIDR", "CIDR string", "bool", _contains_cidr),
    method("ip", "CIDR", "IP", lambda cidr: cidr.partition("/")[0]),
    method("masked", "CIDR", "CIDR", lambda cidr: str(_network(cidr))),
    method("prefixLength", "CIDR", "int", lambda cidr: _network(cidr).prefixlen),
)
