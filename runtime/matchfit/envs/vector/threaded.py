"""Shards of one batch, stepped in parallel threads. That is faster for a simulator whose kernels release the GIL."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate, pairwise
from typing import Any, TypeVar

import numpy as np

from matchfit.envs.vector.base import VectorEnv, VectorStep, concatenate_rows, concatenate_steps
from matchfit.policy.signature import Tensors, select_rows

Result = TypeVar("Result")


class ThreadedVectorEnv(VectorEnv):
    """For training only. Each `agent_count` adjacent rows share an episode, and therefore a seed."""

    def __init__(self, shards: Sequence[VectorEnv], agent_count: int) -> None:
        boundaries = [0, *accumulate(shard.num_envs for shard in shards)]
        self.num_envs = boundaries[-1]
        self._shards = shards
        self._slices = [slice(*pair) for pair in pairwise(boundaries)]
        self._agent_count = agent_count
        self._executor = ThreadPoolExecutor(len(shards))

    def reset(self, seed: int) -> Tensors:
        return concatenate_rows(
            self._map_shards(lambda shard, rows: shard.reset(seed + rows.start // self._agent_count))
        )

    def reset_where(self, mask: np.ndarray) -> Tensors:
        return concatenate_rows(self._map_shards(lambda shard, rows: shard.reset_where(mask[rows])))

    def step(self, outputs: Tensors, env_indices: np.ndarray | None = None) -> VectorStep:
        assert env_indices is None
        return concatenate_steps(self._map_shards(lambda shard, rows: shard.step(select_rows(outputs, rows))))

    def apply_to_env(self, env_index: int, function: Callable[[Any], Any]) -> Any:
        shard, rows = next(pair for pair in zip(self._shards, self._slices, strict=True) if env_index < pair[1].stop)
        return shard.apply_to_env(env_index - rows.start, function)

    def get_global_state(self) -> np.ndarray:
        return np.concatenate([shard.get_global_state() for shard in self._shards])

    def state_dict(self) -> dict[str, np.ndarray]:
        states = (shard.state_dict() for shard in self._shards)
        return {f"{name} {index}": array for index, state in enumerate(states) for name, array in state.items()}

    def load_state_dict(self, state: dict[str, np.ndarray]) -> None:
        for index, shard in enumerate(self._shards):
            shard.load_state_dict({name: state[f"{name} {index}"] for name in shard.state_dict()})

    def close(self) -> None:
        self._executor.shutdown()
        for shard in self._shards:
            shard.close()

    def _map_shards(self, function: Callable[[VectorEnv, slice], Result]) -> list[Result]:
        return list(self._executor.map(function, self._shards, self._slices))
