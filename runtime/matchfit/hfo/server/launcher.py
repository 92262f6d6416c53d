"""Starting matchfit's or upstream's HFO server on a free port, and guaranteeing its termination."""

import contextlib
import os
import queue
import random
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path

from matchfit.envs.kernels.compilation import COMPILING_MESSAGE, announce_compilation
from matchfit.errors import MatchfitError
from matchfit.hfo import upstream_scripts
from matchfit.hfo.client.connection import JoinTarget
from matchfit.hfo.game.task import Task
from matchfit.hfo.server import relay
from matchfit.policy.base import Closeable
from matchfit.rpc.sockets import is_network_trusted

_PROMPT = re.compile(r"Waiting for player.* server_port=(\d+), .* team_name=(\S+), play_goalie=(\w+)")
# Runs the server, and kills its process group when our end of standard input closes, however this process ends.
_SUPERVISOR_SCRIPT = '"$@" & exec >/dev/null 2>&1; read -r _; kill -KILL 0'
_START_SECONDS = 600  # Enough to compile on a slow, busy machine. A server that exits is detected at once.
_UNSHARE = (["unshare", "--net"], ["unshare", "--net", "--map-root-user"])  # for root, and for anyone else
_RELAY = [sys.executable, "-I", relay.__file__]


class Server(Closeable):
    """A server process that is reachable only from this machine.

    Args:
        task: The line-up and the rules.
        flags: More flags for the server. It writes logs only if they include `--log-dir`.
        hfo_root: An installation of upstream HFO. Without it, matchfit's server is used.
    """

    def __init__(self, task: Task, flags: Sequence[str] = (), hfo_root: Path | None = None) -> None:
        if hfo_root and not (hfo_root / "bin" / "rcssserver").is_file():
            raise MatchfitError(f"{hfo_root} has no bin/rcssserver; give the directory of a built upstream HFO")
        if hfo_root and upstream_scripts.is_launcher(hfo_root / "bin" / "HFO"):
            raise MatchfitError(f"{hfo_root}/bin/HFO starts matchfit's server, not upstream's; restore upstream's file")
        self.task = task
        self.output = deque[str](maxlen=20)
        self._prompts: queue.Queue[JoinTarget | None] = queue.Queue()
        self._exit_stack = contextlib.ExitStack()
        has_log_directory = any(flag.startswith("--log-dir") for flag in flags)
        flags = [*task.to_server_flags(), *flags, "--headless", *([] if has_log_directory else ["--no-logging"])]
        if hfo_root:
            self._start_upstream(hfo_root, flags)
        else:
            self._start_process(
                [sys.executable, "-P", "-m", "matchfit", "hfo-server", "--host=127.0.0.1", "--port=0", *flags]
            )

    def _start_upstream(self, hfo_root: Path, flags: list[str]) -> None:
        """Upstream's server listens on every interface, and has no flag to change that."""
        unshare = _get_namespace_command()
        home = self._exit_stack.enter_context(tempfile.TemporaryDirectory())  # it writes its settings there
        port = _find_free_ports()
        command = [sys.executable, str(hfo_root.resolve() / "bin" / "HFO"), f"--port={port}", *flags]
        if not unshare:
            self._start_process(command, home)
            return
        with socket.socket(type=socket.SOCK_DGRAM) as host_socket:
            host_socket.bind(("127.0.0.1", port))
            self._start_process([*unshare, *_RELAY, str(host_socket.fileno()), *command], home, [host_socket.fileno()])

    def _start_process(self, command: list[str], home: str | None = None, descriptors: Sequence[int] = ()) -> None:
        self._process = subprocess.Popen(
            ["/bin/sh", "-c", _SUPERVISOR_SCRIPT, "sh", *command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            pass_fds=descriptors,
            env=os.environ | {"PYTHONUNBUFFERED": "1"} | ({"HOME": home} if home else {}),
            cwd=home,
            start_new_session=True,
            errors="replace",
        )
        self._reader = threading.Thread(target=self._read_output, daemon=True)
        self._reader.start()

    def iterate_targets(self) -> Iterator[JoinTarget]:
        """Yield each agent's target when the server prompts for that agent."""
        for _ in range(self.task.agents):
            try:
                target = self._prompts.get(timeout=_START_SECONDS)
            except queue.Empty:
                target = None
            if not target:
                raise MatchfitError(f"the HFO server did not start: {self.output[-1] if self.output else 'no output'}")
            yield target

    def get_summary(self, timeout: float = 10.0) -> list[str]:
        """Wait for the server to exit, and return the lines of its closing summary."""
        self._reader.join(timeout)
        lines = list(self.output)
        starts = [i for i, line in enumerate(lines) if line.startswith("TotalFrames")]
        return lines[starts[0] : starts[0] + 6] if starts else []

    def close(self) -> None:
        if self._process.returncode is None:
            os.killpg(self._process.pid, signal.SIGKILL)
            self._reader.join()
            self._process.communicate()
        self._exit_stack.close()

    def _read_output(self) -> None:
        assert self._process.stdout
        for line in self._process.stdout:
            self.output.append(line.rstrip())
            if COMPILING_MESSAGE in line:
                announce_compilation()
            if prompt := _PROMPT.match(line):
                self._prompts.put(JoinTarget("127.0.0.1", int(prompt[1]), prompt[2], prompt[3] == "True"))
        self._prompts.put(None)


def _get_namespace_command() -> list[str]:
    """Return the command prefix for a private network namespace, or [] if the server may run without one."""
    is_trusted = is_network_trusted()
    if is_trusted and relay.has_only_loopback():  # The relay would only cost time.
        return []
    for unshare in _UNSHARE if shutil.which("unshare") else ():
        if subprocess.run([*unshare, *_RELAY], capture_output=True).returncode == 0:
            return unshare
    if is_trusted or relay.has_only_loopback():
        return []
    raise MatchfitError(
        "upstream's server has no authentication and listens on every interface, and this system allows no network "
        "namespace to confine it in; run where there is only loopback (docker run --network none), or, if you trust "
        "everyone on this network, give --trusted-network or set MATCHFIT_TRUSTED_NETWORK=1"
    )


def _find_free_ports() -> int:
    """Return the first of three consecutive free ports, below the system's ephemeral range."""
    for first_port in random.SystemRandom().sample(range(10_000, 32_000, 3), 100):
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            for port in range(first_port, first_port + 3):
                stack.enter_context(socket.socket(type=socket.SOCK_DGRAM)).bind(("127.0.0.1", port))
            return first_port
    raise MatchfitError("found no three free UDP ports in a row; stop some servers")
