"""Training on a GPU: the steady-state throughput, and the time from process start to a solved task."""

import subprocess
import sys
from functools import partial
from typing import Any

import torch
from benchmarks.measure import compare_measurements, measure_call_rate

from matchfit.envs.adapters import make_adapter
from matchfit_train.config.run_config import RunConfig
from matchfit_train.device_envs import make_device_env
from matchfit_train.devices import configure_torch
from matchfit_train.trainer import Trainer
from matchfit_train.wrappers.randomization import get_randomized_env_settings

HFO, FOUR_ROOMS = "matchfit/HFO-v0", "matchfit/FourRooms-v1"
TWO_AGAINST_TWO = {"offense_agents": 2, "defense_npcs": 2}
_WARMUP_ITERATIONS = 5  # The graphs are captured during these.
_SEED, _LIMIT_SECONDS = 10, 60


def measure_rate(algorithm: str, env: str, env_settings: dict[str, Any], **overrides: Any) -> float:
    adapter, device = make_adapter(env, env_settings), torch.device("cuda")
    config = RunConfig.resolve(algorithm, adapter, "default", 0, overrides, for_gpu=True)
    settings = config.settings
    adapter.training_settings = get_randomized_env_settings(settings)
    device_env = make_device_env(adapter, settings["envs"], device, settings.get("central_critic", False))
    with (
        configure_torch(1),
        Trainer(config, adapter, device_env or adapter.make_vector_env(settings["envs"]), device) as trainer,
    ):
        for _ in range(_WARMUP_ITERATIONS):
            trainer.run_iteration()
        return measure_call_rate(trainer.run_iteration, settings["envs"] * settings["rollout"], seconds=1.5)


def run() -> None:
    large = {"envs": 65_536, "batch": 131_072}
    tasks = {
        "hppo, empty goal": ("hppo", HFO, {}),
        "hppo, 2v2": ("hppo", HFO, TWO_AGAINST_TWO),
        "arppo, FourRooms": ("arppo", FOUR_ROOMS, {}),
    }
    for name, task in tasks.items():
        overrides = {"envs": 8192, "batch": 32_768} if task[0] == "arppo" else large
        rates = {"defaults": partial(measure_rate, *task), str(overrides): partial(measure_rate, *task, **overrides)}
        compare_measurements(name, "steps/s", rates, rounds=1)
    for (name, (algorithm, env, env_settings)), target in zip(tasks.items(), (0.99, 0.9, 0.95), strict=True):
        settings = ['device="cuda"', *(f"env.{key}={value}" for key, value in env_settings.items())]
        arguments = map(str, (env, target, _SEED, _LIMIT_SECONDS, algorithm, *settings))
        output = subprocess.check_output([sys.executable, "-m", "benchmarks.matchfit_solve", *arguments], text=True)
        print(f"{name}, until {target:.0%}: {output.strip()}", flush=True)
