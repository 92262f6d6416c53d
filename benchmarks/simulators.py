"""HFO steps per second, with random actions, including observations and resets."""

from collections.abc import Callable
from functools import partial
from itertools import cycle
from typing import Any

import gymnasium
from benchmarks.measure import HFO_ROOT, compare_measurements, measure_call_rate, run_in_new_process

import matchfit.envs  # noqa: F401
from matchfit.hfo.client.binding import BindingPlayer, find_binding
from matchfit.hfo.game.task import Task
from matchfit.hfo.server.launcher import Server


def make_measurement(env: Any) -> Callable[[], float]:
    env.reset(seed=0)
    actions, is_single = cycle([env.action_space.sample() for _ in range(101)]), isinstance(env, gymnasium.Env)

    def step() -> None:
        _, _, terminated, truncated, _ = env.step(next(actions))
        if is_single and (terminated or truncated):
            env.reset()

    return lambda: measure_call_rate(step, 1 if is_single else env.num_envs)


def measure_upstream(goalie_count: int) -> float:
    task, turns = Task(defense_npcs=goalie_count), cycle(range(-90, 90, 7))
    with (
        Server(task, ["--fullstate"], HFO_ROOT) as server,
        BindingPlayer(next(server.iterate_targets()), HFO_ROOT) as player,
    ):
        env = player.env
        return measure_call_rate(lambda: (env.act(0, 50, next(turns)), env.step(), env.getState()))


def run() -> None:
    for goalie_count, name in enumerate(("matchfit/HFO-EmptyGoal-v0", "matchfit/HFO-Keeper-v0")):
        vector_measurements = {
            f"{num_envs} envs": make_measurement(gymnasium.make_vec(name, num_envs, autoreset_mode="SameStep"))
            for num_envs in (512, 5120)
        }
        upstream_measurement = (
            partial(run_in_new_process, measure_upstream, goalie_count) if HFO_ROOT and find_binding() else None
        )
        compare_measurements(
            name,
            "steps/s",
            {
                "one environment": make_measurement(gymnasium.make(name)),
                **vector_measurements,
                "upstream": upstream_measurement,
            },
        )
