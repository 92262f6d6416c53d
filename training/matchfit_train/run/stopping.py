"""When a run stops: at a number of steps, after a time, or on a signal."""

import ctypes
import math
import platform
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

from matchfit_train.config.settings import SettingValues, validate_number


@dataclass(frozen=True)
class StopCriteria:
    """Totals over all resumes. With neither, a run lasts `schedule_steps`."""

    steps: int | None = None
    minutes: float | None = None

    @classmethod
    def from_arguments(cls, steps: Any, minutes: Any) -> Self:
        return cls(
            None if steps is None else validate_number("steps", steps, int, 1),
            None if minutes is None else validate_number("minutes", minutes, float, 1e-9),
        )

    def get_fraction(self, settings: SettingValues, steps: float, seconds: float) -> float:
        """Return the completed fraction of the run, which is 1 or more once it should stop."""
        max_steps = self.steps or (math.inf if self.minutes else settings["schedule_steps"])
        return max(steps / max_steps, seconds / (60 * self.minutes) if self.minutes else 0.0)


@contextmanager
def catch_stop_signals() -> Iterator[threading.Event]:
    """Yield an event that the first signal sets, so that the run can save between updates.

    A second signal raises KeyboardInterrupt immediately, which interrupts an environment that hangs.
    """
    stop = threading.Event()
    is_main_thread = threading.current_thread() is threading.main_thread()
    previous_handlers = {
        number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM) if is_main_thread
    }

    def request_stop(*_: object) -> None:
        stop.set()
        for number in previous_handlers:
            signal.signal(number, signal.default_int_handler)

    for number in previous_handlers:
        signal.signal(number, request_stop)
        _reset_on_delivery(number)
    try:
        yield stop
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)


def _reset_on_delivery(number: int) -> None:
    """Restore the default action when the signal is delivered, as System V's `signal` does.

    Python runs no handler while native code hangs. In that case the handler is not replaced, and a second signal
    terminates the process.
    """
    if platform.libc_ver()[0] == "glibc":
        get_handler = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))
        ctypes.CDLL(None).sysv_signal(number, ctypes.c_void_p(get_handler(number)))
