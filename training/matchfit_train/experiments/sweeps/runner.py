"""Runs a sweep's jobs. A failed job does not stop the others, and running the sweep again resumes it."""

import logging
import multiprocessing
import os
import signal
import sys
import threading
import traceback
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from multiprocessing.connection import Connection, wait
from pathlib import Path

from matchfit.errors import MatchfitError, is_from_environment
from matchfit.system.cpus import count_usable_cpus
from matchfit_train.experiments.sweeps.plan import Job
from matchfit_train.run.directory import is_finished

log = logging.getLogger(__name__)

_SAVE_TIMEOUT_SECONDS = 30

Outcomes = Iterator[tuple[Job, str | None]]  # Each job as it ends, with its error message if it failed.


def run_job(job: Job, directory: Path, device: str) -> str | None:
    """Train one run in this process, and return its error message, or None if it succeeded."""
    from matchfit_train.api import train

    try:
        config = job.config
        settings = job.settings | {"threads": job.thread_count}
        options = {"seed": config.seed, "preset": config.preset, "settings": settings, **asdict(job.stop_criteria)}
        train(config.algorithm, config.env, directory, device=device, resume=True, **options)
    except Exception as error:
        if is_from_environment(error) or is_from_environment(error.__cause__):
            return traceback.format_exc()
        return str(error) if isinstance(error, MatchfitError) else f"{type(error).__name__}: {error}"
    return None


def run_sweep(
    jobs: Sequence[Job], output_directory: Path, workers: int | None, device: str, ray_address: str | None
) -> dict[str, str]:
    """Run the unfinished jobs, and return the error messages of the failed ones by job name."""
    failures, pending = {}, []
    for job in jobs:
        directory = output_directory / job.name
        try:
            if not is_finished(directory, job.get_config(directory), job.stop_criteria):
                pending.append(job)
        except MatchfitError as error:
            failures[job.name] = str(error)
            log.info("%s failed: %s", job.name, error)
    log.info("%d of %d runs are still to do", len(pending), len(jobs))
    if ray_address and pending:
        from matchfit_train.experiments.sweeps.cluster import run_on_ray

        outcomes = run_on_ray(pending, output_directory, device, ray_address)
    else:
        threads = max((job.thread_count for job in pending), default=1)
        outcomes = _run_locally(pending, output_directory, device, workers or max(1, count_usable_cpus() // threads))
    for count, (job, failure) in enumerate(outcomes, 1):
        log.info("[%d/%d] %s %s", count, len(pending), job.name, f"failed: {failure}" if failure else "is done")
        if failure:
            failures[job.name] = failure
    return failures


def _run_locally(jobs: list[Job], output_directory: Path, device: str, workers: int) -> Outcomes:
    """Run each job in a new process, so that a crash affects only that job."""
    context, pending = multiprocessing.get_context("spawn"), jobs[::-1]
    running: dict[Connection, tuple[Job, multiprocessing.process.BaseProcess]] = {}
    try:
        while pending or running:
            while pending and len(running) < workers:
                job, (parent_pipe, child_pipe) = pending.pop(), context.Pipe()
                worker = context.Process(
                    target=_run_worker, args=(job, output_directory / job.name, device, child_pipe)
                )
                worker.start()
                child_pipe.close()
                running[parent_pipe] = job, worker
            for pipe in wait(list(running)):
                assert isinstance(pipe, Connection)
                job, process = running.pop(pipe)
                try:
                    failure = pipe.recv()
                except EOFError:
                    failure = "its process was killed; run the sweep again to resume it"
                process.join()
                yield job, failure
    finally:
        for pipe in running:
            pipe.close()
        try:
            for _, process in running.values():
                process.join()
        finally:  # A second signal interrupts the joins.
            for _, process in running.values():
                process.kill()


def _run_worker(job: Job, directory: Path, device: str, pipe: Connection) -> None:
    def stop_with_parent() -> None:
        wait([pipe])
        os.kill(os.getpid(), signal.SIGTERM)  # The trainer saves a checkpoint on SIGTERM.
        signal.alarm(_SAVE_TIMEOUT_SECONDS)  # SIGALRM terminates a run whose environment hangs.

    os.setpgid(0, 0)  # Otherwise Ctrl-C would arrive twice: from the terminal and through the pipe.
    threading.Thread(target=stop_with_parent, daemon=True).start()
    try:
        pipe.send(run_job(job, directory, device))
    except (KeyboardInterrupt, BrokenPipeError):
        sys.exit(130)
