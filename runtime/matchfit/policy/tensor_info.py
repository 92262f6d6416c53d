"""The declared inputs and outputs of a graph, and detection of their batch axes."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from matchfit.rpc.codec import DTYPES

_BATCH_SYMBOL = re.compile(r"batch|^bs?$", re.IGNORECASE)
_TIME_SYMBOL = re.compile(r"seq|time|len|frame|step|^[tl]$", re.IGNORECASE)


@dataclass(frozen=True)
class TensorInfo:
    name: str
    dtype: str  # NumPy's name for a numeric tensor, and ONNX's otherwise.
    dims: tuple[int | str | None, ...]  # A size, a symbol or None for each axis.

    @classmethod
    def from_node_arg(cls, node_arg: Any) -> Self:
        """Convert ONNX Runtime's description of an input or output."""
        match = re.fullmatch(r"(?:optional\()?tensor\((\w+)\)+", node_arg.type)
        dtype = {"float": "float32", "double": "float64"}.get(match[1], match[1]) if match else node_arg.type
        return cls(node_arg.name, dtype, tuple(node_arg.shape))

    @property
    def is_numeric(self) -> bool:
        return self.dtype in DTYPES

    @property
    def dynamic_axes(self) -> list[int]:
        return [axis for axis, size in enumerate(self.dims) if not isinstance(size, int)]

    def find_named_axes(self, pattern: re.Pattern[str]) -> list[int]:
        """Return the dynamic axes whose symbol matches, ignoring the tensor's name that exporters prepend to it."""
        return [
            axis for axis in self.dynamic_axes if pattern.search(str(self.dims[axis]).removeprefix(f"{self.name}_dy"))
        ]

    @property
    def batch_axis_candidates(self) -> list[int]:
        """The dynamic axes that could be the batch axis."""
        return self.find_named_axes(_BATCH_SYMBOL) or [
            axis for axis in self.dynamic_axes if axis not in self.find_named_axes(_TIME_SYMBOL)
        ]


def find_dynamic_batch_axis(tensor: TensorInfo, inputs: Sequence[TensorInfo]) -> int | None:
    """Return the dynamic axis of `tensor` that is the batch axis, or None."""
    if not (candidates := tensor.batch_axis_candidates):
        return None
    if tensor.find_named_axes(_BATCH_SYMBOL):
        return candidates[0]
    batch_symbols = {
        other.dims[other.batch_axis_candidates[0]] for other in inputs if len(other.batch_axis_candidates) == 1
    } - {None}
    axis = next((axis for axis in candidates if tensor.dims[axis] in batch_symbols), candidates[0])
    if tensor.dims[0] != 1:
        return axis
    # [1, ?, H] is a recurrent layer's state if the other inputs have a batch too, and else one sequence of any length.
    others = [other for other in inputs if other is not tensor and other.dims]
    is_recurrent_state = others and all(other.batch_axis_candidates for other in others) and axis < len(tensor.dims) - 1
    return axis if is_recurrent_state else None


def find_fixed_batch_axis(dims: Sequence[int | str | None], is_state: bool = False) -> int | None:
    """Return the axis of a batch that is fixed at 1. ONNX's recurrent state has shape [layers, batch, size]."""
    if is_state and len(dims) == 3 and dims[1] == 1:
        return 1
    return 0 if dims and dims[0] == 1 else None
