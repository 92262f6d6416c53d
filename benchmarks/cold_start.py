"""The first run of a command, with an empty kernel cache, beside a later run.

BASELINE_PYTHON names the interpreter of another installation of matchfit, to time in the same rounds.
"""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial

from benchmarks.measure import compare_measurements

COMMANDS = ("play hppo-2v2", "play hppo-keeper --episodes 1", "evaluate hppo-2v2")


def measure_milliseconds(python: str, command: str, cache_directory: str | None) -> float:
    """Return the wall time of `command`. Without `cache_directory`, its cache is empty."""
    with tempfile.TemporaryDirectory() as directory:
        env = os.environ | {"MATCHFIT_CACHE": cache_directory or directory}
        start_time = time.perf_counter()
        arguments = [python, "-m", "matchfit", *command.split()]
        subprocess.run(arguments, cwd=directory, env=env, capture_output=True, check=True)
        return 1000 * (time.perf_counter() - start_time)


def run() -> None:
    baseline = os.environ.get("BASELINE_PYTHON")
    for command in COMMANDS:
        with tempfile.TemporaryDirectory() as cache_directory:
            measure_warm = partial(measure_milliseconds, sys.executable, command, cache_directory)
            measure_warm()
            contenders = {
                "empty cache": partial(measure_milliseconds, sys.executable, command, None),
                "empty cache, baseline": partial(measure_milliseconds, baseline, command, None) if baseline else None,
                "filled cache": measure_warm,
            }
            compare_measurements(f"matchfit {command}", "milliseconds", contenders)
