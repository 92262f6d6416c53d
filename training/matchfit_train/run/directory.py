"""A run directory's lock and its run.json."""

import json
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from matchfit.errors import MatchfitError
from matchfit.policy import runs
from matchfit.system.files import write_atomically
from matchfit_train.config.run_config import RunConfig
from matchfit_train.run.metrics import read_metrics
from matchfit_train.run.migration import read_config, read_header
from matchfit_train.run.stopping import StopCriteria

_RECORDED_PACKAGES = ("matchfit", "torch", "numpy", "numba", "gymnasium", "minigrid", "onnx")


@contextmanager
def lock_directory(directory: Path, config: RunConfig, resume: bool) -> Iterator[None]:
    """Lock a new or empty directory or, with `resume`, one that holds a run with the same `config`."""
    _validate_available(directory, config, resume)
    directory.mkdir(parents=True, exist_ok=True)
    lock = FileLock(directory / ".lock", blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise MatchfitError(f"another process is training in {directory}; wait for it, or give another --out") from None
    try:
        _validate_available(directory, config, resume)  # Another run may have started before the lock was taken.
        for temporary_file in [*directory.glob(".*.partial"), *directory.glob(".tmp??????")]:
            temporary_file.unlink()
        _validate_resumable(directory)
        yield
    finally:
        lock.release()


def write_record(directory: Path, config: RunConfig, entries: dict[str, Any], server_types: list[str]) -> None:
    """Write run.json. It keeps the package versions that the run started with, and every server type it has used."""
    versions = {"python": platform.python_version()} | {name: metadata.version(name) for name in _RECORDED_PACKAGES}
    stored = runs.read_run(directory) if (directory / runs.RECORD_FILENAME).exists() else {}
    record = {"format": runs.FORMAT, **config.to_dict(), **entries}
    record["servers"] = sorted({*stored.get("servers", ()), *server_types})
    record["versions"] = stored.get("versions", versions)
    if record != stored:
        write_atomically(directory / runs.RECORD_FILENAME, json.dumps(record, indent=2) + "\n")


def is_finished(directory: Path, config: RunConfig, stop_criteria: StopCriteria) -> bool:
    """Return whether the directory holds this run, trained and evaluated until `stop_criteria` were met."""
    _validate_available(directory, config, resume=True)
    if not (directory / runs.AGENT_FILENAME).exists():
        return False
    if (last_checkpoint := runs.get_checkpoint_path(directory, "last")).exists():
        header = read_header(last_checkpoint)
        evaluations = [(header["steps"], header["seconds"])] if header["evaluated"] else []
    else:
        evaluations = [(row["step"], row["seconds"]) for row in read_metrics(directory) if "eval/episodes" in row]
    return any(stop_criteria.get_fraction(config.settings, steps, seconds) >= 1 for steps, seconds in evaluations)


def _validate_resumable(directory: Path) -> None:
    """Without its last checkpoint the run would start from scratch, and replace its best agent and its metrics."""
    best_files = [directory / runs.AGENT_FILENAME, runs.get_checkpoint_path(directory, "best")]
    last_checkpoint = runs.get_checkpoint_path(directory, "last")
    if not last_checkpoint.exists() and (any(path.exists() for path in best_files) or read_metrics(directory)):
        raise MatchfitError(
            f"{directory} cannot resume without its {last_checkpoint.name}; restore that file, "
            f"or start from its best agent with --init-from {directory} and another --out"
        )


def _validate_available(directory: Path, config: RunConfig, resume: bool) -> None:
    if (directory / runs.RECORD_FILENAME).exists():
        if not resume:
            raise MatchfitError(f"{directory} already holds a run; add --resume to continue it, or give another --out")
        if differences := read_config(directory).list_differences(config):
            raise MatchfitError(
                f"the run in {directory} has {differences[0]}; resume it unchanged, or give another --out"
            )
    elif directory.exists() and any(not entry.name.startswith(".") for entry in directory.iterdir()):
        raise MatchfitError(f"{directory} is not empty and holds no run; give a new or empty directory as --out")
