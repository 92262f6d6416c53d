"""The server's socket. All replies come from one port, so that a container can publish it."""

import contextlib
import socket
import sys
from collections.abc import Callable

from matchfit.errors import MatchfitError
from matchfit.system.spinning import Inbox

Address = tuple[str, int]
MAX_DATAGRAM_SIZE = 8192  # bytes, as in rcssserver

_IP_RECVERR = 11  # on Linux, report which address rejected a datagram


class Transport:
    """Needs no kernels, so it can bind the port and queue the players' first messages while those load."""

    def __init__(self, host: str, port: int) -> None:
        self.on_refusal: Callable[[Address], None] = lambda address: None
        self._socket = socket.socket(type=socket.SOCK_DGRAM)
        try:
            self._socket.bind((host, port))
        except (OSError, TypeError) as error:
            self._socket.close()
            raise MatchfitError(f"cannot listen on {host}:{port} ({error}); give another --host or --port") from error
        if sys.platform == "linux":
            self._socket.setsockopt(socket.IPPROTO_IP, _IP_RECVERR, 1)
        self.host, self.port = self._socket.getsockname()
        self._inbox = Inbox(self._socket)

    def send(self, address: Address, datagram: bytes | memoryview) -> None:
        try:
            self._socket.sendto(datagram, address)
        except OSError:  # The error may belong to an earlier datagram to another address.
            self._read_error_queue()
            with contextlib.suppress(OSError):
                self._socket.sendto(datagram, address)

    def send_text(self, address: Address, message: str) -> None:
        self.send(address, (message + "\0").encode("latin-1"))

    def receive(self, timeout: float) -> tuple[bytes, Address] | None:
        try:
            return self._socket.recvfrom(MAX_DATAGRAM_SIZE, socket.MSG_DONTWAIT) if self._inbox.wait(timeout) else None
        except OSError:
            self._read_error_queue()
            return None

    def close(self) -> None:
        self._socket.close()

    def _read_error_queue(self) -> None:
        with contextlib.suppress(OSError):
            while sys.platform == "linux":
                self.on_refusal(self._socket.recvmsg(1, 0, socket.MSG_ERRQUEUE)[3])
