"""Action masks, from the observation key `action_mask`, from `info["action_mask"]`, or from `action_masks()`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import gymnasium
import numpy as np

from matchfit.envs.spaces.actions import ActionSpec
from matchfit.envs.spaces.observations import InputSpec
from matchfit.errors import MatchfitError
from matchfit.policy.action_mask import ACTION_MASK
from matchfit.policy.prediction import flatten_mask


def find_mask(env: Any, obs: Any, info: Mapping[str, Any]) -> Any:
    """Return the environment's current mask as it provides it, or None if it has none."""
    if isinstance(obs, Mapping) and ACTION_MASK in obs:
        return obs[ACTION_MASK]
    if ACTION_MASK in info:
        return info[ACTION_MASK]
    has_method = isinstance(env, gymnasium.Env) and env.has_wrapper_attr("action_masks")
    return env.get_wrapper_attr("action_masks")() if has_method else None


def add_mask_input(inputs: Sequence[InputSpec], actions: ActionSpec, mask: Any) -> tuple[InputSpec, ...]:
    """Return `inputs` with the boolean input `action_mask`, after checking that `mask` fits the action space."""
    size, expected_size = len(flatten_mask(mask)), sum(actions.sizes)
    if size != expected_size:
        raise MatchfitError(
            f"the action mask has {size} entries, and the action space has {expected_size} discrete values; "
            "give one entry per value, and two per bit of a MultiBinary"
        )
    others = tuple(spec for spec in inputs if spec.path[:1] != (ACTION_MASK,))
    if len(others) < len(inputs):  # A mask in the observation is also a feature.
        return *others, InputSpec(ACTION_MASK, "vector", "bool", (size,), (ACTION_MASK,))
    return *others, InputSpec(ACTION_MASK, "mask", "bool", (size,))


def get_paired_inputs(inputs: Sequence[InputSpec]) -> tuple[InputSpec, ...]:
    """Return `inputs` with paths into an (observation, mask) pair."""
    return tuple(replace(spec, path=(1,) if _is_mask(spec) else (0, *spec.path)) for spec in inputs)


def read_mask(env: Any, obs: Any, info: Mapping[str, Any], size: int, is_done: bool = False) -> np.ndarray:
    """Return the flat mask. After the last step of an episode no action is taken, so every one counts as legal."""
    mask = find_mask(env, obs, info)
    if is_done and (mask is None or not flatten_mask(mask).any()):
        return np.ones(size, bool)
    if mask is None:
        raise MatchfitError("the environment provides an action mask only at some steps; provide it in reset and step")
    return flatten_mask(mask)


class MaskedObservation(gymnasium.Wrapper):
    """Returns (observation, mask) pairs as its observations."""

    def __init__(self, env: gymnasium.Env, size: int) -> None:
        super().__init__(env)
        self._size = size

    def reset(self, **arguments: Any) -> Any:
        obs, info = self.env.reset(**arguments)
        return (obs, read_mask(self.env, obs, info, self._size)), info

    def step(self, action: Any) -> Any:
        obs, reward, terminated, truncated, info = self.env.step(action)
        mask = read_mask(self.env, obs, info, self._size, terminated or truncated)
        return (obs, mask), reward, terminated, truncated, info


def _is_mask(spec: InputSpec) -> bool:
    return spec.name == ACTION_MASK
