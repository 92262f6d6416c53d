"""Exploration on grids: bonuses for what is new to an episode, and a timeout for episodes that find nothing new."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from matchfit_train.config.settings import SettingValues, setting
from matchfit_train.envs import EnvStep, TensorEnv
from matchfit_train.gridworld import is_gridworld
from matchfit_train.schedules import Progress, compute_linear_decay
from matchfit_train.spaces import AUXILIARY_TARGET, Spaces
from matchfit_train.tensors import TensorDict
from matchfit_train.wrappers.base import Wrapper
from matchfit_train.wrappers.visit_counts import DiscoveryTracker, RecallTracker, VisitTracker

_EXEMPT_INTERVAL = 8  # One environment in this many has no idle timeout.
_HAS_BONUS = "novelty or rarity or coverage or discovery"


@dataclass(frozen=True)
class ExplorationSettings:
    novelty_bonus: float = setting(0.0, "The bonus for a state (view and position) new to the episode", key="novelty")
    rarity_bonus: float = setting(
        0.0, "Added to that bonus, divided by the square root of the episodes that visited the state", key="rarity"
    )
    coverage_bonus: float = setting(0.0, "The bonus for each map cell that first comes into view", key="coverage")
    discovery_bonus: float = setting(
        0.0, "The bonus for each object that is first seen, seen in a new state, or carried", key="discovery"
    )
    decay_fraction: float = setting(
        0.5,
        "The fraction of the schedule over which the bonuses decay to 0",
        key="novelty_share",
        maximum=1,
        requires=_HAS_BONUS,
    )
    end_ratio: float = setting(
        0.0,
        "The bonuses also end at this multiple of the steps to convergence; 0 disables that",
        key="novelty_until",
        requires=_HAS_BONUS,
    )
    idle_timeout: int = setting(
        0, "In 7 of 8 environments, an episode fails after this many steps without a new state", key="patience"
    )
    recall_weight: float = setting(
        0.0,
        "The weight of an auxiliary loss for recalling the objects seen at each heading",
        key="recall",
        defines_network=True,
    )


class GridExploration(Wrapper):
    Settings = ExplorationSettings
    settings: ExplorationSettings

    def __init__(self, env: TensorEnv, spaces: Spaces, values: SettingValues) -> None:
        super().__init__(env, spaces, values)
        settings, view = self.settings, spaces.inputs[0]
        self.input_name = view.name
        self.visits = VisitTracker(env.num_envs, view.shape, env.device)
        has_discovery_bonus = settings.coverage_bonus or settings.discovery_bonus
        self.discoveries = DiscoveryTracker(self.visits, view.shape) if has_discovery_bonus else None
        self.recall = RecallTracker(self.visits) if settings.recall_weight else None
        self.is_active = any(
            (settings.novelty_bonus, settings.rarity_bonus, settings.idle_timeout, self.discoveries, self.recall)
        )
        # Some maps require waiting or backtracking. That is learned in the environments without an idle timeout.
        self._has_idle_timeout = torch.arange(env.num_envs, device=env.device) % _EXEMPT_INTERVAL != 0
        self._bonus_weight = torch.ones((), device=env.device)
        self._has_bonus = True

    @staticmethod
    def supports_spaces(spaces: Spaces) -> bool:
        return is_gridworld(spaces)

    def start_episodes(self, observation: TensorDict) -> TensorDict:
        is_first = torch.ones_like(self._has_idle_timeout)
        return self._visit_observation(observation, is_first)[0] if self.is_active else observation

    def set_progress(self, progress: Progress) -> None:
        weight = compute_linear_decay(progress.fraction, 0, self.settings.decay_fraction)
        if self.settings.end_ratio:  # Once the task is solved, the bonuses only reward detours.
            weight *= 1 - progress.get_convergence_ramp(self.settings.end_ratio)
        self._bonus_weight.fill_(weight)
        self._has_bonus = bool(weight)

    def transform_step(self, step: EnvStep, action: TensorDict) -> EnvStep:
        if not self.is_active:
            return step
        done = step.done
        if self.settings.idle_timeout:
            # The timeout takes effect one step after it expires, so each observation is processed only once.
            is_idle = (self.visits.idle_steps >= self.settings.idle_timeout) & self._has_idle_timeout & ~done
            self.env.reset_where(is_idle, step.observation)
            step, done = step._replace(terminated=step.terminated | is_idle), done | is_idle
        self.visits.move_agents(action["action"])
        observation, bonus = self._visit_observation(step.observation, done)
        return step._replace(observation=observation, reward=step.reward + bonus * self._bonus_weight * ~done)

    def state_dict(self) -> dict[str, Any]:
        state = self.visits.state_dict() if self.is_active else {}
        if self.discoveries:
            state |= {
                "cells_seen": self.discoveries.cells.to_bits(),
                "objects_seen": self.discoveries.objects.to_bits(),
            }
        return state | ({"recall": self.recall.seen} if self.recall else {})

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if self.is_active:
            self.visits.load_state_dict(state)
        if self.discoveries:
            self.discoveries.cells.load_bits(state["cells_seen"])
            self.discoveries.objects.load_bits(state["objects_seen"])
        if self.recall:
            self.recall.seen.copy_(state["recall"])

    def _visit_observation(self, observation: TensorDict, is_first: Tensor) -> tuple[TensorDict, Tensor]:
        """Update the trackers, and return the observation with any recall labels, and the unweighted bonus."""
        settings, views = self.settings, observation[self.input_name]
        self.visits.reset_where(is_first)
        is_new, hashes = self.visits.visit_views(views)
        bonus = settings.novelty_bonus * is_new
        if settings.rarity_bonus:
            # β / √N (Strehl and Littman, 2008), granted once per episode as in NovelD (Zhang et al., 2021).
            bonus += settings.rarity_bonus * is_new * self.visits.count_episodes(hashes, is_new & ~is_first).rsqrt()
        if self.discoveries and self._has_bonus:
            self.discoveries.reset_where(is_first)
            cell_count, object_count = self.discoveries.visit_views(views)
            bonus += settings.coverage_bonus * cell_count + settings.discovery_bonus * object_count
        if self.recall:
            self.recall.reset_where(is_first)
            observation = observation | {AUXILIARY_TARGET: self.recall.visit_views(views)}
        return observation, bonus
