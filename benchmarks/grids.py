"""MiniGrid and BabyAI steps per CPU second, with random actions, including observations and resets."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from benchmarks.measure import compare_measurements, make_peer_measurement

from matchfit.grid.vector import GridVectorEnv

NUM_ENVS = 256
# Each step count lets every environment finish an episode, so that the cost of resets is included.
MAPS = {
    "MiniGrid-FourRooms-v0": 300,
    "MiniGrid-ObstructedMaze-2Dlh-v0": 576,
    "MiniGrid-KeyCorridorS3R3-v0": 540,
    "MiniGrid-MultiRoom-N6-v0": 240,
    "MiniGrid-LavaCrossingS11N5-v0": 484,
    "MiniGrid-Dynamic-Obstacles-8x8-v0": 128,
    "BabyAI-GoToLocal-v0": 192,
}


def measure_step_rate(env: Any, num_envs: int, step_count: int, step: Callable[[np.ndarray], object]) -> float:
    action_count = getattr(env, "single_action_space", env.action_space).n
    actions = np.random.default_rng(0).integers(action_count, size=(step_count, num_envs))
    env.reset(seed=0)
    step(actions[0])
    start_time = time.process_time()
    for step_actions in actions:
        step(step_actions)
    return actions.size / (time.process_time() - start_time)


def measure_engine(env_id: str, step_count: int) -> float:
    env = GridVectorEnv(gymnasium.make(env_id), NUM_ENVS, "SameStep")
    return measure_step_rate(env, NUM_ENVS, step_count, env.step)


def measure_reference(env_id: str, step_count: int) -> float:
    env = gymnasium.wrappers.Autoreset(gymnasium.make(env_id))
    return measure_step_rate(env, 1, 8 * step_count, lambda actions: env.step(actions[0]))


def run() -> None:
    for env_id, step_count in MAPS.items():
        contenders = {
            f"the engine, {NUM_ENVS} envs": partial(measure_engine, env_id, step_count),
            f"EnvPool, {NUM_ENVS} envs": make_peer_measurement(
                "envpool", "envpool_steps.py", env_id, NUM_ENVS, step_count
            ),
            "reference MiniGrid": partial(measure_reference, env_id, step_count),
        }
        compare_measurements(env_id, "steps per CPU second", contenders)
