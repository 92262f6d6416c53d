"""An action as an exported agent's outputs: `action`, and `params` if it has both discrete and real parts."""

import math
import sys
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from gymnasium import spaces

from matchfit.envs.spaces.nesting import iterate_leaves
from matchfit.errors import MatchfitError
from matchfit.policy.prediction import ActionLayout
from matchfit.policy.signature import Spec, Tensors


@dataclass(frozen=True)
class ActionSpec:
    type: str  # "discrete", "multi_discrete", "continuous", "parameterized" or "composite".
    shape: tuple[int, ...] = ()  # Of the output `action`.
    sizes: tuple[int, ...] = ()  # The number of values of each discrete choice.
    starts: tuple[int, ...] = ()  # The lowest value of each discrete choice.
    low: tuple[float, ...] = ()  # The bounds of the real values, with all boxes concatenated.
    high: tuple[float, ...] = ()
    parameter_mask: tuple[tuple[bool, ...], ...] = ()  # [action types, values]: the parameters that each type takes.
    angle_indices: tuple[int, ...] = ()  # The parameters whose two bounds are the same direction.
    is_masked: bool = False  # Whether the input `action_mask` says which values of the choices are legal.
    layout: ActionLayout = field(default_factory=dict, compare=False)

    @property
    def outputs(self) -> tuple[Spec, ...]:
        action = Spec("action", "float32" if self.type == "continuous" else "int64", self.shape)
        has_params = self.type in ("parameterized", "composite")
        return (action, Spec("params", "float32", (len(self.low),))) if has_params else (action,)

    def split_choices(self, values: np.ndarray) -> list[np.ndarray]:
        """Split logits or a mask [B, sum(sizes)] into one array per choice."""
        return np.split(values, np.cumsum(self.sizes)[:-1], axis=1)

    def select_choices(self, scores: np.ndarray) -> np.ndarray:
        """Return [B, choices]: the value of each choice that has the highest of `scores` [B, sum(sizes)]."""
        return np.stack([group.argmax(1) for group in self.split_choices(scores)], 1) + self.starts

    def validate_mask(self, mask: np.ndarray) -> None:
        """Raise unless each row of the environment's `mask` [B, sum(sizes)] allows a value of every choice."""
        if not all(group.any(1).all() for group in self.split_choices(mask)):
            raise MatchfitError(
                "the environment's action mask has no legal action in a state that is not terminal; "
                "end the episode there, or allow an action"
            )

    def sample_mask(self, rng: np.random.Generator, batch_size: int) -> np.ndarray:
        """Return a random valid mask [batch_size, sum(sizes)]."""
        groups = self.split_choices(rng.random((batch_size, sum(self.sizes))))
        return np.concatenate([scores >= scores.max(1, keepdims=True) / 2 for scores in groups], 1)

    def sample_uniform(self, rng: np.random.Generator, mask: np.ndarray | None = None) -> Tensors:
        """Return the outputs for one random action that `mask` [sum(sizes)] allows."""
        low, high = np.array(self.low), np.array(self.high)
        is_bounded = np.abs(np.stack([low, high])).max(0, initial=0) < 1e30
        values = rng.uniform(np.where(is_bounded, low, -1), np.where(is_bounded, high, 1)).clip(low, high)
        values = values.astype(np.float32)[None]
        if not self.sizes:
            return {"action": values.reshape(1, *self.shape)}
        if mask is not None:
            self.validate_mask(mask[None])
        choices = self.select_choices(rng.random((1, sum(self.sizes))) + (0 if mask is None else mask))
        return {"action": choices.reshape(1, *self.shape)} | ({"params": values} if self.outputs[1:] else {})


def read_actions(space: spaces.Space) -> ActionSpec:
    """Describe any nesting of Dict and Tuple over Discrete, MultiDiscrete, MultiBinary and Box."""
    leaves = [leaf for _, leaf in iterate_leaves(space)]
    parts = [_read_leaf(leaf) for leaf in leaves]
    if not parts:
        raise MatchfitError(f"the action space {space} is empty")
    if leaves[0] is space:
        return replace(parts[0], layout=_make_layout(space))
    sizes, starts, low, high = (
        tuple(value for part in parts for value in getattr(part, name)) for name in ("sizes", "starts", "low", "high")
    )
    spec = ActionSpec("composite", (len(sizes),), sizes, starts, low, high, layout=_make_layout(space))
    boxes = [part for part in parts if part.type == "continuous"]
    if not boxes:
        return replace(spec, type="multi_discrete")
    if not sizes:
        return replace(spec, type="continuous", shape=(len(low),))
    if [part.type for part in parts if part.sizes] != ["discrete"] or len(boxes) not in (1, sizes[0]):
        return spec
    owners = [index for index, box in enumerate(boxes) for _ in box.low]
    is_shared = len(boxes) == 1 or isinstance(space, spaces.Dict)  # A Dict's key order is arbitrary.
    parameter_mask = tuple(tuple(is_shared or owner == index for owner in owners) for index in range(sizes[0]))
    return replace(spec, type="parameterized", shape=(), parameter_mask=parameter_mask)


def _read_leaf(space: spaces.Space) -> ActionSpec:
    if isinstance(space, spaces.Discrete):
        return ActionSpec("discrete", (), (int(space.n),), (int(space.start),))
    if isinstance(space, spaces.MultiDiscrete):
        return ActionSpec("multi_discrete", space.shape, _to_tuple(space.nvec), _to_tuple(space.start))
    if isinstance(space, spaces.MultiBinary):
        count = math.prod(space.shape)
        return ActionSpec("multi_discrete", space.shape, (2,) * count, (0,) * count)
    if isinstance(space, spaces.Box):
        return ActionSpec("continuous", space.shape, low=_to_tuple(space.low), high=_to_tuple(space.high))
    raise MatchfitError(
        f"matchfit cannot act in the {type(space).__name__} action space {str(space)[:200]}; use Discrete, "
        "MultiDiscrete, MultiBinary or Box, or a Dict or Tuple of them"
    )


def _make_layout(space: Any) -> ActionLayout:
    if isinstance(space, spaces.Dict):
        return {"dict": {key: _make_layout(child) for key, child in space.items()}}
    if isinstance(space, spaces.Tuple):
        return {"tuple": [_make_layout(child) for child in space]}
    leaf = {"shape": list(map(int, space.shape)), "dtype": np.dtype(space.dtype).name}
    if isinstance(space, spaces.Box):  # JSON has no infinity.
        for name in ("low", "high"):
            leaf[name] = (
                getattr(space, name).astype(float).clip(-sys.float_info.max, sys.float_info.max).ravel().tolist()
            )
    return leaf


def _to_tuple(array: np.ndarray) -> tuple[Any, ...]:
    return tuple(array.ravel().tolist())
