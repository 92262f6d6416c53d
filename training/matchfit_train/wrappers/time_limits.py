"""Detection of a time limit that the agent can observe.

Pardo et al. (2018) bootstrap at a time limit only if the agent cannot observe it. If it can, the limit is part of the
task. The final observation then never precedes an action, so its value is never trained, and bootstrapping diverges.
"""

from typing import Any

import torch
from torch import Tensor

from matchfit.policy.action_mask import ACTION_MASK
from matchfit_train.buffers.rollout import Rollout
from matchfit_train.config.settings import SettingValues
from matchfit_train.envs import TensorEnv
from matchfit_train.schedules import Progress
from matchfit_train.spaces import GLOBAL_STATE, LEGAL_ACTIONS, Spaces
from matchfit_train.tensors import TensorDict, flatten_time
from matchfit_train.wrappers.base import Wrapper


class TimeLimitDetector(Wrapper):
    """Converts truncation to termination while some entry of the observation separates it from all other steps.

    An entry does so if its range before truncating steps is disjoint from its range before continuing steps, or if
    its range in final observations is disjoint from its range before any step. Ranges only grow, so once every entry
    overlaps the result is final.
    """

    def __init__(self, env: TensorEnv, spaces: Spaces, settings: SettingValues) -> None:
        super().__init__(env, spaces, settings)
        self.may_be_observed = True
        self.ranges: TensorDict = {}  # Each is [2, entries]: the minimum and the maximum.

    @staticmethod
    def supports_spaces(spaces: Spaces) -> bool:
        return spaces.domain != "hfo"  # No feature of HFO shows the time.

    def transform_rollout(self, rollout: Rollout, progress: Progress) -> Rollout:
        if not self.may_be_observed:
            return rollout
        entries = _concatenate_entries(flatten_time(rollout.observations))
        self._extend_range("continuing", entries[~rollout.done.flatten()])
        if not rollout.final_observations:
            return rollout
        self._extend_range("truncating", entries[rollout.truncated.flatten()])
        self._extend_range("final", _concatenate_entries(rollout.final_observations))
        self.may_be_observed = self._has_separating_entry()
        if not self.may_be_observed:
            self.ranges.clear()
            return rollout
        truncated = torch.zeros_like(rollout.truncated)
        return rollout._replace(terminated=rollout.done, truncated=truncated, final_observations={}, final_states={})

    def state_dict(self) -> dict[str, Any]:
        return {"may_be_observed": self.may_be_observed, "ranges": self.ranges}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.may_be_observed = state.get("may_be_observed", True)
        self.ranges = {name: bounds.to(self.env.device) for name, bounds in state.get("ranges", {}).items()}

    def _extend_range(self, name: str, entries: Tensor) -> None:
        if len(entries):
            bounds = _compute_range(entries)
            self.ranges[name] = _compute_range(torch.cat([bounds, self.ranges.get(name, bounds)]))

    def _has_separating_entry(self) -> bool:
        if "continuing" not in self.ranges:
            return True
        continuing, truncating, final = (self.ranges[name] for name in ("continuing", "truncating", "final"))
        before_action = _compute_range(torch.cat([continuing, truncating]))
        return _has_disjoint_entry(truncating, continuing) or _has_disjoint_entry(final, before_action)


def _concatenate_entries(observations: TensorDict) -> Tensor:
    ignored = GLOBAL_STATE, LEGAL_ACTIONS, ACTION_MASK
    parts = [tensor.reshape(len(tensor), -1) for name, tensor in observations.items() if name not in ignored]
    return parts[0] if len(parts) == 1 else torch.cat(parts, 1)


def _compute_range(entries: Tensor) -> Tensor:
    return torch.stack([entries.amin(0), entries.amax(0)])


def _has_disjoint_entry(first: Tensor, second: Tensor) -> bool:
    return bool(((first[0] > second[1]) | (first[1] < second[0])).any())
