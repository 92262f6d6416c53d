"""Tuning of glibc's memory allocator."""

import ctypes
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # The `mallopt` parameters of malloc.h.
_MAX_MMAP_THRESHOLD = 32 << 20  # glibc's upper limit for that parameter.


def retain_freed_memory(max_bytes: int) -> None:
    """Make glibc retain up to `max_bytes` of freed heap, so that the next batch causes no page faults."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_TRIM_THRESHOLD, max_bytes)
        ctypes.CDLL(None).mallopt(_MMAP_THRESHOLD, min(max_bytes // 2, _MAX_MMAP_THRESHOLD))
