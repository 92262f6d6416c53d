"""The number of usable CPUs."""

import os
import time

import pytest

from field_tasks import Countdown
from matchfit.envs.adapters import make_adapter
from matchfit.envs.vector.sync import SyncVectorEnv
from matchfit.system.cpus import count_usable_cpus


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, 2),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/pod/app", {"pod/cpu.max": "300000 100000", "pod/app/cpu.max": "max 100000"}, 3),
        (
            "4:cpu,cpuacct:/docker/1",
            {"cpu,cpuacct/cpu.cfs_quota_us": "50000", "cpu,cpuacct/cpu.cfs_period_us": "100000"},
            1,
        ),
        ("4:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
    ],
)
def test_a_cgroup_quota_limits_the_count(membership, files, expected, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    contents = {f"sys/fs/cgroup/{name}": text for name, text in files.items()} | {"proc/self/cgroup": membership}
    for name, text in contents.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert count_usable_cpus(tmp_path) == expected


class CpuBoundEnv(Countdown):
    def step(self, action):
        deadline = time.process_time() + 5e-4
        while time.process_time() < deadline:
            pass
        return super().step(action)


def test_a_slow_environment_gets_no_workers_on_one_cpu(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0})
    monkeypatch.setattr(os, "cpu_count", lambda: 4)
    with make_adapter(CpuBoundEnv).make_vector_env(4) as envs:
        assert isinstance(envs, SyncVectorEnv)
