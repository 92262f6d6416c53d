"""Child processes that cannot outlive this process."""

import os
import signal
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

EXIT_TIMEOUT_SECONDS = 3


class ProcessGroup:
    """A process group that is killed on `close`, or shortly after this process dies, even by SIGKILL.

    The group's leader is a shell that waits for its standard input to close, so it also kills a child that hangs in
    native code. The terminal's Ctrl-C does not reach the group.
    """

    def __init__(self) -> None:
        script = f"trap '' HUP INT TERM; read -r _; sleep {EXIT_TIMEOUT_SECONDS}; kill -KILL 0"
        streams: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self._leader = subprocess.Popen(["/bin/sh", "-c", script], process_group=0, **streams)
        self._children: list[subprocess.Popen] = []

    def start_process(self, command: Sequence[str], **options: Any) -> None:
        child = subprocess.Popen(command, stdin=subprocess.DEVNULL, process_group=self._leader.pid, **options)
        self._children.append(child)

    def close(self) -> None:
        """Give the children EXIT_TIMEOUT_SECONDS to exit, and then kill the whole group."""
        if self._leader.returncode is not None:
            return
        deadline = time.monotonic() + EXIT_TIMEOUT_SECONDS
        try:
            for child in self._children:
                with suppress(subprocess.TimeoutExpired):
                    child.wait(max(0.0, deadline - time.monotonic()))
        finally:
            os.killpg(self._leader.pid, signal.SIGKILL)
            for process in (self._leader, *self._children):
                process.communicate()
