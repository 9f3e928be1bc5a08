"""Addresses that no link may lead to: those where a cloud machine keeps its credentials."""

import socket
from contextlib import suppress
from ipaddress import ip_address

from taxostack_core.errors import UnreadablePhoto

AWS_METADATA_OVER_IPV6 = ip_address("fd00:ec2::254")


def is_refused(host: str) -> bool:
    """For an address in any spelling that the system takes. A name is not looked up."""
    with suppress(OSError, ValueError):
        address = ip_address(socket.getaddrinfo(host, None, flags=socket.AI_NUMERICHOST)[0][4][0])
        address = getattr(address, "ipv4_mapped", None) or address
        return address.is_link_local or address == AWS_METADATA_OVER_IPV6
    return False


def require_allowed(host: str) -> None:
    if is_refused(host):
        raise UnreadablePhoto("a link-local address, which is never contacted")
