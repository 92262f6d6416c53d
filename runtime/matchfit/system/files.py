"""Atomic file writes, so that a crash or a full disk never leaves a partial file."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from matchfit.errors import MatchfitError


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, and rename it to `path` if the block exits without an exception."""
    temporary_path = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        yield temporary_path
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        temporary_path.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error
    finally:
        temporary_path.unlink(missing_ok=True)


def validate_replaceable(path: Path, description: str, is_previous_output: Callable[[bytes], bool]) -> None:
    """Raise MatchfitError unless `path` is missing, empty, or accepted by `is_previous_output`.

    `description` names the type of output in the message, such as "a replay".
    """
    if path.exists() and path.stat().st_size and not (path.is_file() and is_previous_output(path.read_bytes())):
        raise MatchfitError(
            f"{path} exists and is not {description} that matchfit wrote; remove it, or give another name"
        )


def write_atomically(path: Path, content: bytes | str) -> None:
    with replace_atomically(path) as temporary_path:
        temporary_path.write_bytes(content.encode() if isinstance(content, str) else content)
