"""Helpers that time code, print results, and find the peer libraries."""

import multiprocessing
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

PEERS = Path(__file__).parent / "peers"
HFO_ROOT = Path(root) if (root := os.environ.get("HFO_ROOT")) else None
ROUNDS = 3
# A child's peak RSS starts at its parent's RSS, so the parent must be a small process.
_PEAK_MEMORY_SCRIPT = """
import os, sys
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
print(usage.ru_maxrss)
sys.exit(status > 0)
"""


def measure_call_rate(function: Callable[[], object], units_per_call: int = 1, seconds: float = 0.7) -> float:
    """Return units per second, after one warm-up call."""
    function()
    call_count, start_time = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start_time) < seconds:
        function()
        call_count += 1
    return call_count * units_per_call / elapsed


def compare_measurements(
    title: str, unit: str, contenders: dict[str, Callable[[], float] | None], rounds: int = ROUNDS
) -> None:
    """Run the measurements in interleaved rounds, and print each median and range. None marks a missing peer."""
    samples: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, measure in contenders.items():
            samples[name] += [measure()] if measure else []
    print(f"{title}, {unit}")
    for name, values in samples.items():
        text = (
            f"{statistics.median(values):12,.0f}  ({min(values):,.0f} to {max(values):,.0f})"
            if values
            else "not installed"
        )
        print(f"  {name:58}{text}", flush=True)


def print_command_cost(title: str, python: list[str], command: list[str], rounds: int = ROUNDS, **options: Any) -> None:
    """Print the seconds and peak memory of a command's median round. `python` starts an interpreter to run it from."""

    def measure_cost() -> tuple[float, float]:
        start_time = time.perf_counter()
        output = subprocess.check_output(
            [*python, "-Sc", _PEAK_MEMORY_SCRIPT, *command], stderr=subprocess.DEVNULL, **options
        )
        return time.perf_counter() - start_time, int(output.split()[-1]) / 1e3

    seconds, megabytes = sorted(measure_cost() for _ in range(rounds))[rounds // 2]
    print(f"  {title:76}{seconds:7.2f} s{megabytes:7.0f} MB", flush=True)


def run_in_new_process(measure: Callable[..., float], *arguments: object) -> float:
    """Run `measure` in a new process, because upstream's binding connects only once per process."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), os.dup2, (2, 1)) as pool:
        return pool.submit(measure, *arguments).result()


def find_peer_python(module: str) -> str | None:
    """Return the interpreter that can import `module`: that of a variable such as ENVPOOL_PYTHON, or this one."""
    python = os.environ.get(f"{module.upper()}_PYTHON", sys.executable)
    return None if subprocess.run([python, "-c", f"import {module}"], capture_output=True).returncode else python


def make_peer_measurement(module: str, script: str, *arguments: object) -> Callable[[], float] | None:
    """Return a function that runs a script of peers/ and parses its last number, or None if `module` is missing."""
    if not (python := find_peer_python(module)):
        return None
    command = [python, str(PEERS / script), *map(str, arguments)]
    return lambda: float(subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()[-1])
