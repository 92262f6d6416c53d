"""The actions that an environment offers, as a Gymnasium space and as a policy's outputs."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces

from matchfit.envs.kernels.jit import kernel
from matchfit.errors import MatchfitError, suggest_name
from matchfit.hfo.game.task import Task
from matchfit.hfo.player.action_dispatch import NAMES, PARAMETERS
from matchfit.policy.signature import Spec, Tensors

_LOW = ["dash", "turn", "tackle", "kick"]
_MID = ["kick_to", "move_to", "dribble_to", "intercept"]
_ATTACKING = ["move", "shoot", "dribble", "pass"]
_DEFENDING = ["move", "intercept", "go_to_ball", "reduce_angle_to_goal", "defend_goal", "mark_player"]


def _get_action_names(task: Task) -> list[str]:
    high = _ATTACKING * bool(task.offense_agents) + _DEFENDING * bool(task.defense_agents)
    groups = {"low": _LOW, "mid": _MID, "high": high + ["catch"] * task.has_agent_goalie}
    groups |= {name: [name] for name in NAMES if name != "quit"}
    names = []
    for word in task.actions.lower().replace(",", " ").split():
        if word not in groups:
            raise MatchfitError(f"HFO has no action {word!r}; {suggest_name(word, groups)}")
        names += groups[word]
    return list(dict.fromkeys(names))


class ActionSet:
    """Decodes a batch from any action space to one action index per row, and the parameters of all actions.

    `pass` has one index for each teammate and `mark_player` one for each opponent, nearest first, as in the features.
    """

    def __init__(self, task: Task) -> None:
        sizes = [(task.attackers, task.defenders)] * bool(task.offense_agents)
        sizes += [(task.defenders, task.attackers)] * bool(task.defense_agents)
        repeats = {"pass": max(size for size, _ in sizes) - 1, "mark_player": max(others for _, others in sizes)}
        self.names: list[str] = []
        ranges: list[tuple[float, float]] = []
        action_table, boxes = [], []
        for name in _get_action_names(task):
            own_ranges = [] if name in repeats else PARAMETERS[name]
            for rank in range(repeats.get(name, 1)):
                self.names.append(name)
                action_table.append((NAMES.index(name), len(ranges), rank))
                boxes.append(spaces.Box(*np.array(own_ranges, np.float32).reshape(-1, 2).T))
                ranges += own_ranges
        if not action_table:
            raise MatchfitError(f"actions={task.actions!r} selects no action for this line-up; give low, mid or high")
        # None selects the kernels for low-level actions, which need no skills.
        self.action_table = (
            None if self.names == _LOW else np.array(action_table, np.int64)
        )  # Low-level actions need no skills.
        self.count = len(action_table)
        self.low, self.high = np.array(ranges, np.float32).reshape(-1, 2).T.copy()
        self.is_flat = task.flat_actions and bool(ranges)

        self.space: spaces.Space = spaces.Discrete(self.count)
        self.outputs = [Spec("action", "int64", ())]
        if self.is_flat:
            self.space = spaces.Box(-1, 1, (self.count + len(ranges),), np.float32)
            self.outputs = [Spec("action", "float32", (self.count + len(ranges),))]
        elif ranges:
            self.outputs.append(Spec("params", "float32", (len(ranges),)))
            if self.names == _LOW:
                self.space = spaces.Dict(action=self.space, params=spaces.Box(self.low, self.high))
            else:
                self.space = spaces.Tuple((self.space, spaces.Tuple(boxes)))
        self._is_dict = isinstance(self.space, spaces.Dict)
        self._is_tuple = isinstance(self.space, spaces.Tuple)

    def decode(self, batch: Any, row_count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the action indices [row_count] and parameters [row_count, all] of a batch from the action space."""
        if self.is_flat:
            return self._validate_actions(*self._decode_flat(np.asarray(batch, np.float32), row_count), row_count)
        if self._is_dict:
            return self._validate_actions(batch["action"], batch["params"], row_count)
        if self._is_tuple:
            return self._validate_actions(batch[0], np.concatenate(batch[1], axis=1), row_count)
        return self._validate_actions(batch, np.empty((row_count, 0), np.float32), row_count)

    def make_batch(self, actions: list[Any]) -> Any:
        """Return a list of single actions as a batch of the action space."""
        if self._is_dict:
            return {name: [action[name] for action in actions] for name in ("action", "params")}
        if self._is_tuple:
            return [action_index for action_index, _ in actions], [[np.concatenate(boxes) for _, boxes in actions]]
        return actions

    def from_outputs(self, outputs: Tensors) -> Any:
        """Return a policy's outputs as a batch of the action space."""
        if self._is_tuple:
            return outputs["action"], [outputs["params"]]
        return outputs if self._is_dict else outputs["action"]

    def _decode_flat(self, batch: np.ndarray, row_count: int) -> tuple[np.ndarray, np.ndarray]:
        """A flat action is one score for each action, of which the highest wins, and the parameters scaled to ±1."""
        shape = (row_count, self.count + len(self.low))
        if batch.shape != shape or not np.isfinite(batch).all():
            raise ValueError(f"expected finite actions of shape {shape}, got shape {batch.shape}")
        fractions = (batch[:, self.count :].clip(-1, 1) + 1) / 2
        return batch[:, : self.count].argmax(axis=1), self.low + fractions * (self.high - self.low)

    def _validate_actions(self, action_indices: Any, params: Any, row_count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the arrays with the dtypes that the kernels take. Kernels do not check bounds, so this must."""
        action_indices = np.asarray(action_indices)
        params = np.require(params, np.float32, ("C", "W"))
        if action_indices.shape != (row_count,) or params.shape != (row_count, len(self.low)):
            raise ValueError(
                f"expected actions of shape ({row_count},) and ({row_count}, {len(self.low)}), "
                f"got {action_indices.shape} and {params.shape}"
            )
        if action_indices.dtype.kind in "iu":
            action_indices = np.require(action_indices, np.int64, ("C", "W"))
            if _are_actions_valid(action_indices, self.count, params):
                return action_indices, params
        descriptions = ", ".join(f"{i} ({name})" for i, name in enumerate(self.names))
        raise ValueError(f"an action must be one of {descriptions}, with finite parameters")


@kernel
def _are_actions_valid(action_indices: np.ndarray, count: int, params: np.ndarray) -> bool:
    is_valid = True
    for row in range(len(action_indices)):
        is_valid &= 0 <= action_indices[row] < count
        for column in range(params.shape[1]):
            is_valid &= math.isfinite(params[row, column])
    return is_valid
