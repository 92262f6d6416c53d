"""The progress message of a compilation, and the lock that lets only one process compile a kernel."""

import fcntl
import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

from numba.core import event

log = logging.getLogger(__name__)

COMPILING_MESSAGE = "Compiling the simulator's kernels, which takes up to a minute; later runs load them from the cache"


@cache
def announce_compilation() -> None:
    """Log COMPILING_MESSAGE, once in a process."""
    log.info(COMPILING_MESSAGE)


@contextmanager
def lock_file(path: Path, is_blocking: bool = True) -> Iterator[bool]:
    """Exclude other processes, and yield False if one of them holds the lock. An unwritable `path` excludes nobody."""
    with ExitStack() as stack:
        is_free = True
        try:
            fcntl.lockf(stack.enter_context(path.open("ab")), fcntl.LOCK_EX | fcntl.LOCK_NB * (not is_blocking))
        except OSError as error:
            is_free = not isinstance(error, BlockingIOError)
        yield is_free


class _Announcer(event.Listener):
    def on_start(self, event: event.Event) -> None:
        announce_compilation()

    def on_end(self, event: event.Event) -> None:
        pass


@contextmanager
def guard_compilation(lock_path: Path | None) -> Iterator[None]:
    """Announce any compilation. A process that waits for the lock then loads what the other has compiled."""
    with ExitStack() as stack:
        if lock_path:
            stack.enter_context(lock_file(lock_path))
        stack.enter_context(event.install_listener("numba:compile", _Announcer()))
        yield
