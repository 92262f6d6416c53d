"""The addresses that the server listens on, and the rules for tokens and TLS."""

import ipaddress
import logging
import socket
import ssl
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from matchfit.errors import MatchfitError

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Access:
    host: str = "127.0.0.1"
    port: int = 50051
    http_port: int | None = None
    metrics_port: int | None = None
    token: str = ""
    no_auth: bool = False
    trusted_network: bool = False
    certificate: Path | None = None
    key: Path | None = None

    @property
    def is_loopback(self) -> bool:
        return ipaddress.ip_address(self.host).is_loopback

    @property
    def token_needs_tls(self) -> bool:
        return bool(self.token) and not (self.is_loopback or self.trusted_network)

    def resolve_host(self) -> Self:
        """Return a copy whose host is an IP address. Rejects settings that expose the server or its token."""
        try:
            addresses = socket.getaddrinfo(self.host.strip("[]"), None)
        except (OSError, UnicodeError) as error:
            raise MatchfitError(f"cannot resolve the host {self.host!r} ({error}); check --host") from error
        access = replace(self, host=str(min(addresses)[4][0]))
        if not (access.is_loopback or self.token or self.no_auth):
            raise MatchfitError(
                f"anyone who can reach {self.host} could use the server; set MATCHFIT_TOKEN, or add --no-auth"
            )
        if not access.make_tls_context() and access.token_needs_tls:
            raise MatchfitError(
                f"the token would reach {self.host} in the clear; add --tls-cert and --tls-key, or if you trust the "
                "network, add --trusted-network or set MATCHFIT_TRUSTED_NETWORK=1"
            )
        if not (self.token.isascii() and self.token.isprintable()):
            raise MatchfitError("MATCHFIT_TOKEN has characters that gRPC cannot send; use printable ASCII")
        return access

    def resolve_ports(self) -> Self:
        """Return a copy with a free port for each 0. Rejects a port that is in use, which SO_REUSEPORT would share."""
        ports = {name: port for name, port in vars(self).items() if name.endswith("port") and port is not None}
        listeners = {}
        try:
            for name, port in ports.items():
                listeners[name] = self.open_listener(port, False, "--" + name.replace("_", "-"))
            return replace(self, **{name: listener.getsockname()[1] for name, listener in listeners.items()})
        finally:
            for listener in listeners.values():
                listener.close()

    def open_listener(self, port: int, reuse_port: bool, flag: str = "port") -> socket.socket:
        is_dual = ipaddress.ip_address(self.host).is_unspecified and socket.has_dualstack_ipv6()
        family = socket.AF_INET6 if is_dual or ":" in self.host else socket.AF_INET
        address = "::" if is_dual else self.host, port
        try:
            return socket.create_server(address, family=family, dualstack_ipv6=is_dual, reuse_port=reuse_port)
        except OSError as error:
            message = f"cannot listen on {self.format_address(port)} ({error.strerror}); give another {flag}"
            raise MatchfitError(message) from None

    def format_address(self, port: int) -> str:
        return f"[{self.host}]:{port}" if ":" in self.host else f"{self.host}:{port}"

    def make_tls_context(self, for_metrics: bool = False) -> ssl.SSLContext | None:
        """Return the context for an HTTP port. The metrics port has TLS only if its token needs it."""
        if not (self.certificate or self.key) or (for_metrics and not self.token_needs_tls):
            return None
        if not (self.certificate and self.key):
            raise MatchfitError("TLS needs both --tls-cert and --tls-key")
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        context.set_alpn_protocols(["http/1.1"])
        try:
            context.load_cert_chain(self.certificate, self.key, "")
        except ssl.SSLError as error:
            message = f"{self.certificate} and {self.key} are not a PEM certificate and its unencrypted key"
            raise MatchfitError(message) from error
        return context

    def log_addresses(self) -> None:
        suffix = "s" if self.certificate else ""
        if self.metrics_port:
            scheme = "https" if self.token_needs_tls else "http"
            log.info("Metrics at %s://%s/metrics", scheme, self.format_address(self.metrics_port))
        if self.http_port:
            log.info("REST at http%s://%s/v2", suffix, self.format_address(self.http_port))
        log.info("Serving at grpc%s://%s", suffix, self.format_address(self.port))
