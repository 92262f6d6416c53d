"""The condition under which each ONNX operator treats the rows of a batch independently.

independence.py applies these rules. It has already checked that each output has one batch axis, of the same length as
the inputs', which excludes reductions and concatenations across rows. A rule must exclude the operations along the
batch axis that preserve its length, such as a softmax or a reversal. An operator with no rule is assumed to mix rows.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

_SLICE_END = (1 << 31) - 1  # exporters write this or more for "to the end"


@dataclass(frozen=True)
class NodeContext:
    """A node, and what the proof has established about its inputs."""

    node: onnx.NodeProto
    opset: int
    axes: list[int | None]  # The batch axis of each input, or None if it is not batched.
    rank: int  # The rank of the first input.
    values: dict[str, np.ndarray]  # The tensors that depend on neither the values nor the shapes of the graph's inputs.
    sizes: dict[str, np.ndarray]  # For each shape tensor, which of its values are multiples of the batch size.

    def get_attribute(self, name: str, default: Any = None) -> Any:
        for attribute in self.node.attribute:
            if attribute.name == name:
                return attribute.s.decode() or list(attribute.ints) or attribute.i  # A proto3 writer omits a 0.
        return default

    def get_argument(self, index: int, name: str, default: Any = None) -> Any:
        """Return the input at `index`, or the attribute `name` of earlier opsets. Raises KeyError if not constant."""
        if index < len(self.node.input) and self.node.input[index]:
            return self.values[self.node.input[index]].ravel().tolist()
        return self.get_attribute(name, default)

    def is_constant(self, index: int) -> bool:
        """Return whether the input at `index` is constant or omitted."""
        return all(name in self.values for name in self.node.input[index : index + 1] if name)

    def get_axis(self, default: int) -> int:
        return self.get_attribute("axis", default) % self.rank

    @property
    def batch_axis(self) -> int:
        """The batch axis of the first input, or −1 unless that is the only batched input."""
        first, *others = self.axes
        return first if first is not None and all(axis is None for axis in others) else -1


def _check_softmax(op: NodeContext) -> bool:
    return op.batch_axis != op.get_axis(-1) if op.opset >= 13 else op.batch_axis < op.get_axis(1)


def _check_slice(op: NodeContext) -> bool:
    """Require the full batch axis, and that no other axis ends at a multiple of the batch size."""
    axes = op.get_argument(3, "axes") or range(len(op.get_argument(1, "starts")))
    ends_name = op.node.input[2] if len(op.node.input) > 2 else ""
    for index, axis in enumerate(axes):
        ends_at_batch_size = ends_name in op.sizes and op.sizes[ends_name][index]
        if axis % op.rank == op.batch_axis:
            start, step = op.get_argument(1, "starts")[index], op.get_argument(4, "steps", [1] * len(axes))[index]
            if (start, step) != (0, 1) or not (ends_at_batch_size or op.get_argument(2, "ends")[index] >= _SLICE_END):
                return False
        elif ends_at_batch_size:
            return False
    return op.batch_axis >= 0


def _check_pad(op: NodeContext) -> bool:
    pads, axes = op.get_argument(1, "pads"), op.get_argument(3, "axes", range(op.rank))
    positions = [position for position, axis in enumerate(axes) if axis % op.rank == op.batch_axis]
    return op.batch_axis >= 0 and not any(pads[position] or pads[position + len(axes)] for position in positions)


def _check_gather(op: NodeContext) -> bool:
    """Accept indexing within each row, and lookups of each row's indices in a constant table."""
    table, indices = op.axes
    return table is None or (indices is None and table != op.get_axis(0))


def _check_gather_elements(op: NodeContext) -> bool:
    table, indices = op.axes
    return indices == op.get_axis(0) if table is None else table == indices != op.get_axis(0)


def _check_recurrent(op: NodeContext) -> bool:
    """Accept batched sequences and initial states, but not batched weights."""
    sequences, initial_h, initial_c = 0, 5, 6
    batch_axis = 0 if op.get_attribute("layout") else 1
    return op.axes[sequences] == batch_axis and all(
        axis is None or (index in (sequences, initial_h, initial_c) and axis == batch_axis)
        for index, axis in enumerate(op.axes)
    )


def _check_einsum(op: NodeContext) -> bool:
    terms = op.get_attribute("equation").replace(" ", "").partition("->")[0].split(",")
    letters = {term[axis] for term, axis in zip(terms, op.axes, strict=True) if axis is not None}
    return len(letters) == 1 and not any("." in term for term in terms)


def _check_batch_first(op: NodeContext) -> bool:
    """Accept a convolution or similar. A second output would hold batch statistics or batch-wide indices."""
    return op.batch_axis == 0 and len(op.node.output) == 1 and not op.get_attribute("training_mode")


def _check_resize(op: NodeContext) -> bool:
    """The scale of the batch axis must be exactly 1: a scale of 1.2 keeps the length of 2 rows and of 3."""
    if op.batch_axis != 0 or op.get_attribute("keep_aspect_ratio_policy", "stretch") != "stretch":
        return False
    if op.get_attribute("coordinate_transformation_mode") in ("tf_crop_and_resize", "tf_half_pixel_for_nn"):
        return False
    if op.rank < 4 and op.get_attribute("mode", "nearest") != "nearest":
        return False  # the kernel interpolates along axis 0 too, and 0 × infinity from the next row is NaN
    scales = op.get_argument(1 if op.opset < 11 else 2, "scales", [])
    axes = op.get_attribute("axes") or range(op.rank)
    is_multiple = op.sizes.get(op.node.input[-1], ())
    if any(axis % op.rank for axis, multiple in zip(axes, is_multiple, strict=False) if multiple):
        return False  # `sizes` stretches another axis to the batch size
    return all(scale == 1 for axis, scale in zip(axes, scales, strict=False) if axis % op.rank == 0)


def _check_quantize(op: NodeContext) -> bool:
    """A block along the batch axis would take its scale from the row's index."""
    return op.batch_axis >= 0 and not (op.get_attribute("block_size") and op.batch_axis == op.get_axis(1))


RANDOM_OPERATORS = {
    "RandomNormal",
    "RandomNormalLike",
    "RandomUniform",
    "RandomUniformLike",
    "Multinomial",
    "Bernoulli",
}
_SAFE_IF_SHAPES_MATCH = """
    Abs Acos Acosh Add And Asin Asinh Atan Atanh Bernoulli BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Cast Ceil
    Celu Cos Cosh Div Dropout Elu Equal Erf Exp Floor Gelu Gemm Greater GreaterOrEqual HardSigmoid HardSwish
    Identity IsInf IsNaN LeakyRelu Less LessOrEqual Log MatMul Max Mean Min Mish Mod Mul Neg Not Or PRelu Pow
    RandomNormalLike RandomUniformLike Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Sqrt
    Sub Sum Swish Tan Tanh ThresholdedRelu Where Xor
"""
_SAFE_IF_ONLY_FIRST_INPUT_IS_BATCHED = "ArgMax ArgMin CastLike Clip Expand Flatten OneHot Reshape Transpose"
_SAFE_IF_SECOND_INPUT_IS_CONSTANT = """
    ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare
    Tile Unsqueeze
"""
_BATCH_FIRST = """
    AveragePool BatchNormalization Conv ConvTranspose DepthToSpace GlobalAveragePool GlobalLpPool GlobalMaxPool
    GroupNormalization InstanceNormalization LRN LpPool MaxPool Multinomial SpaceToDepth
"""
# The proof reads the values of these operators' inputs, except for the first.
CONSTANT_ARGUMENT_OPERATORS = {"CumSum", "Pad", "Reshape", "Resize", "Slice", "Squeeze", "Upsample"}
CONSTANT_ARGUMENT_OPERATORS.update(_SAFE_IF_SECOND_INPUT_IS_CONSTANT.split())

RULES: dict[str, Callable[[NodeContext], bool]] = {
    **dict.fromkeys(_SAFE_IF_SHAPES_MATCH.split(), lambda op: True),
    **dict.fromkeys(_SAFE_IF_ONLY_FIRST_INPUT_IS_BATCHED.split(), lambda op: op.batch_axis >= 0),
    **dict.fromkeys(_SAFE_IF_SECOND_INPUT_IS_CONSTANT.split(), lambda op: op.batch_axis >= 0 and op.is_constant(1)),
    **dict.fromkeys(_BATCH_FIRST.split(), _check_batch_first),
    **dict.fromkeys(("Resize", "Upsample"), _check_resize),
    **dict.fromkeys(("QuantizeLinear", "DequantizeLinear"), _check_quantize),
    **dict.fromkeys(("Softmax", "LogSoftmax", "Hardmax"), _check_softmax),
    **dict.fromkeys(("LSTM", "GRU", "RNN"), _check_recurrent),
    **dict.fromkeys(("LayerNormalization", "RMSNormalization"), lambda op: 0 <= op.batch_axis < op.get_axis(-1)),
    **dict.fromkeys(("LpNormalization", "TopK"), lambda op: 0 <= op.batch_axis != op.get_axis(-1)),
    "Concat": lambda op: op.get_axis(0) not in op.axes,
    "CumSum": lambda op: 0 <= op.batch_axis != op.get_argument(1, "axis")[0] % op.rank,
    "Einsum": _check_einsum,
    "Gather": _check_gather,
    "GatherElements": _check_gather_elements,
    "Pad": _check_pad,
    "ScatterElements": lambda op: len(set(op.axes)) == 1 and op.axes[0] != op.get_axis(0),
    "Slice": _check_slice,
    "Split": lambda op: 0 <= op.batch_axis != op.get_axis(0),
    "Squeeze": lambda op: op.batch_axis >= 0 and bool(op.get_argument(1, "axes")),  # else it would drop a batch of 1
    "Trilu": lambda op: 0 <= op.batch_axis < op.rank - 2,
}
