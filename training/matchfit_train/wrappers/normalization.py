"""Reward scaling (Engstrom et al., 2020) and centering (Naik et al., 2024)."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from matchfit_train.buffers.rollout import Rollout
from matchfit_train.config.settings import SettingValues, setting
from matchfit_train.envs import TensorEnv
from matchfit_train.schedules import Progress
from matchfit_train.spaces import Spaces
from matchfit_train.tensors import TensorDict
from matchfit_train.wrappers.base import Wrapper

_MAX_SCALED_REWARD = 10.0  # A rare reward would otherwise be huge, and clipping it would change the task.


@dataclass(frozen=True)
class NormalizationSettings:
    normalize_rewards: bool = setting(
        False,
        "Divide rewards by the root mean square of the discounted return. An on-policy learner centers dense ones",
        key="normalise_rewards",
    )


class RewardNormalizer(Wrapper):
    """Sets a rollout's `reward_scale` and `value_offset`. A replay buffer applies the current scale to old rewards."""

    Settings = NormalizationSettings

    def __init__(self, env: TensorEnv, spaces: Spaces, settings: SettingValues) -> None:
        super().__init__(env, spaces, settings)
        self.statistics = ReturnStatistics(env.num_envs, settings["gamma"], env.device)
        self.offset_sums: Tensor | None = torch.zeros(4, dtype=torch.float64)

    def start_episodes(self, observation: TensorDict) -> TensorDict:
        self.statistics.returns.zero_()
        return observation

    def transform_rollout(self, rollout: Rollout, progress: Progress) -> Rollout:
        if not self.settings.normalize_rewards:
            return rollout
        self.statistics.add_steps(rollout.reward, rollout.done)
        return rollout._replace(reward_scale=self.statistics.compute_scale(), value_offset=self._update_offset(rollout))

    def state_dict(self) -> dict[str, Any]:
        return vars(self.statistics) | ({} if self.offset_sums is None else {"offset_sums": self.offset_sums})

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self.statistics).update({name: value for name, value in state.items() if name != "offset_sums"})
        self.statistics.returns = self.statistics.returns.to(self.env.device)
        self.offset_sums = state.get("offset_sums")  # The critic of an older checkpoint has learned uncentered values.

    def _update_offset(self, rollout: Rollout) -> float:
        """Return the constant value Σ r / Σ (1 − discount) that fits all steps so far, times the rewards' density.

        A critic that has to learn this constant has errors that outweigh the advantages. With sparse rewards those
        errors are useful: they favor unvisited states. So the density is the fraction of steps that change the reward.
        """
        if self.offset_sums is None:
            return 0.0
        rewards, is_valid = rollout.reward.T.flatten(), ~rollout.is_autoreset_step.T.flatten()
        weights = 1 - self.statistics.gamma * ~rollout.terminated.T.flatten()
        terms = torch.stack([rewards, weights, rewards != rewards.roll(1), is_valid])
        self.offset_sums += (terms * is_valid).sum(1, dtype=torch.float64).cpu()
        reward_sum, weight_sum, change_count, step_count = self.offset_sums.tolist()
        return reward_sum / weight_sum * change_count / step_count if weight_sum else 0.0


class ReturnStatistics:
    """The second moment of each environment's running discounted sum of rewards."""

    def __init__(self, num_envs: int, gamma: float, device: torch.device) -> None:
        self.gamma = gamma
        self.returns = torch.zeros(num_envs, dtype=torch.float64, device=device)
        self.sum_of_squares = 0.0
        self.count = 0
        self.max_abs_reward = 0.0

    def add_steps(self, rewards: Tensor, done: Tensor) -> None:
        """Accumulate `rewards` and `done` flags of shape [T, B]."""
        returns, continues = rewards.to(torch.float64, copy=True), (~done).double()
        returns[0] += self.gamma * self.returns
        for current, previous, factor in zip(returns[1:], returns, continues, strict=False):
            current.addcmul_(previous, factor, value=self.gamma)
        self.returns = returns[-1] * continues[-1]
        self.sum_of_squares += returns.square().sum().item()
        self.count += returns.numel()
        self.max_abs_reward = max(self.max_abs_reward, rewards.abs().max().item())

    def compute_scale(self) -> float:
        if not self.max_abs_reward:
            return 1.0
        return 1 / max(math.sqrt(self.sum_of_squares / self.count), self.max_abs_reward / _MAX_SCALED_REWARD)
