"""The steady-state training throughput of the learners."""

from collections.abc import Callable
from typing import Any

from benchmarks.measure import compare_measurements, make_peer_measurement, measure_call_rate

from matchfit.envs.adapters import make_adapter
from matchfit_train.config.run_config import RunConfig
from matchfit_train.devices import configure_torch
from matchfit_train.trainer import Trainer

FOUR_ROOMS, EMPTY_GOAL = "matchfit/FourRooms-v1", "matchfit/HFO-EmptyGoal-v0"


def make_measurement(algorithm: str, env: str, preset: str = "default", **overrides: Any) -> Callable[[], float]:
    adapter = make_adapter(env)
    config = RunConfig.resolve(algorithm, adapter, preset, 0, overrides)
    settings = config.settings
    with configure_torch(settings["threads"]):
        trainer = Trainer(config, adapter, adapter.make_vector_env(settings["envs"]))

    def measure_rate() -> float:
        with configure_torch(settings["threads"]):
            return measure_call_rate(trainer.run_iteration, settings["envs"] * settings["rollout"], seconds=3)

    return measure_rate


def run() -> None:
    torch_ac_measurements = {
        f"torch-ac, {n} threads": make_peer_measurement("torch_ac", "torch_ac_frames.py", FOUR_ROOMS, n) for n in (1, 2)
    }
    arppo_measurement = make_measurement("arppo", FOUR_ROOMS, "paper", envs=16)  # torch-ac's number of environments.
    compare_measurements(
        "ARPPO, the paper's sizes and settings", "frames/s", {"matchfit": arppo_measurement, **torch_ac_measurements}
    )
    pddpg_measurement = make_measurement("pddpg", EMPTY_GOAL, "paper", learning_starts=0)
    compare_measurements("P-DDPG, the paper's sizes and settings", "updates/s", {"matchfit": pddpg_measurement})
    defaults = {"arppo": make_measurement("arppo", FOUR_ROOMS), "hppo": make_measurement("hppo", EMPTY_GOAL)}
    compare_measurements(
        "Default presets, one thread",
        "frames/s",
        defaults | {"pddpg": make_measurement("pddpg", EMPTY_GOAL, learning_starts=0)},
    )
