"""Kernels run whatever state their cache is in."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

KERNELS = """
from matchfit.envs.kernels.jit import kernel

@kernel
def double(x):
    return 2 * x

@kernel
def quadruple(x):
    return double(double(x))
"""
# Root ignores file permissions, so it runs these processes without the capabilities for that.
UNPRIVILEGED = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] * (os.getuid() == 0)
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(bool(UNPRIVILEGED) and not shutil.which("setpriv"), reason="root needs setpriv"),
]


def run_python(directory, *arguments):
    env = os.environ | {"MATCHFIT_CACHE": str(directory / "cache"), "NUMBA_DEBUG_CACHE": "1"}
    command = [*UNPRIVILEGED, sys.executable, *map(str, arguments)]
    result = subprocess.run(command, cwd=directory, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def run_kernels(directory, *calls):
    """Assert that each call returns 8, and return numba's log of cache operations."""
    checks = "".join(f"; assert {call} == 8" for call in calls)
    return run_python(directory, "-c", f"from example.kernels.arithmetic import double, quadruple{checks}")


@pytest.fixture
def cache_directory(tmp_path):
    """A cache that holds only `double` for integers."""
    (tmp_path / "example/kernels").mkdir(parents=True)
    (tmp_path / "example/kernels/arithmetic.py").write_text(KERNELS)
    assert "data saved" in run_kernels(tmp_path, "double(4)")
    (directory,) = (tmp_path / "cache").iterdir()
    yield directory
    directory.chmod(0o755)


def test_a_read_only_cache_is_used_for_what_it_holds_and_the_rest_is_compiled(tmp_path, cache_directory):
    cache_directory.chmod(0o555)
    log = run_kernels(tmp_path, "double(4)", "quadruple(2.0)", "double(4.0)", "quadruple(2)")
    assert log.count("data loaded") == 1 and "saved" not in log


def test_an_unreadable_cache_is_bypassed(tmp_path, cache_directory):
    cache_directory.chmod(0)
    assert "loaded" not in run_kernels(tmp_path, "quadruple(2)", "double(4)")


@pytest.mark.parametrize(("pattern", "kept_bytes"), [("*.nbi", 0), ("*.nbc", 100)])
def test_a_truncated_file_is_bypassed_and_then_replaced(tmp_path, cache_directory, pattern, kept_bytes):
    os.truncate(next(cache_directory.glob(pattern)), kept_bytes)
    run_kernels(tmp_path, "double(4)", "quadruple(2)")
    assert "data saved" in run_kernels(tmp_path, "double(4)")


def test_training_runs_with_an_empty_read_only_cache(tmp_path):
    code = "from matchfit.envs.kernels.jit import get_cache_directory as f; f('envs').mkdir(0o555, parents=True)"
    run_python(tmp_path, "-c", code)
    train = "train", "hppo", "--env", "matchfit/Platform-v0", "--steps", 1, "--set", "eval_episodes=2", "--out", "run"
    assert "saved to" not in run_python(tmp_path, "-m", "matchfit", *train)
    assert (tmp_path / "run/best.onnx").exists()


JOBS = """
import os, time
from pathlib import Path
from example.kernels.arithmetic import double, quadruple

def compile_when_both_started(name, other):
    {"double": double, "quadruple": quadruple}[name](1.0)
    Path(name).open("a").write(f"{os.getpid()}\\n")
    deadline = time.monotonic() + 120
    while not Path(other).exists():
        assert time.monotonic() < deadline
        time.sleep(0.02)
"""
RUN_JOBS = """
from functools import partial
from example.jobs import compile_when_both_started as job
from matchfit.envs.kernels import jit, precompile

precompile.count_usable_cpus = lambda: 2
jobs = [partial(job, "double", "quadruple"), partial(job, "quadruple", "double")]
precompile.run_jobs(jobs, jit.get_cache_directory("kernels", "example"))
"""


def test_jobs_are_compiled_by_concurrent_processes(tmp_path, cache_directory, monkeypatch):
    (tmp_path / "example/jobs.py").write_text(JOBS)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    run_python(tmp_path, "-c", RUN_JOBS)
    assert len({(tmp_path / name).read_text().split()[0] for name in ("double", "quadruple")}) == 2
    assert "saved" not in run_kernels(tmp_path, "double(4.0)", "quadruple(2.0)")


def test_concurrent_processes_compile_a_kernel_once(tmp_path, cache_directory):
    with ThreadPoolExecutor() as executor:
        logs = list(executor.map(lambda _: run_kernels(tmp_path, "quadruple(2)"), range(3)))
    assert sorted(log.count("data saved") for log in logs) == [0, 0, 1]
