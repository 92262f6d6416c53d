"""Updates in a second process, which overlap with the collection of the next rollout.

Small networks spend most of their time in Python, so threads would not run in parallel. A forked process does, and
needs no startup time.
"""

import gc
import logging
import mmap
import os
import signal
import socket
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, NoReturn

import torch
from torch import Tensor

from matchfit.policy.base import Closeable
from matchfit.system.cpus import count_usable_cpus
from matchfit_train.tensors import copy_tensors, map_tensors

log = logging.getLogger(__name__)

Metrics = dict[str, float]


def can_fork(device: torch.device) -> bool:
    """Return whether forking is safe and useful. OpenMP threads, CUDA and macOS's libraries do not survive a fork."""
    is_single_threaded = device.type == "cpu" and torch.get_num_threads() == 1
    return is_single_threaded and sys.platform == "linux" and count_usable_cpus() > 1


class LearnerProcess(Closeable):
    """Runs `update` in a copy of this process, with the same result as if `finish_update` had called it here.

    Args:
        update: A function of nested tensors, whose shapes must be the same at every call.
        state: Every other tensor that `update` changes, or reads and that can change between calls.
        should_fork: If false, `finish_update` runs the update in this process.
    """

    def __init__(self, update: Callable[..., Metrics], state: list[Tensor], should_fork: bool) -> None:
        self._update = update
        self._state = tuple(tensor.detach() for tensor in state)
        self._should_fork = should_fork
        self._connection: Connection | None = None

    def start_update(self, *arguments: Any) -> None:
        self._arguments = arguments
        if self._should_fork:
            self._should_fork = False
            self._shared_state, self._shared_arguments = map_tensors(_allocate_shared, (self._state, arguments))
            with suppress(OSError):  # The limit on processes has been reached.
                self._fork_child()
        if self._connection:
            copy_tensors((self._state, arguments), (self._shared_state, self._shared_arguments))
            with suppress(OSError):  # `finish_update` detects a dead child.
                self._connection.send(None)

    def finish_update(self) -> Metrics:
        """Wait for the update. If the child has failed, repeat it here, where any exception is visible."""
        if self._connection:
            try:
                metrics = self._connection.recv()
            except (EOFError, OSError):
                log.warning("The learner process has exited, so updates continue in this one, with the same results")
                self.close()
            else:
                copy_tensors(self._shared_state, self._state)
                return metrics
        return self._update(*self._arguments)

    def close(self) -> None:
        if self._connection:
            with suppress(ProcessLookupError, ChildProcessError):
                os.kill(self._child_pid, signal.SIGKILL)
                os.waitpid(self._child_pid, 0)
            self._connection.close()
            self._connection = None

    def _fork_child(self) -> None:
        parent_socket, child_socket = socket.socketpair()
        # Python warns about forking with threads, but the child uses none of their locks.
        with parent_socket, child_socket, warnings.catch_warnings(action="ignore"):
            self._child_pid = os.fork()
            if not self._child_pid:
                self._serve_updates(child_socket.fileno())
            self._connection = Connection(parent_socket.detach())

    def _serve_updates(self, descriptor: int) -> NoReturn:
        """Run updates until the parent exits. Only the parent handles signals and holds the run's files."""
        try:
            gc.freeze()
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, signal.SIG_IGN)
            os.closerange(3, descriptor)
            os.closerange(max(3, descriptor + 1), os.sysconf("SC_OPEN_MAX"))
            connection = Connection(descriptor)
            while True:
                connection.recv()
                copy_tensors(self._shared_state, self._state)
                metrics = self._update(*self._shared_arguments)
                copy_tensors(self._state, self._shared_state)
                connection.send(metrics)
        finally:
            os._exit(0)


def _allocate_shared(like: Tensor) -> Tensor:
    """Use an anonymous mapping. torch's shared memory needs /dev/shm, which is small in a container."""
    memory = mmap.mmap(-1, max(like.nbytes, like.itemsize))
    return torch.frombuffer(memory, dtype=like.dtype)[: like.numel()].view(like.shape)
