"""The interface of a vector environment on the host."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from operator import attrgetter, methodcaller
from typing import Any, NamedTuple

import numpy as np

from matchfit.policy.base import Closeable
from matchfit.policy.signature import Tensors, concatenate_tensors

INFO_WINDOW_SIZE = 100  # Episodes.


class VectorStep(NamedTuple):
    """The result of one step, with one row per environment."""

    obs: Tensors  # Where an episode has ended, this is the first observation of the next.
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray  # False where `terminated`.
    success: np.ndarray  # Where an episode has ended: 1, 0, or NaN if the task does not report success.
    final_obs: Tensors  # The last observations of the truncated rows only. It is empty if there are none.
    is_autoreset_step: np.ndarray  # The environment only reset. The step counts as terminated.
    task_reward: np.ndarray  # The reward before normalization by the environment's wrappers.

    @property
    def done(self) -> np.ndarray:
        return self.terminated | self.truncated


def select_numbers(info: Mapping[Any, Any]) -> dict[str, float]:
    """Return the entries of `info` that are scalar numbers or booleans."""
    return {
        str(key): float(value)
        for key, value in info.items()
        if isinstance(value, int | float | np.integer | np.floating | np.bool_)
    }


def concatenate_rows(parts: Sequence[Tensors]) -> Tensors:
    """Concatenate batches, of which any may be an empty dictionary."""
    return concatenate_tensors([part for part in parts if part] or [{}])


def concatenate_steps(steps: Sequence[VectorStep]) -> VectorStep:
    return VectorStep._make(
        concatenate_rows(parts) if isinstance(parts[0], dict) else np.concatenate(parts)
        for parts in zip(*steps, strict=True)
    )


class VectorEnv(Closeable, ABC):
    num_envs: int

    @abstractmethod
    def reset(self, seed: int) -> Tensors:
        """Start an episode in every environment. Environment i gets the seed `seed + i`."""

    @abstractmethod
    def step(self, outputs: Tensors, env_indices: np.ndarray | None = None) -> VectorStep:
        """Step by an agent's `outputs`. With `env_indices`, step only those, and one that ends need not reset."""

    def reset_where(self, mask: np.ndarray) -> Tensors:
        """Start new episodes where `mask` is true, and return only their observations. Only grids need this."""
        raise NotImplementedError

    @abstractmethod
    def apply_to_env(self, env_index: int, function: Callable[[Any], Any]) -> Any:
        """Return `function` of the Gymnasium environment or vector environment that contains `env_index`."""

    def get_global_state(self) -> np.ndarray:
        """Return [num_envs, size]: what a centralized critic knows beyond the observation, if the task has that."""
        return self.apply_to_env(0, methodcaller("get_global_state"))

    def get_win_rates(self) -> np.ndarray:
        """Return the recent win rate of each policy in the opponent pool, if the task has one."""
        return self.apply_to_env(0, attrgetter("win_rates"))

    def get_recent_infos(self) -> list[dict[str, float]]:
        """Return the numbers in the last `info` of recent training episodes."""
        return []

    def state_dict(self) -> dict[str, np.ndarray]:
        """Return the simulator's state, or an empty dictionary if it cannot be saved."""
        return {}

    def load_state_dict(self, state: dict[str, np.ndarray]) -> None:
        """Restore a state that has the keys and shapes of `state_dict()`."""
