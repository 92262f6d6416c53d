"""Detection of changes to a model's files, and of the end of a write."""

import contextlib
import fcntl
import logging
import signal
import sys
import time
from collections.abc import Iterable
from pathlib import Path

from matchfit.policy.model_file import list_weight_files

log = logging.getLogger(__name__)

_QUIET_SECONDS = 0.3
_QUIET_SECONDS_IF_PARTLY_CHANGED = 3.0  # The model's other files may be about to change.
_QUIET_SECONDS_IF_OPEN = 60.0  # Finite, since a network file system may report every file as open.

_Stamps = dict[Path, tuple[int, ...] | None]


class FileWatcher:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._read_file_stamps: _Stamps = {}
        self._latest_stamps: _Stamps = {}
        self._loaded_stamps: _Stamps = {}  # Those of the version in service.
        self._weight_files: list[Path] = []
        self._has_warned = False
        self._change_time = 0.0
        self._poll_files()

    def mark_read(self) -> None:
        """Record the files' state just before they are read."""
        self._read_file_stamps = self._latest_stamps

    def mark_loaded(self) -> None:
        """Record that the files that were last read are now being served."""
        self._loaded_stamps, self._has_warned = self._read_file_stamps, False

    def is_unchanged(self) -> bool:
        return bool(self._read_file_stamps) and _read_stamps(self._read_file_stamps) == self._read_file_stamps

    def is_write_complete(self) -> bool:
        """Return whether the files have stopped changing, and no weights remain from the served version."""
        self._poll_files()
        is_partly_changed = any(
            self._read_file_stamps.get(file, ()) == stamp for file, stamp in self._latest_stamps.items()
        )
        quiet_seconds = _QUIET_SECONDS_IF_PARTLY_CHANGED if is_partly_changed else _QUIET_SECONDS
        if any(map(_is_open_for_writing, self._latest_stamps)):
            quiet_seconds = _QUIET_SECONDS_IF_OPEN
        if time.monotonic() - self._change_time <= quiet_seconds:
            return False
        if (stale_files := self._find_stale_files()) and not self._has_warned:
            self._has_warned = True
            names = ", ".join(map(str, stale_files))
            log.warning("Waiting to reload %s until %s has changed too; touch it if it is current", self.path, names)
        return not stale_files

    def _find_stale_files(self) -> list[Path]:
        """Return the unchanged files that could mix two versions. ONNX records no link between a graph and weights."""
        if self._latest_stamps == self._loaded_stamps:
            return []
        # If a file's size has changed, the graph's offsets are out of date too.
        is_resized = any(
            (old := self._loaded_stamps.get(file)) and stamp and old[1] != stamp[1]
            for file, stamp in self._latest_stamps.items()
        )
        files = self._latest_stamps if is_resized else self._weight_files
        return [file for file in files if self._loaded_stamps.get(file, ()) == self._latest_stamps[file]]

    def _poll_files(self) -> None:
        if self._latest_stamps and _read_stamps(self._latest_stamps) == self._latest_stamps:
            return
        graph_stamps, self._weight_files = _read_stamps([self.path]), []
        with contextlib.suppress(OSError):
            self._weight_files = list_weight_files(self.path)
        self._latest_stamps, self._change_time = _read_stamps(self._weight_files) | graph_stamps, time.monotonic()


def _read_stamps(files: Iterable[Path]) -> _Stamps:
    stamps: _Stamps = dict.fromkeys(files)
    for file in stamps:
        with contextlib.suppress(OSError, ValueError):
            stat = file.stat()
            stamps[file] = stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
    return stamps


def _is_open_for_writing(file: Path) -> bool:
    """Return whether a writer has `file` open, in which case Linux denies a read lease.

    A copy in place may stall with the file at its full size. Only a file's owner may ask for a lease, so for other
    files this returns False.
    """
    if sys.platform != "linux":
        return False
    try:
        if file.is_file():
            with file.open("rb") as handle:
                fcntl.fcntl(handle, fcntl.F_SETSIG, signal.SIGURG)  # A new writer raises this harmless signal.
                fcntl.fcntl(handle, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except BlockingIOError:
        return True
    except OSError:
        pass
    return False
