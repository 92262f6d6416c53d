"""One memory limit for all that clients make the server's processes hold in Python.

No reservation may exceed the bytes that remain available, so large requests are rejected first and a small one still
fits (the dynamic threshold of Choudhury and Hahne, 1998).
"""

from contextvars import ContextVar

from matchfit.errors import RequestError

# The bytes that were reserved for the results of the current task's steps. workers.py counts them while in transit.
result_bytes = ContextVar("result_bytes", default=0)
_SMALL_RESERVATION_BYTES = 1 << 17


class SharedCounter:
    """A sum over processes. Each process writes only its own item of `values`, so no lock is needed."""

    def __init__(self, values: memoryview, index: int) -> None:
        self._values, self._index = values, index

    def increase_by(self, change: int) -> None:
        self._values[self._index] += change

    def get_total(self) -> int:
        return sum(self._values)


def make_counters(buffer: memoryview, index: int) -> tuple[SharedCounter, SharedCounter]:
    """Return the counters of bytes and of calls for process `index`. `buffer` has 16 bytes for each process."""
    values = buffer.cast("q")
    return SharedCounter(values[::2], index), SharedCounter(values[1::2], index)


class MemoryLimiter:
    def __init__(self, max_bytes: int, used_bytes: SharedCounter) -> None:
        self.max_bytes, self.used_bytes = max_bytes, used_bytes
        self.headroom_bytes = max_bytes // 4  # Kept for steps. Recurrent state and pipelined requests cannot use it.
        self.small_headroom_bytes = max_bytes // 16  # Kept for reservations up to _SMALL_RESERVATION_BYTES.

    @property
    def available_bytes(self) -> int:
        return self.max_bytes - self.used_bytes.get_total()


class MemoryReservation:
    """The bytes of one connection, call, step or sequence. A long-lived reservation cannot use the headroom."""

    __slots__ = ("_headroom_bytes", "_is_open", "_limiter", "size")

    def __init__(self, limiter: MemoryLimiter, is_long_lived: bool = False) -> None:
        self._limiter, self._is_open, self.size = limiter, True, 0
        self._headroom_bytes = limiter.headroom_bytes if is_long_lived else 0

    def reserve_bytes(self, size: int) -> None:
        total_bytes, limiter = self.size + size, self._limiter
        small_headroom_bytes = limiter.small_headroom_bytes if total_bytes > _SMALL_RESERVATION_BYTES else 0
        if limiter.available_bytes - size < max(total_bytes, self._headroom_bytes, small_headroom_bytes):
            raise RequestError(
                "RESOURCE_EXHAUSTED",
                f"the request needs {size / 2**20:.3g} MiB, which exceeds the available part of the server's "
                f"{limiter.max_bytes >> 20} MiB; send fewer rows, retry later, or raise --max-megabytes",
            )
        self.adjust_bytes(size)

    def adjust_bytes(self, change: int) -> None:
        """Release bytes, or record bytes that are already allocated, without checking the limit."""
        if self._is_open:
            self.size += change
            self._limiter.used_bytes.increase_by(change)

    def close(self) -> None:
        self.adjust_bytes(-self.size)
        self._is_open = False
