"""The mapping between batch-first tensors and a graph's own layout, found by running the graph on sample rows."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnxruntime as ort

from matchfit.policy.signature import DYNAMIC, Signature, Spec, Tensors
from matchfit.policy.state_pairs import find_exported_pairs, find_pairs
from matchfit.policy.tensor_info import TensorInfo, find_dynamic_batch_axis, find_fixed_batch_axis

Axes = dict[str, int | None]  # The batch axis of each tensor, or None if it has none.

# A graph may accept only some lengths or values, such as 512 samples at 16,000 Hz. These are tried in turn.
_DYNAMIC_SIZES = (8, 64, 256, 512, 224, 1, 4096)
_FILL_VALUES = (0, 1, 16_000)
_MAX_SAMPLE_VALUES = 1 << 22


@dataclass(frozen=True)
class Layout:
    signature: Signature
    pairs: dict[str, str]  # Maps each state input to the output that gives its next value.
    input_axes: Axes
    output_axes: Axes
    is_dynamic: bool  # False if the graph's batch size is fixed at 1, or it has no batch axis.
    sample: Tensors | None  # One valid row in the graph's own layout, or None if none was found.
    sample_output_bytes: int
    omitted_outputs: tuple[str, ...]  # The outputs that are not numeric tensors.

    def make_sample_batch(self, batch_size: int) -> Tensors:
        """Return the sample row repeated `batch_size` times, in the graph's own layout."""
        shared = {spec.name for spec in self.signature.inputs if spec.shared}
        return _repeat_rows(
            self.sample or {}, {n: axis for n, axis in self.input_axes.items() if n not in shared}, batch_size
        )


def read_layout(
    session: ort.InferenceSession, explicit_pairs: Mapping[str, str], is_exported: bool, has_variable_shapes: bool
) -> Layout:
    """Return the graph's layout, or raise ValueError if it is not supported.

    `has_variable_shapes` is true if the values of the inputs can change the shapes of the outputs.
    """
    inputs, declared = (
        list(map(TensorInfo.from_node_arg, args)) for args in (session.get_inputs(), session.get_outputs())
    )
    outputs = [tensor for tensor in declared if tensor.is_numeric]
    for tensor in (*inputs, *(() if outputs else declared)):
        if not tensor.is_numeric:
            raise ValueError(f"{tensor.name} is a {tensor.dtype}, and only numeric tensors are supported")
    if not inputs:
        raise ValueError("it has no input")
    batch_axes = {tensor.name: find_dynamic_batch_axis(tensor, inputs) for tensor in inputs}
    is_dynamic = any(axis is not None for axis in batch_axes.values())
    inputs = [_set_unit_batch(tensor, batch_axes[tensor.name]) for tensor in inputs]
    may_take_sizes = any(tensor.dtype in ("int32", "int64") and batch_axes[tensor.name] is None for tensor in inputs)
    has_variable_shapes = has_variable_shapes or may_take_sizes or any(tensor.dynamic_axes for tensor in inputs)

    sample, results = _find_sample(session, inputs, outputs)
    doubled = _try_run(session, outputs, _repeat_rows(sample, batch_axes, 2)) if sample and is_dynamic else {}
    output_axes = {
        tensor.name: _find_output_axis(tensor, results.get(tensor.name), doubled.get(tensor.name)) for tensor in outputs
    }
    observed = [replace(tensor, dims=results[tensor.name].shape) if results else tensor for tensor in outputs]
    observed = [_set_unit_batch(tensor, output_axes[tensor.name]) for tensor in observed]
    pairs = (find_exported_pairs if is_exported else find_pairs)(inputs, observed, explicit_pairs)

    input_axes, observation_specs, state_specs = dict(batch_axes), [], []
    for tensor in inputs:
        if batch_axes[tensor.name] is None:
            input_axes[tensor.name] = find_fixed_batch_axis(tensor.dims, is_state=tensor.name in pairs)
        axis = input_axes[tensor.name]
        if tensor.name in pairs:
            state_output = next(output for output in outputs if output.name == pairs[tensor.name])
            state_specs.append(_make_spec(_resolve_state_shape(tensor, state_output), axis))
            if results and results[state_output.name].ndim == len(tensor.dims):
                output_axes[state_output.name] = axis
        else:
            is_shared = batch_axes[tensor.name] is None if is_dynamic else axis is None
            observation_specs.append(replace(_make_spec(tensor, axis), shared=is_shared))
    hidden = set(pairs.values()) if len(set(pairs.values())) < len(outputs) else set()  # A cell outputs only state.
    output_specs = [
        _make_spec(_mark_dynamic_axes(actual, tensor) if has_variable_shapes else actual, output_axes[tensor.name])
        for tensor, actual in zip(outputs, observed, strict=True)
        if tensor.name not in hidden
    ]
    return Layout(
        Signature(tuple(observation_specs), tuple(output_specs), tuple(state_specs)),
        pairs,
        input_axes,
        output_axes,
        is_dynamic,
        sample,
        sum(array.nbytes for array in results.values()),
        tuple(tensor.name for tensor in declared if not tensor.is_numeric),
    )


def _set_unit_batch(tensor: TensorInfo, axis: int | None) -> TensorInfo:
    return replace(tensor, dims=tuple(1 if index == axis else size for index, size in enumerate(tensor.dims)))


def _resolve_state_shape(state_input: TensorInfo, state_output: TensorInfo) -> TensorInfo:
    """Return `state_input` with the sizes that only `state_output` declares."""
    if len(state_input.dims) != len(state_output.dims):
        return state_input
    sizes = zip(state_input.dims, state_output.dims, strict=True)
    return replace(state_input, dims=tuple(size if isinstance(size, int) else other for size, other in sizes))


def _mark_dynamic_axes(actual: TensorInfo, declared: TensorInfo) -> TensorInfo:
    """Return `actual` with None for each size that `declared` does not confirm."""
    if len(declared.dims) != len(actual.dims):
        return replace(actual, dims=declared.dims or (None,) * len(actual.dims))
    sizes = zip(actual.dims, declared.dims, strict=True)
    return replace(actual, dims=tuple(size if size == other else None for size, other in sizes))


def _make_spec(tensor: TensorInfo, axis: int | None) -> Spec:
    sizes = [size if isinstance(size, int) else DYNAMIC for index, size in enumerate(tensor.dims) if index != axis]
    return Spec(tensor.name, tensor.dtype, tuple(sizes))


def _repeat_rows(row: Tensors, axes: Axes, batch_size: int) -> Tensors:
    return {
        name: array if axes.get(name) is None else array.repeat(batch_size, axes[name]) for name, array in row.items()
    }


def _try_run(session: ort.InferenceSession, outputs: Sequence[TensorInfo], feed: Tensors) -> Tensors:
    names = [tensor.name for tensor in outputs]
    try:
        return dict(zip(names, session.run(names, feed), strict=True))
    except Exception:  # ONNX Runtime's errors have no common base
        return {}


def _find_sample(
    session: ort.InferenceSession, inputs: Sequence[TensorInfo], outputs: Sequence[TensorInfo]
) -> tuple[Tensors | None, Tensors]:
    """Return one row that the graph accepts, and its outputs."""
    dynamic_sizes = _DYNAMIC_SIZES if any(tensor.dynamic_axes for tensor in inputs) else (1,)
    for fill, dynamic_size in itertools.product(_FILL_VALUES, dynamic_sizes):
        shapes = [[size if isinstance(size, int) else dynamic_size for size in tensor.dims] for tensor in inputs]
        if dynamic_size > _DYNAMIC_SIZES[0] and sum(map(math.prod, shapes)) > _MAX_SAMPLE_VALUES:
            continue
        feed = {
            tensor.name: np.full(shape, fill if math.prod(shape) == 1 else min(fill, 1)).astype(tensor.dtype)
            for tensor, shape in zip(inputs, shapes, strict=True)
        }
        if results := _try_run(session, outputs, feed):
            return feed, results
    return None, {}


def _find_output_axis(tensor: TensorInfo, single: np.ndarray | None, double: np.ndarray | None) -> int | None:
    """Return the axis that differs between the outputs for one row and for two. Declared shapes are unreliable."""
    if single is None:
        axis = find_dynamic_batch_axis(tensor, ())
        return find_fixed_batch_axis(tensor.dims) if axis is None else axis
    if double is not None and single.ndim == double.ndim:
        changed_axes = [axis for axis in range(single.ndim) if (single.shape[axis], double.shape[axis]) == (1, 2)]
        if changed_axes:
            return changed_axes[0]
    return find_fixed_batch_axis(single.shape)
