"""A convolution over one-hot cells as a table lookup, which is fast on a CPU because views have few distinct cells."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from matchfit.envs.kernels.jit import kernel

# The only shape that the kernels are compiled for. It is defined in this file because the cache is keyed on it.
FILTER_COUNT, KERNEL_SIZE = 32, 4


def find_distinct_cells(views: Tensor, code_counts: Sequence[int]) -> tuple[Tensor, np.ndarray]:
    """Return the distinct cells [n, channels] of `views` [N, width, height, channels], and each cell's index."""
    cells = views.reshape(-1, len(code_counts)).numpy()
    ids_by_key = np.full(math.prod(count + 1 for count in code_counts), -1)
    first_indices, cell_ids = np.empty_like(ids_by_key), np.empty(len(cells), np.intp)
    distinct_count = _assign_ids(cells, tuple(code_counts), ids_by_key, first_indices, cell_ids)
    return torch.from_numpy(cells[first_indices[:distinct_count]]), cell_ids.reshape(views.shape[:-1])


class LookupConvolution(torch.autograd.Function):
    """Maps a table [n, KERNEL_SIZE, KERNEL_SIZE, FILTER_COUNT] and cell ids to feature maps [N, ·, ·, FILTER_COUNT]."""

    @staticmethod
    def forward(ctx: Any, table: Tensor, cell_ids: np.ndarray) -> Tensor:
        assert table.shape[1:] == (KERNEL_SIZE, KERNEL_SIZE, FILTER_COUNT)
        batch_size, width, height = cell_ids.shape
        maps = table.new_zeros(batch_size, width - KERNEL_SIZE + 1, height - KERNEL_SIZE + 1, FILTER_COUNT)
        _gather_maps(cell_ids, table.detach().contiguous().numpy(), maps.numpy())
        ctx.cell_ids, ctx.shape = cell_ids, table.shape
        return maps

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        table_gradient = torch.zeros(ctx.shape)
        _scatter_gradients(ctx.cell_ids, gradients[0].contiguous().numpy(), table_gradient.numpy())
        return table_gradient, None


@kernel
def _assign_ids(
    cells: np.ndarray, code_counts: Any, ids_by_key: np.ndarray, first_indices: np.ndarray, cell_ids: np.ndarray
) -> int:
    distinct_count = 0
    for index in range(len(cells)):
        key = 0
        for axis in range(len(code_counts)):  # All unknown codes of a channel are equivalent.
            key = key * (code_counts[axis] + 1) + min(cells[index, axis], code_counts[axis])
        if ids_by_key[key] < 0:
            ids_by_key[key], first_indices[distinct_count] = distinct_count, index
            distinct_count += 1
        cell_ids[index] = ids_by_key[key]
    return distinct_count


@kernel
def _gather_maps(cell_ids: np.ndarray, table: np.ndarray, maps: np.ndarray) -> None:
    for row, x, y in np.ndindex(maps.shape[:3]):
        total = maps[row, x, y]
        for i in range(KERNEL_SIZE):
            ids = cell_ids[row, x + i, y:]
            a, b, c, d = table[ids[0], i, 0], table[ids[1], i, 1], table[ids[2], i, 2], table[ids[3], i, 3]
            for channel in range(FILTER_COUNT):
                total[channel] += a[channel] + b[channel] + c[channel] + d[channel]


@kernel
def _scatter_gradients(cell_ids: np.ndarray, map_gradients: np.ndarray, table_gradient: np.ndarray) -> None:
    for row, x, y in np.ndindex(map_gradients.shape[:3]):
        gradient = map_gradients[row, x, y]
        for i in range(KERNEL_SIZE):
            for j in range(KERNEL_SIZE):
                entry = table_gradient[cell_ids[row, x + i, y + j], i, j]
                for channel in range(FILTER_COUNT):
                    entry[channel] += gradient[channel]
