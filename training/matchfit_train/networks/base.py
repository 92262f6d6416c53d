"""The interface of a network, and the layers that networks share."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from matchfit.envs.spaces.actions import ActionSpec
from matchfit.errors import MatchfitError
from matchfit_train.devices import should_use_bfloat16
from matchfit_train.encoders.normalizer import Normalizer
from matchfit_train.encoders.observation import ObservationEncoder
from matchfit_train.tensors import TensorDict, register_constants, to_tensors

MAX_FINITE_RANGE = 1e30  # Some spaces express "unbounded" as the largest float.


class PolicyOutput(NamedTuple):
    action: TensorDict  # In the form of an exported agent's outputs.
    fields: TensorDict  # What the learner needs later, which the collector stores in the rollout.
    state: TensorDict


class Network(nn.Module):
    """The exported part of a learner. Its state is a dictionary of tensors [B, ...] that start an episode at zero."""

    global_state_size = 0  # The size of the global state that its critic reads.
    is_angle: Tensor

    def __init__(self, encoder: ObservationEncoder, actions: ActionSpec) -> None:
        super().__init__()
        self.encoder = encoder
        is_angle = [index in actions.angle_indices for index in range(len(actions.low))]
        register_constants(self, is_angle=torch.tensor(is_angle, dtype=torch.bool))
        self.actions = actions
        self.state_shapes: dict[str, tuple[int, ...]] = {}  # Of the state that `act` advances, without the batch axis.
        self._frame_shapes = {}  # Of the earlier frames of each stacked input.
        for name, frame_count in encoder.frame_counts.items():
            example = to_tensors(encoder.make_example(1, np.random.default_rng(0)))
            _, channels, *sides = encoder.prepare(example)[name].shape
            self._frame_shapes[f"{name}_frames"] = ((frame_count - 1) * channels, *sides)

    @property
    def is_static(self) -> bool:
        """Whether a GPU runs the same operations for all inputs, so that a CUDA graph can capture them."""
        return self.encoder.is_static

    def make_initial_state(self, batch_size: int) -> TensorDict:
        shapes = self.state_shapes | self._frame_shapes
        return {name: torch.zeros(batch_size, *shape, device=self.is_angle.device) for name, shape in shapes.items()}

    def exclude_frames(self, state: TensorDict) -> TensorDict:
        """Return `state` without the stacked frames, which a prepared observation contains already."""
        return {name: tensor for name, tensor in state.items() if name not in self._frame_shapes}

    def prepare(self, observation: TensorDict, state: TensorDict) -> tuple[TensorDict, TensorDict]:
        """Apply the preprocessing, which has no weights and so runs once per observation, and advance its state."""
        prepared = self.encoder.prepare(observation)
        for name, frame_count in self.encoder.frame_counts.items():
            prepared[name] = torch.cat([state[f"{name}_frames"], prepared[name]], 1)
            channels = self._frame_shapes[f"{name}_frames"][0] // (frame_count - 1)
            state = state | {f"{name}_frames": prepared[name][:, channels:]}
        return prepared, state

    def describe_outputs(self) -> dict[str, Any]:
        """Return what an exported agent's metadata says about its outputs."""
        return {}

    def act(self, prepared: TensorDict, state: TensorDict) -> tuple[TensorDict, TensorDict]:
        """Return the greedy action in the environment's units, and the next state."""
        raise NotImplementedError

    def record_action(self, state: TensorDict, action: TensorDict) -> TensorDict:
        """Return `state` with any record of the action that is about to be taken."""
        return state

    def step(self, observation: TensorDict, state: TensorDict) -> tuple[TensorDict, TensorDict]:
        """Return the exported agent's outputs and next state for a raw observation."""
        prepared, state = self.prepare(observation, state)
        outputs, state = self.act(prepared, state)
        outputs = self.undo_reflection(outputs, prepared)
        return outputs, self.record_action(state, outputs)

    def undo_reflection(self, outputs: TensorDict, prepared: TensorDict) -> TensorDict:
        """Negate the action's angles in the rows where the encoder mirrored the observation."""
        if (signs := self.encoder.get_reflection(prepared)) is None:
            return outputs
        return outputs | {"params": torch.where(self.is_angle, outputs["params"] * signs, outputs["params"])}

    def needs_calibration(self) -> bool:
        """Return whether some observation normalizer has no statistics yet."""
        return any(isinstance(module, Normalizer) and not module.count for module in self.encoder.modules())


class Bounds(nn.Module):
    """Converts from the network's units, `low` to `high`, to the environment's. Unbounded values are not scaled."""

    low: Tensor
    high: Tensor
    env_low: Tensor
    env_high: Tensor
    gain: Tensor
    offset: Tensor

    def __init__(self, actions: ActionSpec, unit_range: bool = True) -> None:
        super().__init__()
        env_low = torch.tensor(actions.low, dtype=torch.float32)
        env_high = torch.tensor(actions.high, dtype=torch.float32)
        is_scaled = (env_high - env_low < MAX_FINITE_RANGE) & unit_range
        register_constants(
            self,
            low=torch.where(is_scaled, -1.0, env_low),
            high=torch.where(is_scaled, 1.0, env_high),
            env_low=env_low,
            env_high=env_high,
            gain=torch.where(is_scaled, (env_high - env_low) / 2, 1.0),
            offset=torch.where(is_scaled, (env_high + env_low) / 2, 0.0),
        )

    def validate_finite(self) -> None:
        if not (self.high - self.low < MAX_FINITE_RANGE).all():
            raise MatchfitError(
                "this algorithm samples real values within their bounds; give finite ones, or use ppo or hppo"
            )

    def to_env(self, values: Tensor) -> Tensor:
        return self.scale_to_env(values).maximum(self.env_low).minimum(self.env_high)

    def scale_to_env(self, values: Tensor) -> Tensor:
        return values * self.gain + self.offset


def apply_mask(scores: Tensor, mask: Tensor | None) -> Tensor:
    """Add `mask`, which is 0 for legal actions and very negative for illegal ones."""
    return scores if mask is None else scores + mask


class MLP(nn.Sequential):
    """Linear layers with activations between them.

    With `bfloat16`, training multiplies large batches in that type where it is faster. An export uses float32.
    """

    def __init__(self, sizes: Sequence[int], activation: Callable[[], nn.Module], bfloat16: bool = False) -> None:
        layers = [layer for pair in pairwise(sizes) for layer in (nn.Linear(*pair), activation())]
        super().__init__(*layers[:-1])
        self._largest_layer_size = max(rows * columns for rows, columns in pairwise(sizes)) if bfloat16 else 0

    def forward(self, values: Tensor) -> Tensor:
        multiplication_count = values.shape[:-1].numel() * self._largest_layer_size if self.training else 0
        if not should_use_bfloat16(multiplication_count, values.device):
            return super().forward(values)
        values = values.bfloat16()
        for layer in self:
            if isinstance(layer, nn.Linear):
                values = nn.functional.linear(values, layer.weight.bfloat16(), layer.bias.bfloat16())
            else:
                values = layer(values)
        return values.float()


def initialize_orthogonal(layers: nn.Sequential, output_gain: float) -> nn.Sequential:
    linear_layers = [layer for layer in layers if isinstance(layer, nn.Linear)]
    for layer in linear_layers:
        nn.init.orthogonal_(layer.weight, output_gain if layer is linear_layers[-1] else math.sqrt(2))
        nn.init.zeros_(layer.bias)
    return layers


def make_shortcut(input_size: int, output_size: int) -> nn.Linear:
    """Return a zero-initialized linear layer. A good direction is often nearly linear in an observed angle."""
    layer = nn.Linear(input_size, output_size, bias=False)
    nn.init.zeros_(layer.weight)
    return layer
