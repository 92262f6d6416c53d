"""Inspection of a Gymnasium environment's chain of wrappers."""

from collections.abc import Iterator
from typing import Any

import gymnasium


def iterate_wrappers(env: Any) -> Iterator[Any]:
    """Yield the wrappers of `env`, from the outermost to the innermost."""
    while isinstance(env, gymnasium.Wrapper | gymnasium.vector.VectorWrapper):
        yield env
        env = env.env


class RewardRecorder(gymnasium.Wrapper):
    """Accumulates the rewards of the environment that it wraps, before outer wrappers transform them."""

    total: Any = 0.0

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self.total += result[1]
        return result

    def pop_total(self) -> Any:
        total, self.total = self.total, 0.0
        return total


def insert_reward_recorder(env: gymnasium.Env) -> RewardRecorder | None:
    """Record the task's own reward: the input of the innermost wrapper that logs episodes or normalizes rewards.

    Returns None if there is no such wrapper, in which case the environment's reward is the task's.
    """
    for wrapper in reversed(list(iterate_wrappers(env))):
        logs_episodes = any(base.__name__ in ("RecordEpisodeStatistics", "Monitor") for base in type(wrapper).__mro__)
        if logs_episodes or "return_rms" in vars(wrapper):
            wrapper.env = recorder = RewardRecorder(wrapper.env)
            return recorder
    return None
