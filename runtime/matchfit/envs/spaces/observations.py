"""An observation as named tensors, which are an exported agent's inputs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from matchfit.envs.spaces.nesting import KeyPath, iterate_leaves
from matchfit.errors import MatchfitError
from matchfit.policy.signature import Spec, Tensors

MIN_IMAGE_SIDE = 8  # In pixels. Anything smaller is read as a vector.
_MAX_CHANNELS = 16
OUTPUT_NAMES = ("action", "params", "logits", "value", "action_mean", "action_std")


@dataclass(frozen=True)
class InputSpec:
    name: str
    modality: str  # Selects the encoder: "vector", "image", "discrete", or an adapter's own value.
    dtype: str
    shape: tuple[int, ...]
    path: KeyPath = ()  # Its location in the environment's observation.
    sizes: tuple[int, ...] = ()  # For a discrete input, the number of values of each entry.
    starts: tuple[int, ...] = ()  # For a discrete input, the lowest value of each entry.
    team_sizes: tuple[int, ...] = ()  # For HFO's features, the numbers of teammates and opponents.

    @property
    def tensor_spec(self) -> Spec:
        return Spec(self.name, self.dtype, self.shape)

    def select_from(self, obs: Any) -> Any:
        """Return this input's part of an observation, or of a batch of them."""
        for key in self.path:
            obs = obs[key]
        return obs

    def convert_batch(self, values: Any) -> np.ndarray:
        """Return a new array `[B, *shape]` of this input's dtype, or raise if the space cannot hold `values`.

        Axes of length 1 may be missing or extra, and a `Box`'s bounds are not enforced.
        """
        try:
            batch = np.array(values)
        except ValueError:
            raise self._make_mismatch_error("has rows of different shapes") from None
        if batch.shape[1:] != self.shape:
            if [size for size in batch.shape[1:] if size != 1] != [size for size in self.shape if size != 1]:
                raise self._make_mismatch_error(f"has the shape {batch.shape[1:]}")
            batch = batch.reshape(len(batch), *self.shape)
        if batch.dtype != self.dtype:
            if batch.dtype.kind not in "biuf":
                raise self._make_mismatch_error(f"has the value {batch.flat[0]!r:.60}")
            with np.errstate(invalid="ignore", over="ignore"):
                original, batch = batch, batch.astype(self.dtype)
            if batch.dtype.kind != "f" and (is_changed := batch != original).any():
                raise self._make_mismatch_error(f"has the value {original[is_changed][0]}")
        if self.sizes:
            entries = batch.reshape(len(batch), len(self.sizes))
            if (is_outside := (entries < self.starts) | (entries >= np.add(self.starts, self.sizes))).any():
                raise self._make_mismatch_error(f"has the value {entries[is_outside][0]}")
        return batch

    def _make_mismatch_error(self, problem: str) -> MatchfitError:
        if not self.sizes:
            space = f"Box(shape={self.shape}, dtype={self.dtype})"
        elif self.shape:
            space = f"MultiDiscrete({list(self.sizes)}, start={list(self.starts)})"
        else:
            space = (
                f"Discrete({self.sizes[0]}, start={self.starts[0]})" if self.starts[0] else f"Discrete({self.sizes[0]})"
            )
        return MatchfitError(
            f"the observation {self.name!r} {problem}, which does not fit the environment's observation_space, "
            f"{space:.200}; make the two agree"
        )


def read_inputs(space: spaces.Space) -> tuple[InputSpec, ...]:
    """Return one input per leaf. A single space is `obs`, a Dict's inputs take its keys,
    and a Tuple's are `obs_0`, `obs_1` and so on."""
    inputs = tuple(_read_leaf(path, leaf) for path, leaf in iterate_leaves(space))
    if not inputs or len({spec.name for spec in inputs}) < len(inputs):
        raise MatchfitError(f"the observation space {space} is empty, or two of its parts share a name; rename one")
    return inputs


def stack_observations(inputs: Sequence[InputSpec], observations: Sequence[Any]) -> Tensors:
    """Return a batch of each input, from the observations of separate environments."""
    stacked = {}
    for spec in inputs:
        try:
            values = [spec.select_from(obs) for obs in observations] if spec.path else observations
        except (TypeError, KeyError, IndexError) as error:
            raise MatchfitError(
                f"an observation lacks {spec.name!r} ({type(error).__name__}: {error}), so it does not fit the "
                "environment's observation_space; make the two agree"
            ) from None
        stacked[spec.name] = spec.convert_batch(values) if values else np.zeros((0, *spec.shape), spec.dtype)
    return stacked


def _read_leaf(path: KeyPath, space: spaces.Space) -> InputSpec:
    name = _get_input_name(path)
    if isinstance(space, spaces.Discrete):
        return InputSpec(name, "discrete", "int64", (), path, (int(space.n),), (int(space.start),))
    if isinstance(space, spaces.MultiDiscrete):
        sizes = tuple(space.nvec.ravel().tolist())
        return InputSpec(name, "discrete", "int64", space.shape, path, sizes, tuple(space.start.ravel().tolist()))
    if isinstance(space, spaces.Box | spaces.MultiBinary):
        dtype = np.dtype(space.dtype)
        modality = "image" if _is_image(space.shape, dtype) else "vector"
        return InputSpec(name, modality, "float32" if dtype.kind == "f" else dtype.name, space.shape, path)
    location = f" at {'.'.join(map(str, path))}" if path else ""
    raise MatchfitError(
        f"matchfit cannot read the {type(space).__name__} observation space{location}; "
        "wrap the environment so that it gives Box or Discrete spaces, or a Dict or Tuple of them"
    )


def _get_input_name(path: KeyPath) -> str:
    name = "_".join(map(str, path))
    if not path or isinstance(path[0], int):
        return f"obs_{name}" if path else "obs"
    is_reserved = name in OUTPUT_NAMES or name.endswith(("_in", "_out"))  # By an output or by recurrent state.
    return f"{name}_obs" if is_reserved else name


def _is_image(shape: tuple[int, ...], dtype: np.dtype) -> bool:
    """Images are bytes [H, W], have channels first or last, or are a stack of color frames [N, H, W, C]."""
    if len(shape) == 2:
        return dtype == np.uint8 and min(shape) >= MIN_IMAGE_SIDE
    if len(shape) == 3:
        return min(shape[0], shape[2]) <= _MAX_CHANNELS and min(shape[1], max(shape[0], shape[2])) >= MIN_IMAGE_SIDE
    return len(shape) == 4 and shape[3] <= _MAX_CHANNELS and min(shape[1:3]) >= MIN_IMAGE_SIDE
