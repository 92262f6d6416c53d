"""Validation of the `action_mask` input, which marks the legal actions of each row."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

from matchfit.errors import RequestError
from matchfit.policy.signature import Signature

ACTION_MASK = "action_mask"
SIZES_KEY = "action_mask_sizes"  # In the metadata: the width of each action group, if the mask has several.


def get_group_offsets(signature: Signature, metadata: Mapping[str, Any]) -> list[int]:
    """Return the first column of each action group, or [] if the model has no mask. Raises ValueError."""
    spec = next((spec for spec in signature.inputs if spec.name == ACTION_MASK), None)
    if not spec or spec.dtype != "bool" or len(spec.shape) != 1:
        return []
    if (sizes := metadata.get(SIZES_KEY)) is None:
        return [0]
    is_valid = isinstance(sizes, list) and all(type(size) is int and size > 0 for size in sizes)
    if not is_valid or sum(sizes) != spec.shape[0]:
        raise ValueError(f"{SIZES_KEY} must be positive integers that sum to {spec.shape[0]}, got {sizes}")
    return [0, *itertools.accumulate(sizes[:-1])]


def validate_action_mask(mask: np.ndarray, group_offsets: list[int]) -> None:
    """Require a legal action in every group of every row."""
    has_legal_action = np.logical_or.reduceat(mask, group_offsets, axis=1)
    if not has_legal_action.all():
        row, group = np.argwhere(~has_legal_action)[0]
        location = f"row {row}" if len(group_offsets) == 1 else f"row {row}, action group {group}"
        raise RequestError("INVALID_ARGUMENT", f"{ACTION_MASK} has no legal action in {location}; set one to true")
