"""The replay buffer: a ring of time steps with one column per environment, which stores each observation once."""

import logging
from operator import itemgetter
from typing import Any, NamedTuple

import torch
from torch import Tensor

from matchfit_train.buffers.rollout import Rollout
from matchfit_train.learners.returns import compute_n_step_returns
from matchfit_train.tensors import TensorDict, map_tensors

log = logging.getLogger(__name__)

MAX_OBSERVATION_BYTES = 1 << 30
_FINAL_RING_RATIO = 4  # A second ring, this many times smaller, holds the final observations of truncated episodes.
_NO_FINAL_OBSERVATION = -1


class ReplayBatch(NamedTuple):
    observations: TensorDict
    fields: TensorDict  # From the learner's `select_action`.
    returns: Tensor  # The discounted sum of up to n rewards.
    discount: Tensor  # The factor on the value of `next_observations`.
    next_observations: TensorDict
    is_valid: Tensor  # False for a step whose outcome is unknown.
    monte_carlo_returns: Tensor  # The return to the end of the episode, or NaN if that is not computed.
    history: TensorDict  # [N, history_length, ...]: the observations and fields of the steps before `observations`.
    next_history: TensorDict

    def scale_rewards(self, scale: float) -> "ReplayBatch":
        return self._replace(returns=scale * self.returns, monte_carlo_returns=scale * self.monte_carlo_returns)

    def split_rows(self, batch_size: int) -> list["ReplayBatch"]:
        if len(self.returns) == batch_size:
            return [self]
        starts = range(0, len(self.returns), batch_size)
        return [map_tensors(itemgetter(slice(start, start + batch_size)), self) for start in starts]


class ReplayBuffer:
    """Stores rollouts and samples n-step transitions. It is allocated when it first receives data.

    Args:
        capacity: The maximum number of steps, which is reduced if their observations would exceed 1 GiB.
        gamma: The discount factor.
        n_step: The maximum number of rewards in a sampled return.
        device: Where the data is stored.
    """

    def __init__(self, capacity: int, gamma: float, n_step: int, device: torch.device) -> None:
        self.capacity = capacity
        self.gamma = gamma
        self.n_step = n_step
        self.device = device
        self.history_length = 0  # The number of preceding steps that a recurrent network needs with each sample.
        self.written_count = 0  # Time steps.
        self.final_count = 0  # Final observations written.
        self.observations: TensorDict = {}
        self.fields: TensorDict = {}
        self.outcomes: TensorDict = {}
        self.final_observations: TensorDict = {}

    def add_rollout(self, rollout: Rollout) -> None:
        if not self.observations:
            self._allocate_storage(rollout.observations, rollout.fields)
        final_index = torch.full_like(rollout.reward, _NO_FINAL_OBSERVATION, dtype=torch.int64)
        if rollout.final_observations:
            final_index[rollout.truncated] = self._add_final_observations(rollout.final_observations)
        outcomes = {  # An autoreset step is stored as truncated without a final observation, which makes it invalid.
            "reward": rollout.reward,
            "terminated": rollout.terminated & ~rollout.is_autoreset_step,
            "truncated": rollout.truncated | rollout.is_autoreset_step,
            "final_index": final_index,
            "monte_carlo_return": torch.full_like(rollout.reward, torch.nan),
        }
        groups = (self.observations, rollout.observations), (self.fields, rollout.fields), (self.outcomes, outcomes)
        for time in range(len(rollout.reward)):
            for storage, tensors in groups:
                for name, tensor in tensors.items():
                    storage[name][self.written_count % self.length] = tensor[time]
            self.written_count += 1

    def end_episodes(self) -> None:
        """Mark the newest step as truncated, because the next one will belong to other episodes."""
        if self.written_count:
            newest = (self.written_count - 1) % self.length
            self.outcomes["truncated"][newest] = ~self.outcomes["terminated"][newest]

    def compute_monte_carlo_returns(self, done: Tensor) -> None:
        """Store the returns of the episodes that ended in the newest rollout, whose flags `done` [T, B] holds."""
        oldest = max(0, self.written_count - self.length)
        for time, env_index in done.nonzero().tolist():
            rows = torch.arange(oldest, self.written_count - len(done) + time + 1, device=self.device) % self.length
            earlier_ends = (self.outcomes["terminated"][:, env_index] | self.outcomes["truncated"][:, env_index])[rows]
            rows = rows[max(earlier_ends[:-1].nonzero().flatten().tolist(), default=-1) + 1 :]
            total, totals = 0.0, []
            for reward in reversed(self.outcomes["reward"][rows, env_index].tolist()):
                total = reward + self.gamma * total
                totals.append(total)
            self.outcomes["monte_carlo_return"][rows, env_index] = torch.tensor(totals[::-1], device=self.device)

    def sample(self, batch_size: int) -> ReplayBatch:
        num_envs, size = self.num_envs, self.length * self.num_envs
        low, high = max(0, self.written_count - self.length), self.written_count - self.n_step
        positions = torch.randint(low * num_envs, high * num_envs, (batch_size,), device=self.device)
        span = (positions[:, None] + num_envs * torch.arange(self.n_step, device=self.device)) % size
        starts = span[:, 0]
        rewards, terminated, truncated, final_index = (
            self.outcomes[name].take(span) for name in ("reward", "terminated", "truncated", "final_index")
        )
        has_final = final_index >= max(0, self.final_count - self.final_capacity)
        returns, discount, step_count = compute_n_step_returns(
            rewards, terminated, terminated | truncated, truncated & ~has_final, self.gamma
        )

        next_observations = _select_steps(self.observations, (starts + num_envs * step_count) % size)
        last_step = (step_count - 1).clamp(min=0)[:, None]
        (rows,) = has_final.gather(1, last_step)[:, 0].nonzero(as_tuple=True)
        if len(rows):
            final_rows = final_index.gather(1, last_step)[rows, 0] % self.final_capacity
            for name, storage in self.final_observations.items():
                next_observations[name][rows] = storage[final_rows]
        observations, fields = _select_steps(self.observations, starts), _select_steps(self.fields, starts)
        monte_carlo_returns = self.outcomes["monte_carlo_return"].take(starts)
        return ReplayBatch(
            observations, fields, returns, discount, next_observations, step_count > 0, monte_carlo_returns,
            self._select_history(positions, low), self._select_history(positions + num_envs * step_count, low),
        )  # fmt: skip

    def state_dict(self) -> dict[str, Any]:
        counts = dict.fromkeys(("observations", "fields", "outcomes"), self.written_count)
        return {"written_count": self.written_count, "final_count": self.final_count} | {
            group: {name: storage[:count] for name, storage in getattr(self, group).items()}
            for group, count in (counts | {"final_observations": self.final_count}).items()
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.written_count, self.final_count = state["written_count"], state["final_count"]
        if state["observations"]:
            self._allocate_storage(state["observations"], state["fields"])
        for group in ("observations", "fields", "outcomes", "final_observations"):
            for name, saved in state[group].items():
                getattr(self, group)[name][: len(saved)] = saved

    def _select_history(self, positions: Tensor, oldest_time: int) -> TensorDict:
        """Return the steps before `positions`, which count all steps ever written. The oldest step pads the rest."""
        if not self.history_length:
            return {}
        offsets = torch.arange(-self.history_length, 0, device=self.device)
        times = (positions[:, None] // self.num_envs + offsets).clamp(min=oldest_time)
        indices = times % self.length * self.num_envs + positions[:, None] % self.num_envs
        steps = _select_steps(self.observations | self.fields, indices.flatten())
        return {name: tensor.unflatten(0, indices.shape) for name, tensor in steps.items()}

    def _allocate_storage(self, observations: TensorDict, fields: TensorDict) -> None:
        """Allocate for tensors that are shaped like these, which are [T, B, ...]."""
        self.num_envs = next(iter(observations.values())).shape[1]
        time_step_bytes = sum(tensor.shape[1:].numel() * tensor.itemsize for tensor in observations.values())
        max_length = max(self.n_step + 2, MAX_OBSERVATION_BYTES // time_step_bytes)
        self.length = min(self.capacity // self.num_envs, max_length)
        if self.length < self.capacity // self.num_envs:
            log.info("The replay buffer holds %d steps, which fill 1 GiB", self.length * self.num_envs)
        self.final_capacity = max(self.num_envs, self.length * self.num_envs // _FINAL_RING_RATIO)

        def allocate_like(tensors: TensorDict, *leading_shape: int) -> TensorDict:
            return {
                name: tensor.new_empty(*leading_shape, *tensor.shape[2:], device=self.device)
                for name, tensor in tensors.items()
            }

        self.observations = allocate_like(observations, self.length, self.num_envs)
        self.fields = allocate_like(fields, self.length, self.num_envs)
        self.final_observations = allocate_like(observations, self.final_capacity)
        dtypes = {"reward": torch.float32, "terminated": torch.bool, "truncated": torch.bool}
        dtypes |= {"final_index": torch.int64, "monte_carlo_return": torch.float32}
        self.outcomes = {
            name: torch.zeros(self.length, self.num_envs, dtype=dtype, device=self.device)
            for name, dtype in dtypes.items()
        }

    def _add_final_observations(self, observations: TensorDict) -> Tensor:
        count = len(next(iter(observations.values())))
        indices = self.final_count + torch.arange(count, device=self.device)
        retained = slice(-self.final_capacity, None)
        for name, tensor in observations.items():
            self.final_observations[name][indices[retained] % self.final_capacity] = tensor[retained]
        self.final_count += count
        return indices


def _select_steps(storage: TensorDict, indices: Tensor) -> TensorDict:
    return {name: tensor.flatten(0, 1).index_select(0, indices) for name, tensor in storage.items()}
