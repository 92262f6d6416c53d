"""Batches of initial states for a MiniGrid map, which the host generates ahead of time for a GPU."""

import weakref
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np

from matchfit.envs.vector.asynchronous import AsyncVectorEnv
from matchfit.envs.vector.base import VectorEnv
from matchfit.envs.vector.native import NativeVectorEnv
from matchfit.errors import MatchfitError
from matchfit.grid import state as s
from matchfit.grid.vector import GridVectorEnv, plan_of
from matchfit.policy.signature import Tensors

_PROBE_EPISODES = 32


class _StateVectorEnv(NativeVectorEnv):
    """An engine whose observation is its `state_dict`."""

    def __init__(self, like: Any, num_envs: int) -> None:
        super().__init__(GridVectorEnv(like, num_envs, "SameStep"), ())

    def _convert_batch(self, batch: Any) -> Tensors:
        return {name: array.copy() for name, array in self.env.state_dict().items()}


class LayoutGenerator:
    """Generates batches of initial states. A batch depends only on its seed, and not on the number of workers.

    Args:
        like: The environment to replicate. `can_generate_ahead(like)` must be true.
        batch_size: The number of states in a batch.
        worker_count: The number of worker processes. With 0, this process generates each batch when it is needed.
    """

    def __init__(self, like: Any, batch_size: int, worker_count: int = 0) -> None:
        make_shard = partial(_StateVectorEnv, like.unwrapped)
        self._env: VectorEnv = (
            AsyncVectorEnv(make_shard, batch_size, worker_count, 1) if worker_count else make_shard(batch_size)
        )
        self._executor = ThreadPoolExecutor(1) if worker_count else None
        self._prefetched: tuple[int, Future[Tensors]] | None = None  # (seed, batch)
        weakref.finalize(self, self._env.close)

    def generate_batch(self, seed: int, next_seed: int | None = None) -> Tensors:
        """Return the `state_dict` of a `GridVectorEnv` after `reset(seed=seed)`. Workers then start on `next_seed`."""
        prefetched_seed, future = self._prefetched or (None, None)
        self._prefetched = None
        prefetched_batch = future.result() if future else {}
        batch = prefetched_batch if seed == prefetched_seed else self._reset_envs(seed)
        if self._executor and next_seed is not None:
            self._prefetched = next_seed, self._executor.submit(self._reset_envs, next_seed)
        return batch

    def _reset_envs(self, seed: int) -> Tensors:
        """A pending call holds a reference to `self`, so the workers are never closed during it."""
        return _replace_unsupported(self._env.reset(seed))


def can_generate_ahead(like: Any) -> bool:
    """Return whether the engine steps the episodes of `like`, and no layout depends on the previous episode."""
    if plan_of(like) is None:
        return False
    state = _StateVectorEnv(like, _PROBE_EPISODES).reset(seed=0)
    return bool(state) and bool(_is_on_engine(state).all())


def _is_on_engine(state: Tensors) -> np.ndarray:
    return state["agents"].view(s.AGENT)["status"] == s.ON_ENGINE


def _replace_unsupported(state: Tensors) -> Tensors:
    """Replace each episode that only the reference implementation can step by another of the batch."""
    if (is_supported := _is_on_engine(state)).all():
        return state
    if not is_supported.any():
        raise MatchfitError("the batched engine cannot step the episodes of this map; use --device cpu")
    rows = np.arange(len(is_supported))
    rows[~is_supported] = np.resize(rows[is_supported], np.count_nonzero(~is_supported))
    return {
        name: array if name == "rng_states" else array.reshape(len(rows), -1)[rows].reshape(array.shape)
        for name, array in state.items()
    }
