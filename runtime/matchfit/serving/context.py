"""What the protocol handlers of one process share."""

import asyncio
import hmac
from collections.abc import Coroutine
from typing import TYPE_CHECKING, Any

from matchfit.errors import RequestError
from matchfit.serving.limits import Limits
from matchfit.serving.memory import MemoryLimiter, make_counters

if TYPE_CHECKING:
    from matchfit.serving.engine import Engine


class ServerContext:
    def __init__(self, engine: "Engine", limits: Limits, token: str, counters: memoryview, worker_index: int) -> None:
        self.engine, self.limits, self.worker_index = engine, limits, worker_index
        used_bytes, self.open_calls = make_counters(counters, worker_index)
        self.limiter = MemoryLimiter(limits.max_megabytes << 20, used_bytes)
        self.has_token, self._authorization = bool(token), f"Bearer {token}".encode()
        self.is_draining = False
        self._background_tasks: set[asyncio.Task] = set()

    def validate_token(self, authorization: str) -> None:
        if not hmac.compare_digest(authorization.encode(errors="replace"), self._authorization):
            raise RequestError("UNAUTHENTICATED", "the token is missing or wrong; set MATCHFIT_TOKEN")

    def begin_call(self) -> None:
        if self.open_calls.get_total() >= self.limits.max_calls:
            message = f"the server takes at most {self.limits.max_calls} concurrent calls; raise --max-calls"
            raise RequestError("RESOURCE_EXHAUSTED", message)
        self.open_calls.increase_by(1)

    def end_call(self) -> None:
        self.open_calls.increase_by(-1)

    def record_error(self, error: RequestError) -> str:
        """Count `error` in the metrics, and return its message."""
        self.run_in_background(self.engine.count_error(error.status))
        return str(error)[:1000]

    def run_in_background(self, coroutine: Coroutine[Any, Any, None]) -> None:
        self._background_tasks.add(task := asyncio.create_task(coroutine))
        task.add_done_callback(self._background_tasks.discard)
