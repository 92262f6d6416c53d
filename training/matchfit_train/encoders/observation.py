"""The encoder of a complete observation: one built-in encoder per input, or a custom module."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from matchfit.envs.spaces.observations import InputSpec
from matchfit.errors import MatchfitError
from matchfit.policy.signature import Tensors
from matchfit_train.config.settings import SettingValues, read_settings
from matchfit_train.encoders import ENCODERS
from matchfit_train.encoders.base import InputEncoder, make_random_input
from matchfit_train.tensors import TensorDict, to_tensors


class ObservationEncoder(nn.Module):
    """Has the methods of `InputEncoder`, for a dictionary of all inputs."""

    size: int
    is_embedding = False
    is_static = True  # Whether a GPU runs the same operations for all inputs.

    def __init__(self, inputs: Sequence[InputSpec]) -> None:
        super().__init__()
        self.inputs = inputs
        self.frame_counts: dict[str, int] = {}  # For each input whose recent frames are stacked.

    def prepare(self, obs: TensorDict) -> TensorDict:
        return {spec.name: obs[spec.name] for spec in self.inputs}

    def update_statistics(self, prepared: TensorDict) -> None:
        pass

    def get_action_mask(self, prepared: TensorDict) -> Tensor | None:
        return None

    def get_reflection(self, prepared: TensorDict) -> Tensor | None:
        return None

    def make_example(self, batch_size: int, rng: np.random.Generator) -> Tensors:
        return {spec.name: make_random_input(spec, batch_size, rng) for spec in self.inputs}


class ConcatenatedEncoder(ObservationEncoder):
    def __init__(self, inputs: Sequence[InputSpec], settings: SettingValues) -> None:
        super().__init__(inputs)
        self.parts_by_name: dict[str, InputEncoder] = {}
        for spec in inputs:
            encoder_class = ENCODERS[spec.modality]
            self.parts_by_name[spec.name] = encoder_class(spec, read_settings(encoder_class.Settings, settings))
        self.parts = nn.ModuleList(self.parts_by_name.values())
        self.size = sum(part.size for part in self.parts_by_name.values())
        self.frame_counts = {
            name: part.frame_count for name, part in self.parts_by_name.items() if part.frame_count > 1
        }
        self.is_embedding = len(inputs) == 1 and self.parts_by_name[inputs[0].name].is_embedding

    def prepare(self, obs: TensorDict) -> TensorDict:
        return {name: part.prepare(obs[name]) for name, part in self.parts_by_name.items()}

    def forward(self, prepared: TensorDict) -> Tensor:
        features = [part(prepared[name]) for name, part in self.parts_by_name.items()]
        return features[0] if len(features) == 1 else torch.cat(features, 1)

    def update_statistics(self, prepared: TensorDict) -> None:
        for name, part in self.parts_by_name.items():
            part.update_statistics(prepared[name])

    def get_action_mask(self, prepared: TensorDict) -> Tensor | None:
        masks = (part.get_action_mask(prepared[name]) for name, part in self.parts_by_name.items())
        return next((mask for mask in masks if mask is not None), None)

    def get_reflection(self, prepared: TensorDict) -> Tensor | None:
        name, first_part = next(iter(self.parts_by_name.items()))
        return first_part.get_reflection(prepared[name])

    def make_example(self, batch_size: int, rng: np.random.Generator) -> Tensors:
        return {name: part.make_example(batch_size, rng) for name, part in self.parts_by_name.items()}


class CustomEncoder(ObservationEncoder):
    """A user's module, which takes float32 in the environment's units: one tensor, or a dictionary of several.

    It trains in evaluation mode. Dropout would move PPO's first ratio away from 1, and batch norm would mix rows.
    """

    is_static = False

    def __init__(self, inputs: Sequence[InputSpec], module: nn.Module) -> None:
        super().__init__(inputs)
        self.module = module.eval()
        features = self(to_tensors(self.make_example(2, np.random.default_rng(0))))
        if not isinstance(features, Tensor) or features.dim() != 2 or len(features) != 2:
            raise MatchfitError("the encoder must return one tensor [B, features] for a batch of B observations")
        self.size = features.shape[1]

    def forward(self, prepared: TensorDict) -> Tensor:
        floats = {spec.name: prepared[spec.name].float() for spec in self.inputs}
        return self.module(floats if len(floats) > 1 else floats[self.inputs[0].name])
