"""Steps a second with high-level features and actions: of a script over UDP, and of the simulator."""

import importlib
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
from benchmarks.measure import HFO_ROOT, compare_measurements, measure_call_rate, run_in_new_process

import matchfit.envs  # noqa: F401
from matchfit.hfo.client.binding import find_binding
from matchfit.hfo.game.task import Task
from matchfit.hfo.player.high_level_features import GOAL_DISTANCE, KICKABLE
from matchfit.hfo.server.launcher import Server

LINE_UP = {"offense_npcs": 1, "defense_npcs": 2}
SHOOTING_DISTANCE = -0.6  # 17 m
SECONDS = 3.0


def measure_script(interface: str, hfo_root: Path | None, flags: list[str]) -> float:
    """Measure an attacker that moves, dribbles and shoots, with the same code for either interface."""
    hfo = importlib.import_module(interface)
    with Server(Task(**LINE_UP), flags, hfo_root) as server:
        port = next(server.iterate_targets()).port
        env = hfo.HFOEnvironment()
        env.connectToServer(hfo.HIGH_LEVEL_FEATURE_SET, f"{hfo_root}/bin/teams/base/config/formations-dt", port)
        steps, start_time = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - start_time) < SECONDS:
            state = env.getState()
            ball_action = hfo.SHOOT if state[GOAL_DISTANCE] < SHOOTING_DISTANCE else hfo.DRIBBLE
            env.act(ball_action if state[KICKABLE] > 0 else hfo.MOVE)
            env.step()
            steps += 1
        return steps / elapsed


def make_simulator_benchmark(num_envs: int) -> Callable[[], float]:
    """Measure the same attacker in every row of the simulator."""
    env = gymnasium.make_vec("matchfit/HFO-v0", num_envs, features="high", actions="move,shoot,dribble", **LINE_UP)
    obs = env.reset(seed=0)[0]

    def step() -> None:
        ball_action = np.where(obs[:, GOAL_DISTANCE] < SHOOTING_DISTANCE, 1, 2)
        obs[:] = env.step(np.where(obs[:, KICKABLE] > 0, ball_action, 0))[0]

    return lambda: measure_call_rate(step, num_envs, SECONDS / 2)


def run() -> None:
    binding = find_binding() if HFO_ROOT else None
    for name, flags in (("with full state", ["--fullstate"]), ("without full state", [])):
        contenders = {
            "our server and interface": partial(run_in_new_process, measure_script, "matchfit.hfo.api", None, flags),
            "upstream's server and binding": partial(run_in_new_process, measure_script, binding, HFO_ROOT, flags)
            if binding
            else None,
        }
        compare_measurements(
            f"two against two, {name}",
            "steps/s",
            contenders | ({"simulator, 512 rows": make_simulator_benchmark(512)} if flags else {}),
        )
