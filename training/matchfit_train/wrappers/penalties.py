"""Penalties for each step and for failure."""

from dataclasses import dataclass

import torch

from matchfit_train.buffers.rollout import Rollout
from matchfit_train.config.settings import setting
from matchfit_train.schedules import Progress
from matchfit_train.wrappers.base import Wrapper


@dataclass(frozen=True)
class PenaltySettings:
    step_penalty: float = setting(0.0, "The penalty for each step", key="step_cost")
    failure_penalty: float = setting(
        0.0,
        "The penalty for a failed episode or, if the task does not report success, a last reward of 0 or less",
        key="miss_cost",
    )
    ramp_fraction: float = setting(
        0.0, "The fraction of the schedule over which both penalties rise from 0", key="cost_ramp", maximum=1
    )
    reward_scale: float = setting(1.0, "The multiplier of the reward, after bonuses and penalties", minimum=1e-12)


class Penalties(Wrapper):
    Settings = PenaltySettings
    settings: PenaltySettings

    def transform_rollout(self, rollout: Rollout, progress: Progress) -> Rollout:
        settings = self.settings
        weight = min(1.0, progress.fraction / settings.ramp_fraction) if settings.ramp_fraction else 1.0
        reward = rollout.reward - weight * settings.step_penalty
        if settings.failure_penalty:
            is_failure = torch.where(rollout.success.isnan(), rollout.reward <= 0, rollout.success == 0)
            reward -= weight * settings.failure_penalty * (rollout.done & is_failure)
        return rollout._replace(reward=settings.reward_scale * reward)
