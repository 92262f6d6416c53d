"""Operations on nested collections of tensors."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

TensorDict = dict[str, Tensor]


def list_tensors(tree: Any) -> list[Tensor]:
    """Return the leaves of nested dictionaries and tuples. A dictionary's are in the order of its sorted keys."""
    if isinstance(tree, Tensor):
        return [tree]
    branches = [tree[key] for key in sorted(tree)] if isinstance(tree, dict) else tree
    return [leaf for branch in branches for leaf in list_tensors(branch)]


def map_tensors(function: Callable[[Tensor], Tensor], tree: Any) -> Any:
    """Return `tree` with `function` applied to each leaf."""
    if isinstance(tree, Tensor):
        return function(tree)
    if isinstance(tree, dict):
        return {name: map_tensors(function, branch) for name, branch in tree.items()}
    return getattr(type(tree), "_make", tuple)(map_tensors(function, branch) for branch in tree)


def copy_tensors(source: Any, destination: Any) -> None:
    """Copy each leaf of `source` into the corresponding leaf of `destination`."""
    for source_leaf, destination_leaf in zip(list_tensors(source), list_tensors(destination), strict=True):
        destination_leaf.copy_(source_leaf)


def concatenate_tensors(trees: Sequence[Any]) -> Any:
    """Return a tree whose leaves are the corresponding leaves of `trees`, concatenated along the first axis."""
    if isinstance(first := trees[0], Tensor):
        return torch.cat(list(trees))
    if isinstance(first, dict):
        return {name: concatenate_tensors([tree[name] for tree in trees]) for name in first}
    return getattr(type(first), "_make", tuple)(map(concatenate_tensors, zip(*trees, strict=True)))


def to_tensors(arrays: dict[str, np.ndarray]) -> TensorDict:
    return {name: torch.from_numpy(array) for name, array in arrays.items()}


def zero_rows(tensors: TensorDict, mask: Tensor) -> TensorDict:
    """Return `tensors` with zeros where `mask`, which has their leading shape, is true."""
    return {
        name: tensor.masked_fill(mask.view(*mask.shape, *[1] * (tensor.dim() - mask.dim())), 0)
        for name, tensor in tensors.items()
    }


def flatten_time(tensors: TensorDict) -> TensorDict:
    """Reshape each tensor from [T, B, ...] to [T × B, ...]."""
    return {name: tensor.flatten(0, 1) for name, tensor in tensors.items()}


def register_constants(module: nn.Module, **constants: Tensor) -> None:
    """Register buffers that move with `module` but are not part of its `state_dict`."""
    for name, tensor in constants.items():
        module.register_buffer(name, tensor, persistent=False)
