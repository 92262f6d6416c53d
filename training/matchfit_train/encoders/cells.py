"""The encoder of MiniGrid's cells: the two convolutions of Lyu et al. (2024)."""

import math
from dataclasses import dataclass
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from matchfit.envs.spaces.observations import InputSpec
from matchfit_train.config.settings import setting
from matchfit_train.encoders.base import InputEncoder
from matchfit_train.encoders.normalizer import Normalizer
from matchfit_train.gridworld import OBJECT_TYPES
from matchfit_train.tensors import register_constants

_CODE_COUNTS = (11, 6, 3, 4)  # Of a cell's object type, color and state, and of the ways a mission can mention it.
_MENTION_GAINS = (0.0, 0.25, 0.25, 2.0)  # For a mission that mentions nothing of a cell, its color, its type, or both.
_FILTER_COUNT, _KERNEL_SIZE = 32, 4
_MIN_DEDUPLICATED_VIEWS = 64


@dataclass(frozen=True)
class CellSettings:
    one_hot: bool = setting(True, "Encode each cell's type, color and state as one-hot vectors", defines_network=True)
    normalize_cells: bool = setting(
        False,
        "Standardize each entry of the view by its running statistics",
        key="normalise_cells",
        defines_network=True,
    )
    object_gain: float = setting(
        1.0,
        "The input gain of objects, which are rare among floor and wall cells",
        key="salience",
        requires="one_hot",
        defines_network=True,
    )
    mission: bool = setting(False, "Take the mission text as an input, if it varies", defines_network=True)


class CellEncoder(InputEncoder):
    Settings = CellSettings
    is_embedding = True
    size = 64
    channel_expansion: Tensor
    codes: Tensor
    gains: Tensor
    hash_multipliers: Tensor

    def __init__(self, source: InputSpec, settings: CellSettings) -> None:
        super().__init__(source, settings)
        self.is_one_hot = settings.one_hot
        width, height, depth = source.shape
        self.code_counts = _CODE_COUNTS[:depth]
        kernel_size = min(_KERNEL_SIZE, width, height)
        channels = sum(self.code_counts) if self.is_one_hot else depth
        self.normalizer = Normalizer(width * height * channels) if settings.normalize_cells else None
        self.first = nn.Conv2d(channels, _FILTER_COUNT, kernel_size)
        # The second kernel covers the first convolution's entire output (4×4 for a 7×7 view), so it is a dense layer.
        self.second = nn.Linear(_FILTER_COUNT * (width - kernel_size + 1) * (height - kernel_size + 1), self.size)
        for layer in (self.first, self.second):
            nn.init.orthogonal_(layer.weight, math.sqrt(2))
            nn.init.zeros_(layer.bias)  # type: ignore[arg-type]
        gains = torch.ones(sum(self.code_counts), 1, 1)
        gains[list(OBJECT_TYPES)] = settings.object_gain
        if depth == len(_CODE_COUNTS):
            gains[-len(_MENTION_GAINS) :, 0, 0] = settings.object_gain * torch.tensor(_MENTION_GAINS)
        generator = torch.Generator().manual_seed(0)
        register_constants(
            self,
            channel_expansion=torch.eye(depth).repeat_interleave(torch.tensor(self.code_counts), 1),
            codes=torch.cat([torch.arange(count) for count in self.code_counts]).float(),
            gains=gains,
            hash_multipliers=torch.randint(1 << 62, (math.prod(source.shape),), generator=generator),
        )

    def forward(self, views: Tensor) -> Tensor:
        if torch.jit.is_tracing() or not views.is_cpu or len(views) < _MIN_DEDUPLICATED_VIEWS:
            return self._embed_views(views)
        # A map has few distinct views, so each is embedded once. A 64-bit hash identifies them.
        hashes, inverse = (views.flatten(1) * self.hash_multipliers).sum(1).unique(return_inverse=True)
        # The count is rounded up, because torch generates and caches kernels for every new size.
        padded_count = _MIN_DEDUPLICATED_VIEWS * math.ceil(len(hashes) / _MIN_DEDUPLICATED_VIEWS)
        representatives = hashes.new_zeros(padded_count).scatter_(0, inverse, torch.arange(len(views)))
        return self._embed_views(views[representatives]).index_select(0, inverse)

    def update_statistics(self, prepared: Tensor) -> None:
        if self.normalizer:
            self.normalizer.update_statistics(self._to_planes(prepared).flatten(1))

    def make_example(self, batch_size: int, rng: np.random.Generator) -> np.ndarray:
        return rng.integers(self.code_counts, size=(batch_size, *self.source.shape), dtype=np.uint8)

    def _embed_views(self, views: Tensor) -> Tensor:
        kernels = self.first.weight * self.gains if self.is_one_hot else self.first.weight
        has_lookup_form = self.is_one_hot and not self.normalizer and kernels.shape[-1] == _KERNEL_SIZE
        if self.training and views.is_cpu and has_lookup_form:
            return self._embed_by_lookup(views, kernels)
        planes = self._to_planes(views)
        if self.normalizer:
            planes = self.normalizer(planes.flatten(1)).view_as(planes)
        maps = torch.conv2d(planes.permute(0, 3, 1, 2), kernels, self.first.bias).relu()
        return self.second(maps.flatten(1)).relu()

    def _embed_by_lookup(self, views: Tensor, kernels: Tensor) -> Tensor:
        """Compute the same embedding with channels last, by a table lookup for each cell."""
        from matchfit_train.encoders.lookup import LookupConvolution, find_distinct_cells  # This loads numba.

        cells, cell_ids = find_distinct_cells(views, self.code_counts)
        table = torch.tensordot(self._to_one_hot(cells), kernels.permute(1, 2, 3, 0), 1)
        table = table + cast(Tensor, self.first.bias) / _KERNEL_SIZE**2  # Each cell adds its part of the bias.
        maps = LookupConvolution.apply(table, cell_ids).relu_()
        weights = self.second.weight.unflatten(1, (_FILTER_COUNT, -1)).mT.flatten(1)
        return nn.functional.linear(maps.flatten(1), weights, self.second.bias).relu()

    def _to_planes(self, views: Tensor) -> Tensor:
        return self._to_one_hot(views) if self.is_one_hot else views.float()

    def _to_one_hot(self, cells: Tensor) -> Tensor:
        return (cells.float() @ self.channel_expansion).eq_(self.codes)
