"""Encoders without weights, for real numbers and for discrete values."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from matchfit.envs.spaces.observations import InputSpec
from matchfit.errors import MatchfitError
from matchfit_train.config.settings import NoSettings, setting
from matchfit_train.encoders.base import FrameStackSettings, InputEncoder
from matchfit_train.encoders.normalizer import Normalizer
from matchfit_train.tensors import register_constants

MAX_ONE_HOT_SIZE = 100_000


@dataclass(frozen=True)
class VectorSettings(FrameStackSettings):
    normalize_observations: bool = setting(
        True,
        "Standardize observations by their running statistics, inside the network",
        key="normalise_observations",
        defines_network=True,
    )


class VectorEncoder(InputEncoder):
    """Flattens the input and standardizes it. A subclass that changes `forward` must set `size` accordingly."""

    Settings = VectorSettings

    def __init__(self, source: InputSpec, settings: VectorSettings) -> None:
        super().__init__(source, settings)
        self.frame_count = settings.frame_count
        self.size = self.frame_count * math.prod(source.shape)
        self.normalizer = Normalizer(self.size) if settings.normalize_observations else None

    def prepare(self, obs: Tensor) -> Tensor:
        return obs.float().reshape(-1, math.prod(self.source.shape))

    def forward(self, prepared: Tensor) -> Tensor:
        return self.normalizer(prepared) if self.normalizer else prepared

    def update_statistics(self, prepared: Tensor) -> None:
        if self.normalizer:
            self.normalizer.update_statistics(prepared)

    def make_example(self, batch_size: int, rng: np.random.Generator) -> np.ndarray:
        values = super().make_example(batch_size, rng)
        if not self.normalizer or self.source.dtype != "float32":
            return values
        statistics = self.normalizer.shift, self.normalizer.scale
        shift, scale = (tensor.numpy().reshape(-1, *self.source.shape)[-1] for tensor in statistics)
        return shift + values / scale


class OneHotEncoder(InputEncoder):
    entry_indices: Tensor
    codes: Tensor

    def __init__(self, source: InputSpec, settings: NoSettings) -> None:
        super().__init__(source, settings)
        self.size = sum(source.sizes)
        if self.size > MAX_ONE_HOT_SIZE:
            raise MatchfitError(
                f"the discrete observation {source.name} has {self.size:,} values, and the limit is "
                f"{MAX_ONE_HOT_SIZE:,}; split it into smaller parts, or declare it as a Box"
            )
        codes = [torch.arange(start, start + size) for start, size in zip(source.starts, source.sizes, strict=True)]
        register_constants(
            self, entry_indices=torch.repeat_interleave(torch.tensor(source.sizes)), codes=torch.cat(codes)
        )

    def forward(self, prepared: Tensor) -> Tensor:
        entries = prepared.reshape(-1, len(self.source.sizes))
        if len(self.source.sizes) > 1:  # A single entry is broadcast, which is much faster.
            entries = entries.index_select(1, self.entry_indices)
        return (entries == self.codes).float()
