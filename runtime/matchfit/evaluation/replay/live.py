"""A live view of a match: the replay page, served on loopback and updated by server-sent events."""

import contextlib
import json
import logging
import threading
import time
from collections import Counter, deque
from collections.abc import Sequence
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib import resources
from typing import Any

import numpy as np

from matchfit.errors import MatchfitError
from matchfit.hfo.game import rendering
from matchfit.policy.base import Closeable

log = logging.getLogger(__name__)

_CYCLE_SECONDS = 0.1
_SPEEDS = ("0.25", "0.5", "1", "2", "4", "16", "inf")  # The options of the page's speed selector.
_REFRESH_SECONDS = 1 / 30
_TRAIL_CYCLES = 30
_MAX_VIEWERS = 32
_LOOPBACK_HOSTS = ("127.0.0.1", "localhost", "[::1]")


class LiveView(Closeable):
    """Serves the match to browsers. Call `show` once per cycle.

    If `paced`, `show` sleeps to maintain the speed that is selected on the page, which is initially real time. Viewers
    receive only the latest state, so a slow viewer neither delays the match nor accumulates data.
    """

    def __init__(self, title: str, port: int = 0, paced: bool = True) -> None:
        page = resources.files(__package__).joinpath("page.html").read_text(encoding="utf-8")
        content = json.dumps({"title": title, "live": True}).replace("<", "\\u003c")
        self.page = page.replace("REPLAY_JSON", content).encode()
        self.paced = paced
        self.speed = "1"
        self.closed = threading.Event()
        self.viewer_semaphore = threading.BoundedSemaphore(_MAX_VIEWERS)
        self._lock = threading.Lock()
        self._poses: deque[np.ndarray] = deque(maxlen=_TRAIL_CYCLES)
        self._line_up: dict[str, Any] = {}
        self._cycle = 0
        self._outcomes: Counter[str] = Counter()
        self._is_trial_over = False
        self._next_cycle_time = 0.0
        try:
            self._server = _Server(self, port)
        except OSError as error:
            raise MatchfitError(f"cannot listen on 127.0.0.1:{port} ({error}); give another --watch-port") from error
        self.url = f"http://127.0.0.1:{self._server.server_port}/"
        threading.Thread(target=self._server.serve_forever, args=(_REFRESH_SECONDS,), daemon=True).start()

    def show_cycle(self, objects: np.ndarray) -> None:
        if self.paced:
            self._next_cycle_time = max(self._next_cycle_time + _CYCLE_SECONDS / float(self.speed), time.monotonic())
            if (delay := self._next_cycle_time - time.monotonic()) > 0:
                time.sleep(delay)
        with self._lock:
            self._line_up = self._line_up or {"sides": objects["side"].tolist(), "numbers": objects["number"].tolist()}
            if self._is_trial_over:
                self._poses.clear()
                self._is_trial_over = False
            self._poses.append(rendering.get_poses(objects))
            self._cycle += 1

    def end_trial(self, outcome: str) -> None:
        with self._lock:
            self._outcomes[outcome.lower().replace("_", " ")] += 1
            self._is_trial_over = True

    def serialize_state(self) -> str | None:
        """Return the state that the page draws as JSON, or None before the first cycle."""
        with self._lock:
            poses: Sequence[np.ndarray] = list(self._poses)
            cycle, outcomes = self._cycle, self._outcomes.copy()
        if not poses:
            return None
        counts = "".join(f", {name} {count}" for name, count in outcomes.most_common())
        return json.dumps(
            {
                "recording": {**self._line_up, "agent_indices": [], "poses": np.round(poses, 2).tolist()},
                "cycle": cycle,
                "summary": f"Trials {outcomes.total()}{counts}",
                "speed": self.speed if self.paced else None,
            }
        )

    def close(self) -> None:
        self.closed.set()
        self._server.shutdown()
        self._server.server_close()
        deadline = time.monotonic() + 1
        for _ in range(_MAX_VIEWERS):  # Each handler releases the semaphore after it sends the final score.
            self.viewer_semaphore.acquire(timeout=max(0, deadline - time.monotonic()))


class _Server(ThreadingHTTPServer):
    def __init__(self, view: LiveView, port: int) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.view = view


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 10

    def handle(self) -> None:
        with contextlib.suppress(OSError):  # The browser disconnected.
            super().handle()

    def do_GET(self) -> None:
        if not self._is_local():
            self.send_error(HTTPStatus.FORBIDDEN)
        elif self.path.partition("?")[0] == "/":
            self._send_headers("text/html; charset=utf-8")
            self.wfile.write(self.server.view.page)
        elif self.path == "/events":
            self._stream_events()
        else:
            self.send_error(HTTPStatus.NOT_FOUND)

    def do_PUT(self) -> None:
        """Set the speed. Browsers block a cross-origin PUT, because this server sends no CORS headers."""
        length = self.headers.get("Content-Length", "")
        speed = self.rfile.read(int(length)).decode("latin-1") if length in ("1", "2", "3", "4") else ""
        if self._is_local() and self.path == "/speed" and speed in _SPEEDS:
            self.server.view.speed = speed
            self._send_headers("text/plain")
        else:
            self.send_error(HTTPStatus.BAD_REQUEST)

    def log_message(self, format: str, *args: Any) -> None:
        log.debug(format, *args)

    def _is_local(self) -> bool:
        """Return whether the Host header is a loopback name, which prevents DNS rebinding."""
        host = self.headers.get("Host", "")
        return host in _LOOPBACK_HOSTS or host.rpartition(":")[0] in _LOOPBACK_HOSTS

    def _send_headers(self, content_type: str) -> None:
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", content_type)
        self.send_header("Cache-Control", "no-store")
        self.end_headers()

    def _stream_events(self) -> None:
        view = self.server.view
        if not view.viewer_semaphore.acquire(blocking=False):
            self.send_error(HTTPStatus.SERVICE_UNAVAILABLE)
            return
        try:
            self._send_headers("text/event-stream")
            sent_state, closed = None, False
            while not closed:
                closed = view.closed.wait(_REFRESH_SECONDS)
                state = view.serialize_state()
                # Writing a comment line detects a disconnected browser.
                self.wfile.write(f"data: {state}\n\n".encode() if state != sent_state else b":\n")
                sent_state = state
        finally:
            view.viewer_semaphore.release()
