"""Fills the kernel cache on all cores before a command needs it.

A job is a picklable function that calls kernels and has no other effect. Kernels that share device functions belong in
one job, because only kernels are cached, and each process compiles the device functions for itself.
"""

import hashlib
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from numba.core import event

from matchfit.envs.kernels.compilation import announce_compilation, lock_file
from matchfit.system.cpus import count_usable_cpus

Job = Callable[[], object]


def run_jobs(jobs: Sequence[Job], cache_directory: Path) -> None:
    """Run every job in this process, while other processes compile for the later ones. Give the longest job first."""
    missing = [job for job in jobs if not _is_compiled(job)]
    if not missing:
        return
    announce_compilation()
    worker_count = min(len(missing), count_usable_cpus()) - 1 if os.access(cache_directory, os.W_OK) else 0
    claims = [
        (job, cache_directory / f"job-{hashlib.sha256(pickle.dumps(job)).hexdigest()[:16]}.lock") for job in missing
    ]
    with ExitStack() as stack:
        for _ in range(worker_count):
            with suppress(OSError):  # This process compiles whatever a worker does not.
                _start_worker(claims, stack)
        _run_unclaimed(claims)
        for job in missing:  # This waits for the kernels that another process is compiling, and loads them.
            job()


def _run_unclaimed(claims: Sequence[tuple[Job, Path]]) -> None:
    for job, path in claims:
        with lock_file(path, is_blocking=False) as is_free:
            if is_free:
                job()


def _start_worker(claims: Sequence[tuple[Job, Path]], stack: ExitStack) -> None:
    command = [sys.executable, "-P", "-m", __name__]
    worker = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    stack.callback(worker.wait)
    stack.callback(worker.kill)
    assert worker.stdin
    with worker.stdin:
        pickle.dump(claims, worker.stdin)


class _CacheMissError(Exception):
    pass


class _CacheMissListener(event.Listener):
    """Aborts any compilation in the thread that created it."""

    def __init__(self) -> None:
        self._thread = threading.current_thread()

    def on_start(self, event: event.Event) -> None:
        if threading.current_thread() is self._thread:
            raise _CacheMissError

    def on_end(self, event: event.Event) -> None:
        pass


def _is_compiled(job: Job) -> bool:
    """Run `job` up to its first kernel that is neither in memory nor in the cache."""
    with suppress(_CacheMissError), event.install_listener("numba:compile", _CacheMissListener()):
        job()
        return True
    return False


if __name__ == "__main__":
    _run_unclaimed(pickle.load(sys.stdin.buffer))
