"""Creating log files without overwriting another run's, and the format of a player's state and action record."""

import contextlib
import fcntl
import itertools
import logging
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np

from matchfit.hfo.game import world as w
from matchfit.hfo.player.actions import Command

log = logging.getLogger(__name__)

TIMESTAMP_FORMAT = "%Y%m%d%H%M%S"


def _generate_numbered_paths(path: Path) -> Iterator[Path]:
    yield path
    for number in itertools.count(2):
        yield path.with_stem(f"{path.stem}-{number}")


def create_unique_file(path: Path) -> tuple[Path, BinaryIO]:
    """Create `path`, or if it exists, the first free one of STEM-2, STEM-3 and so on."""
    for candidate in _generate_numbered_paths(path):
        with contextlib.suppress(FileExistsError):
            return candidate, candidate.open("xb")
    raise AssertionError


def open_rotated_file(path: Path, header: bytes = b"") -> tuple[Path, BinaryIO]:
    """Open an empty, locked file at `path`, after renaming a previous run's file to TIMESTAMP-NAME.

    If `path` is locked by a running process or does not start with `header`, a numbered path is used instead.
    """
    for candidate in _generate_numbered_paths(path):
        if file := _try_rotate_file(candidate, header):
            if candidate != path:
                log.warning("%s is in use or is not matchfit's, so this run writes %s", path, candidate)
            return candidate, file
    raise AssertionError


def _try_rotate_file(path: Path, header: bytes) -> BinaryIO | None:
    while not path.is_symlink() and (path.is_file() or not path.exists()):
        with contextlib.ExitStack() as stack:
            file = stack.enter_context(path.open("a+b"))
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                status = os.fstat(file.fileno())
                if not os.path.samestat(status, path.stat()):
                    return None  # another process rotated the file between open and flock
            except (BlockingIOError, FileNotFoundError):
                return None
            if not status.st_size:
                stack.pop_all()
                return file
            if os.pread(file.fileno(), len(header), 0) != header:
                return None
            timestamp = time.strftime(TIMESTAMP_FORMAT, time.localtime(status.st_mtime))
            archive_path, placeholder = create_unique_file(path.with_name(f"{timestamp}-{path.name}"))
            placeholder.close()
            path.replace(archive_path)
    return None


def format_state_record(cycle: int, status: int, features: np.ndarray) -> bytes:
    values = "".join(f"{value:g} " for value in features)
    return f"{cycle} 4 M GameStatus {status}\n{cycle} 4 M StateFeatures {values}\n".encode()


def format_action_record(cycle: int, command: Command) -> bytes:
    command_type, power, degrees = command
    if command_type == w.IDLE:
        return b""
    arguments = f"{power:.2f},{degrees:.2f}" if command_type in (w.DASH, w.KICK) else f"{degrees:.2f}"
    return f"{cycle} 8 M player_agent.cpp: {w.ACTION_NAMES[command_type].title()}({arguments})\n".encode()
