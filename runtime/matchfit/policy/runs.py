"""Reads a run directory without torch. docs/architecture.md describes the formats."""

import json
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from matchfit.errors import MatchfitError

FORMAT = 3  # Of run directories and checkpoints. `matchfit_train.run.migration` converts earlier formats.
RECORD_FILENAME, AGENT_FILENAME, METRICS_FILENAME = "run.json", "best.onnx", "metrics.csv"


def get_checkpoint_path(directory: Path, checkpoint: str) -> Path:
    return directory / f"{checkpoint}.safetensors"


def validate_outside_runs(path: Path) -> None:
    """Raise MatchfitError if `path` is a file of a run directory, which only that run may write."""
    run_filenames = {
        RECORD_FILENAME,
        AGENT_FILENAME,
        METRICS_FILENAME,
        *(get_checkpoint_path(path, checkpoint).name for checkpoint in ("best", "last")),
    }
    for candidate in (path, path.resolve()):
        if candidate.name.lower() in run_filenames and (candidate.parent / RECORD_FILENAME).exists():
            raise MatchfitError(f"{path} is a file of the run in {candidate.parent}; give another name")


def _parse_record(text: str | bytes, path: Path) -> dict[str, Any]:
    record = json.loads(text)
    if record["format"] not in range(1, FORMAT + 1):
        raise MatchfitError(f"{path} has format {record['format']} and this matchfit reads {FORMAT}; upgrade matchfit")
    return record


def read_run(directory: Path) -> dict[str, Any]:
    try:
        return _parse_record((directory / RECORD_FILENAME).read_bytes(), directory / RECORD_FILENAME)
    except (FileNotFoundError, NotADirectoryError):
        raise MatchfitError(
            f"{directory} is not a run directory, as it has no {RECORD_FILENAME}; give the --out of a training run"
        ) from None
    except (ValueError, KeyError, TypeError) as error:
        raise MatchfitError(f"{directory / RECORD_FILENAME} is damaged ({error}); restore it from a copy") from error


def read_checkpoint_header(path: Path) -> dict[str, Any]:
    """Return a checkpoint's JSON header without reading its tensors."""
    if not path.is_file():
        raise MatchfitError(f"{path} does not exist; let the run train until it has saved a checkpoint")
    try:
        with safe_open(path, "np") as file:
            return _parse_record(file.metadata()["matchfit"], path)
    except (SafetensorError, ValueError, KeyError, TypeError) as error:
        raise MatchfitError(
            f"{path} is damaged or not a matchfit checkpoint ({error}); restore it from a copy"
        ) from error
