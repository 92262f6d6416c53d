"""Busy-polling for a peer that replies within microseconds.

Waking a sleeping process takes longer than a cycle of an HFO match, so a wait begins with a short busy-poll. After a
busy-poll times out, polling backs off exponentially, so a slow peer, or one on the same core, costs little CPU time.
"""

import select
import socket
import time

_SPIN_SECONDS = 250e-6
_MAX_SKIPPED_WAITS = 1023


class Backoff:
    def __init__(self) -> None:
        self._remaining_skips = self._skip_count = 0

    def should_spin(self) -> bool:
        """Return whether this wait should busy-poll. If so, call `record_result` afterwards."""
        self._remaining_skips -= 1
        return self._remaining_skips < 0

    def record_result(self, timed_out: bool) -> None:
        self._skip_count = min(2 * self._skip_count + 1, _MAX_SKIPPED_WAITS) if timed_out else self._skip_count // 2
        self._remaining_skips = self._skip_count if timed_out else 0


class Inbox:
    def __init__(self, source: socket.socket, spin_seconds: float = _SPIN_SECONDS) -> None:
        poller = select.poll()
        poller.register(source, select.POLLIN)
        self._poll, self._backoff, self._spin_seconds = poller.poll, Backoff(), spin_seconds

    def wait(self, timeout_seconds: float) -> bool:
        """Return whether the socket has data or an error within `timeout_seconds`."""
        poll = self._poll
        if (ready := poll(0)) or timeout_seconds <= 0:
            return bool(ready)
        if self._backoff.should_spin():
            deadline = time.monotonic() + self._spin_seconds
            while not (ready := poll(0)) and time.monotonic() < deadline:
                pass
            self._backoff.record_result(timed_out=not ready)
        return bool(ready or poll(1000 * timeout_seconds))
