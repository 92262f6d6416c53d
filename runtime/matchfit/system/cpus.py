"""The number of CPUs that this process may use."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def count_usable_cpus(root: Path = Path("/")) -> int:
    """Return the smaller of the affinity mask's size and the cgroup CPU quota, rounded up."""
    available = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, math.ceil(min([available, *_read_quotas(root)])))


def _read_quotas(root: Path) -> Iterator[float]:
    """Yield the quota, in CPUs, of this process's cgroup and of each ancestor, for cgroup v1 and v2."""
    membership = root / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controllers, group = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        file_names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        for ancestor in (relative := Path(group.lstrip("/")), *relative.parents):
            directory = root / "sys/fs/cgroup" / controllers / ancestor
            with suppress(OSError, ValueError):  # the group is not mounted, or its quota is "max"
                quota, period = map(int, " ".join((directory / name).read_text() for name in file_names).split())
                if quota > 0:
                    yield quota / period
