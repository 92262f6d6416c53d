"""Runs jobs on a Ray cluster. Run directories are copied to and from the workers, so no shared disk is needed."""

import logging
import os
import tempfile
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

import ray

from matchfit.errors import MatchfitError
from matchfit.policy import runs
from matchfit.system.files import write_atomically
from matchfit_train.experiments.sweeps.plan import Job
from matchfit_train.experiments.sweeps.runner import Outcomes, run_job

Files = dict[str, bytes]
_MAX_RETRIES = 5  # For a run whose worker or node died.
_POLL_SECONDS = 1.0


def run_on_ray(jobs: list[Job], output_directory: Path, device: str, address: str) -> Outcomes:
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        raise MatchfitError(f"cannot join a Ray cluster at {address}; check --ray-address and its token") from error
    try:
        uses_gpu = device.startswith("cuda") or (device == "auto" and ray.cluster_resources().get("GPU", 0) > 0)
        task = ray.remote(max_calls=1, max_retries=0, num_gpus=int(uses_gpu))(_train_on_node)
        attempt_counts: Counter[str] = Counter()
        pending: dict[Any, Job] = {}

        def submit_job(job: Job) -> None:
            attempt_counts[job.name] += 1
            options = task.options(num_cpus=job.thread_count)
            pending[options.remote(job, _read_files(output_directory / job.name), device)] = job

        for job in jobs:
            submit_job(job)
        while pending:
            updates: Any = ray.wait(list(pending))[0][0]
            job = pending.pop(updates)
            try:
                is_done, failure, files = ray.get(next(updates))
            except ray.exceptions.RayError as error:
                if attempt_counts[job.name] <= _MAX_RETRIES:
                    submit_job(job)
                    continue
                is_done, failure, files = True, f"its Ray task failed: {str(error).strip().splitlines()[-1]}", {}
            _write_files(output_directory / job.name, files)
            if is_done:
                yield job, failure
            else:
                pending[updates] = job
    finally:
        ray.shutdown()


def _train_on_node(job: Job, files: Files, device: str) -> Iterator[tuple[bool, str | None, Files]]:
    """Yield (is_done, failure, files) after each checkpoint and at the end, so that the caller's copy stays recent."""
    with tempfile.TemporaryDirectory() as temporary_directory, ThreadPoolExecutor(1) as executor:
        _write_files(directory := Path(temporary_directory, job.name), files)
        checkpoint = runs.get_checkpoint_path(directory, "last")
        training = executor.submit(run_job, job, directory, device)
        sent_time = 0
        while wait([training], _POLL_SECONDS).not_done:
            if checkpoint.exists() and (saved_time := checkpoint.stat().st_mtime_ns) != sent_time:
                sent_time = saved_time
                yield False, None, _read_files(directory)
        yield True, training.result(), _read_files(directory)


def _read_files(directory: Path) -> Files:
    """Read a run's files, the last checkpoint first, so that no other file is older than that checkpoint."""
    paths = sorted(directory.glob("[!.]*"), key=lambda path: path != runs.get_checkpoint_path(directory, "last"))
    return {path.name: path.read_bytes() for path in paths if path.is_file()}


def _write_files(directory: Path, files: Files) -> None:
    """Write run.json first and the last checkpoint last, so that a crash never overstates the run's progress."""
    checkpoint_name = runs.get_checkpoint_path(directory, "last").name
    for name in sorted(files, key=lambda name: (name != runs.RECORD_FILENAME, name == checkpoint_name)):
        directory.mkdir(parents=True, exist_ok=True)
        write_atomically(directory / Path(name).name, files[name])
