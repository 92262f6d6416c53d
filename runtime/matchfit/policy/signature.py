"""The inputs, outputs and state of a policy, and their validation. The batch is always the first axis."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from matchfit.errors import RequestError

Tensors = dict[str, np.ndarray]
DYNAMIC = -1  # The size of an axis that may differ from step to step.


@dataclass(frozen=True)
class Spec:
    name: str
    dtype: str
    shape: tuple[int, ...]  # The shape of one row.
    shared: bool = False  # The graph's input has no batch axis, so a caller may give one value for all rows.

    def __str__(self) -> str:
        sizes = ["?" if size == DYNAMIC else str(size) for size in self.shape]
        return f"{self.name} {self.dtype} [{', '.join(['B', *sizes])}]"

    @property
    def row_bytes(self) -> int:
        """The size of one row, with each dynamic axis counted as 1."""
        return abs(math.prod(self.shape)) * np.dtype(self.dtype).itemsize

    def zeros(self, batch_size: int) -> np.ndarray:
        """Return a batch of zeros, with size 1 on each dynamic axis."""
        return np.zeros((batch_size, *map(abs, self.shape)), self.dtype)

    def accepts_shape(self, shape: tuple[int, ...]) -> bool:
        """Return whether `shape` is valid for one row."""
        return len(shape) == len(self.shape) and all(
            size > 0 if expected == DYNAMIC else size == expected
            for size, expected in zip(shape, self.shape, strict=True)
        )

    def to_dict(self) -> dict[str, Any]:
        description = {"name": self.name, "dtype": self.dtype, "shape": [DYNAMIC, *self.shape]}
        return description | {"shared": True} if self.shared else description


@dataclass(frozen=True)
class Signature:
    inputs: tuple[Spec, ...]
    outputs: tuple[Spec, ...]
    state: tuple[Spec, ...]  # Named after the graph's state inputs.

    def to_dict(self) -> dict[str, Any]:
        return {group: [spec.to_dict() for spec in specs] for group, specs in vars(self).items()}

    def make_initial_state(self, batch_size: int) -> Tensors:
        """Return zeros. State with a dynamic axis is an object array, whose items are 0 until the first step."""
        return {
            spec.name: np.zeros(batch_size, object) if DYNAMIC in spec.shape else spec.zeros(batch_size)
            for spec in self.state
        }

    def broadcast_initial_state(self, batch_size: int) -> Tensors:
        """Return read-only zeros that take the memory of one row. The state must have a fixed size."""
        return {spec.name: np.broadcast_to(spec.zeros(1), (batch_size, *spec.shape)) for spec in self.state}

    def validate_fixed_state_size(self) -> None:
        for spec in self.state:
            if DYNAMIC in spec.shape:
                raise RequestError("INVALID_ARGUMENT", f"the state {spec} changes size, so it cannot leave the server")


def convert_array(name: str, values: ArrayLike, dtype: str | None) -> np.ndarray:
    """Return `values` as an array of `dtype`, if given. Floats may be rounded; any other change of value is refused."""
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise RequestError("INVALID_ARGUMENT", f"{name} is not an array: {error}") from None
    if dtype is None or array.dtype == dtype:
        return array
    if array.dtype.kind not in "biuf":
        raise RequestError(
            "INVALID_ARGUMENT", f"{name} must be {dtype}, got {array.dtype} {array.ravel()[:3].tolist()}"
        )
    with np.errstate(all="ignore"):
        converted = array.astype(dtype)
    is_changed = ~np.isfinite(converted) if converted.dtype.kind == "f" else converted != array
    if is_changed.any():
        expected = f"finite {dtype}" if converted.dtype.kind == "f" else dtype
        raise RequestError(
            "INVALID_ARGUMENT", f"{name} has the value {array[is_changed][0]}, which is not a valid {expected}"
        )
    return converted


def validate_tensors(specs: Sequence[Spec], tensors: Tensors, batch_size: int) -> Tensors:
    """Return `tensors` with shared inputs broadcast. Require `batch_size` finite rows that match `specs`."""
    for spec in specs:
        array = tensors.get(spec.name)
        if array is None or len(tensors) != len(specs):
            names = [spec.name for spec in specs]
            raise RequestError("INVALID_ARGUMENT", f"expected the tensors {names}, got {str(list(tensors))[:200]}")
        shape = array.shape
        if spec.shared and spec.accepts_shape(
            row := shape[1:] if shape[:1] == (1,) and len(shape) > len(spec.shape) else shape
        ):
            shape = (batch_size, *row)
            tensors = tensors | {spec.name: np.broadcast_to(array, shape)}
        is_valid = shape[:1] == (batch_size,) and (shape[1:] == spec.shape or spec.accepts_shape(shape[1:]))
        if array.dtype != spec.dtype or not is_valid:
            raise RequestError(
                "INVALID_ARGUMENT", f"expected {spec} with B = {batch_size}, got {array.dtype} {list(array.shape)}"
            )
        if array.dtype.kind == "f" and not np.isfinite(array).all():
            raise RequestError("INVALID_ARGUMENT", f"{spec.name} contains NaN or infinity; send finite values")
    return tensors


def validate_rows(rows: ArrayLike, count: int, name: str = "rows") -> np.ndarray:
    """Return `rows` as an array of unique indices that are less than `count`."""
    array = np.asarray(rows)
    indices = array.tolist() if array.ndim == 1 and array.dtype.kind in "iu" and len(array) <= count else []
    if not indices or min(indices) < 0 or max(indices) >= count or len(set(indices)) < len(indices):
        message = f"{name} must contain unique sequence indices in [0, {count - 1}], got {array.ravel()[:20].tolist()}"
        raise RequestError("INVALID_ARGUMENT", message)
    return array


def get_batch_size(specs: Sequence[Spec], tensors: Tensors) -> int:
    """Return the batch size of `tensors`, which have not been validated yet."""
    batch_size = 1
    for spec in specs:
        if (array := tensors.get(spec.name)) is not None and array.ndim == len(spec.shape) + 1:
            batch_size = max(batch_size, len(array))
    return batch_size


def count_bytes(tensors: Tensors) -> int:
    """Return the total size of `tensors`, including the items of object arrays."""
    total = 0
    for array in tensors.values():
        total += sum(getattr(row, "nbytes", 0) for row in array) if array.dtype.hasobject else array.nbytes
    return total


def select_rows(tensors: Tensors, rows: np.ndarray | slice) -> Tensors:
    return {name: array[rows] for name, array in tensors.items()}


def concatenate_tensors(parts: Sequence[Tensors]) -> Tensors:
    if len(parts) == 1:
        return parts[0]
    try:
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    except (KeyError, ValueError):
        raise RequestError("INVALID_ARGUMENT", "the rows' outputs differ in shape; step them separately") from None


def group_rows(keys: np.ndarray) -> list[tuple[Any, np.ndarray | slice]]:
    """Return each distinct item of the object array `keys`, with the rows where it occurs."""
    distinct_keys = dict.fromkeys(keys.tolist())
    return [(key, np.flatnonzero(keys == key) if len(distinct_keys) > 1 else slice(None)) for key in distinct_keys]


def merge_rows(parts: Sequence[tuple[Any, Tensors]]) -> Tensors:
    """Combine (row indices, tensors) parts into one batch that is ordered by row index."""
    if len(parts) == 1:
        return parts[0][1]
    order = np.argsort(np.concatenate([rows for rows, _ in parts]))
    return select_rows(concatenate_tensors([tensors for _, tensors in parts]), order)
