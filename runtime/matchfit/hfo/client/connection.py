"""A player's socket, and the handshake for joining a match."""

import contextlib
import re
import socket
import time
from collections.abc import Iterator
from dataclasses import dataclass

from matchfit.errors import MatchfitError
from matchfit.hfo.client.messages import SIDES
from matchfit.hfo.game.world import DEFENSE, OFFENSE
from matchfit.system.spinning import Inbox

MAX_DATAGRAM_SIZE = 8192
_INIT_REPLY = re.compile(rb"\(init ([lr]) (\d\d?) ")
_CONNECTED_PLAYER = re.compile(rb"\(\(([lr] \d+)\) \d+ 0x")  # In a `show`, an absent player's state is 0.
_SETTLED_SECONDS = 2.0


@dataclass(frozen=True)
class JoinTarget:
    """The server and the team that a player joins."""

    host: str
    port: int
    team: str
    is_goalie: bool = False

    @property
    def side(self) -> int:
        """The side that the team's name implies, by the convention of upstream's launcher."""
        return DEFENSE if self.team.endswith("_right") else OFFENSE

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


class Connection:
    """A socket that is connected to the server."""

    def __init__(self, connected_socket: socket.socket) -> None:
        connected_socket.settimeout(None)
        self._socket, self._inbox = connected_socket, Inbox(connected_socket)
        self.send, self.close = connected_socket.send, connected_socket.close

    def receive(self, timeout: float) -> bytes:
        """Raise BlockingIOError after `timeout` seconds, and ConnectionError if the server's port is closed."""
        self._inbox.wait(timeout)
        return self._socket.recv(MAX_DATAGRAM_SIZE, socket.MSG_DONTWAIT)


def join_match(target: JoinTarget, timeout: float, is_expected: bool) -> tuple[Connection, int, int]:
    """Return the connection, and the player's side and number. `is_expected` skips the wait for the launcher."""
    if not re.fullmatch(r"[\w+-]{1,15}", target.team, re.ASCII):
        raise MatchfitError(f"{target.team!r} cannot be a team's name; use up to 15 letters, digits, _, + or -")
    with contextlib.ExitStack() as cleanup:
        udp_socket = cleanup.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        deadline, request = (
            time.monotonic() + timeout,
            f"(init {target.team} (version 14){' (goalie)' * target.is_goalie})\0",
        )
        while time.monotonic() < deadline:
            try:
                address = socket.gethostbyname(target.host), target.port
            except (OSError, UnicodeError) as error:
                raise MatchfitError(f"cannot find the host {target.host!r} ({error}); check --host") from error
            if not is_expected:
                _await_launcher(address)
            udp_socket.sendto(request.encode(), address)
            for reply, sender in _receive_replies(udp_socket, 1.0):
                if reply.startswith(b"(error"):
                    raise MatchfitError(
                        f"the server at {target} has no slot for {'a goalie' if target.is_goalie else 'a player'} in "
                        f"{target.team}: the team is full or unknown, or the match has begun; check its line-up"
                    )
                if match := _INIT_REPLY.match(reply):
                    udp_socket.connect(sender)  # Upstream continues from a new port.
                    cleanup.pop_all()
                    return Connection(udp_socket), SIDES[match[1]], int(match[2])
    raise MatchfitError(f"no HFO server answers at {target} after {timeout:g} s; start one, or check --host and --port")


def _receive_replies(udp_socket: socket.socket, timeout: float) -> Iterator[tuple[bytes, tuple[str, int]]]:
    udp_socket.settimeout(timeout)
    with contextlib.suppress(TimeoutError):
        for _ in range(2000):  # Bounded, so that a flood cannot exceed the caller's deadline.
            yield udp_socket.recvfrom(MAX_DATAGRAM_SIZE)


def _await_launcher(address: tuple[str, int]) -> None:
    """Wait, as a monitor, until the line-up is stable. A server without monitor support causes no delay.

    Upstream's launcher connects and drops filler players, and a player that joins meanwhile would take a wrong number.
    """
    with socket.socket(type=socket.SOCK_DGRAM) as monitor:
        monitor.sendto(b"(dispinit version 4)\0", address)
        players, changed_at, sender = None, time.monotonic(), address
        for message, sender in _receive_replies(monitor, 0.3):  # noqa: B007
            if message.startswith(b"(show") and (current_players := _CONNECTED_PLAYER.findall(message)) != players:
                players, changed_at = current_players, time.monotonic()
            if message.startswith(b"(error") or time.monotonic() - changed_at > _SETTLED_SECONDS:
                break
        monitor.sendto(b"(dispbye)\0", sender)
