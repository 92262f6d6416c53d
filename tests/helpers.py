"""Helpers that run the `matchfit` command and its servers as subprocesses on the loopback interface."""

import json
import os
import re
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.request import urlopen

import numpy as np

ROOT = Path(__file__).parent.parent
COMMAND = [sys.executable, "-m", "matchfit"]


def run_cli_unchecked(*arguments, env=None, **options):
    command = [*COMMAND, *map(str, arguments)]
    if not env and options.keys() <= {"cwd"} and "hfo-agent" not in command:  # That command needs exit handlers.
        from fork_server import run_forked  # The benchmarks import this file without it.

        return run_forked(command, **options)
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | (env or {}), **options)


def run_cli(*arguments, **options):
    result = run_cli_unchecked(*arguments, **options)
    assert result.returncode == 0, result.stderr
    return result


def run_cli_json(*arguments, **options):
    return json.loads(run_cli(*arguments, "--json", **options).stdout)


def get_cli_error(*arguments, **options):
    """Run a command that must fail with a one-line message, and return that line."""
    result = run_cli_unchecked(*arguments, **options)
    assert result.returncode != 0
    (line,) = (line for line in result.stderr.splitlines() if not line.startswith("Compiling "))
    return line


def wait_until(condition, timeout_seconds=60):
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"the condition was still false after {timeout_seconds} s"
        time.sleep(0.02)
    return result


def find_free_port(socket_type=socket.SOCK_STREAM):
    with socket.socket(type=socket_type) as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def make_random_views(rng, *batch_shape):
    """Return random MiniGrid observations of shape [*batch_shape, 7, 7, 3]."""
    return rng.integers((11, 6, 3), size=(*batch_shape, 7, 7, 3), dtype=np.uint8)


class BackgroundCommand(subprocess.Popen):
    """A `matchfit` subprocess whose stdout and stderr accumulate in `text`."""

    def __init__(self, *arguments, env=None, **options):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        super().__init__([*COMMAND, *map(str, arguments)], env=os.environ | (env or {}), **pipes, **options)
        self.text, self._reader = "", threading.Thread(target=self._read_output)
        self._reader.start()

    def _read_output(self):
        for line in self.stdout:
            self.text += line

    def wait_for_output(self, pattern):
        wait_until(lambda: re.search(pattern, self.text) or not self._reader.is_alive(), 120)
        match = re.search(pattern, self.text)
        assert match, self.text
        return match

    def wait_for_exit(self, timeout_seconds=120):
        self.wait(timeout_seconds)
        self._reader.join()
        return self.returncode

    def __exit__(self, *exception):
        self.kill()
        self.wait_for_exit()
        super().__exit__(*exception)


@contextmanager
def start_policy_server(*arguments, port=0, **options):
    with BackgroundCommand("serve", "--port", port, *arguments, **options) as server:
        server.url, server.address = server.wait_for_output(r"Serving at (\w+://(\S+))").groups()
        server.port = int(server.address.rpartition(":")[2])
        server.rest = "--http-port" in arguments and server.wait_for_output(r"REST at \w+://([^/]+)")[1]
        yield server


def read_metric(server, name):
    text = urlopen(server.wait_for_output(r"http://\S+/metrics")[0]).read().decode()
    return float(re.search(rf"^{re.escape(name)} (\S+)", text, re.M)[1])


@contextmanager
def start_hfo_server(flags, port=0):
    with BackgroundCommand("hfo-server", "--port", port, "--no-logging", *flags.split()) as server:
        server.port = int(server.wait_for_output(r"server_port=(\d+)")[1])
        yield server
