"""Whether a network path may carry credentials without TLS."""

import contextlib
import ipaddress
import os


def is_network_trusted() -> bool:
    return os.environ.get("MATCHFIT_TRUSTED_NETWORK") == "1"


def is_local_host(host: str) -> bool:
    with contextlib.suppress(ValueError):
        return (address := ipaddress.ip_address(host)).is_loopback or address.is_unspecified
    return host.lower() == "localhost"
