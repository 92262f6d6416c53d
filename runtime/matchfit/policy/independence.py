"""A proof that a graph gives each row of a batch the result that the row would get alone.

Testing sample inputs is not sufficient, since a graph may be random, or mix rows only for some values. The proof
propagates the batch axis through every node. A tensor is batched along one axis, or contains sizes that depend on the
batch size, or is independent of the batch. Shapes come from runs with 2 and 3 rows. Two runs suffice because the rules
accept a node only if each length and size that it outputs is, for every batch size, either independent of the batch
size or a positive integer multiple of it.
"""

import hashlib
import math
from dataclasses import replace
from graphlib import TopologicalSorter
from typing import NamedTuple

import numpy as np
import onnx

from matchfit.policy.devices import open_session
from matchfit.policy.layout import Layout
from matchfit.policy.model_file import ModelFile
from matchfit.policy.operators import CONSTANT_ARGUMENT_OPERATORS, RANDOM_OPERATORS, RULES, NodeContext
from matchfit.policy.signature import DYNAMIC

_SIZE_INPUT_INDICES = {
    "ConstantOfShape": 0,
    "Expand": 1,
    "Reshape": 1,
    "Resize": 3,
    "Slice": 2,
}  # The index of that input.
_SIZE_PRESERVING_OPERATORS = {
    "Gather",
    "Identity",
    "Reshape",
    "Slice",
    "Squeeze",
    "Unsqueeze",
}  # They rearrange input 0.
_MAX_EXACT_INTEGER = {"float32": 1 << 24, "float64": 1 << 53, "int32": (1 << 31) - 1, "int64": (1 << 63) - 1}
MAX_BATCH_SIZE = 1 << 14  # The proof holds up to this batch size. Larger sizes could overflow.
_proofs: dict[bytes, tuple[frozenset[str], int]] = {}


class NotBatchableError(Exception):
    """The proof failed, so rows must run one at a time. The message gives the reason."""


class _BatchAxis(NamedTuple):
    axis: int
    outer: int = 1  # After a reshape, the axis may consist of `outer` blocks, each of which contains every row.


def make_batch_dynamic(model: ModelFile, layout: Layout) -> ModelFile:
    """Return the model without the declared shapes that fix its batch size."""
    proto = onnx.ModelProto()
    proto.CopyFrom(model.proto)
    del proto.graph.value_info[:]
    for output in proto.graph.output:
        if output.type.HasField("tensor_type"):
            output.type.tensor_type.ClearField("shape")
    for graph_input in proto.graph.input:
        if not layout.is_dynamic and (axis := layout.input_axes.get(graph_input.name)) is not None:
            graph_input.type.tensor_type.shape.dim[axis].dim_param = "matchfit_batch"
    return replace(model, content=proto.SerializeToString(), proto=proto)


def declares_only_dynamic_batch(model: ModelFile, layout: Layout) -> bool:
    """Return whether the declared shapes already allow any batch size, so that `make_batch_dynamic` is not needed."""
    graph = model.proto.graph
    return (
        layout.is_dynamic
        and not graph.value_info
        and all(
            [index for index, axis in enumerate(output.type.tensor_type.shape.dim) if not axis.dim_value]
            == [layout.output_axes.get(output.name)]
            for output in graph.output
        )
    )


def prove_independent(model: ModelFile, layout: Layout) -> tuple[frozenset[str], int]:
    """Return the constant outputs and the number of values computed for a row, or raise NotBatchableError.

    Training opens one graph with new weights at each evaluation, so results are cached in this process by structure.
    """
    key = _hash_structure(model, layout)
    if key not in _proofs:
        _proofs[key] = _run_proof(model, layout)
    return _proofs[key]


def _hash_structure(model: ModelFile, layout: Layout) -> bytes:
    """Hash all that a proof depends on. That omits float32 weights that are only ever combined with the inputs."""
    source, affected, needed = model.proto, set(layout.input_axes), set[str]()
    for node in source.graph.node:
        is_affected = node.op_type != "Shape" and not affected.isdisjoint(node.input)
        if is_affected:
            affected.update(name for name in node.output if name)
        if not is_affected or node.op_type in CONSTANT_ARGUMENT_OPERATORS or node.op_type == "OneHot":
            needed.update(node.input)
    proto = onnx.ModelProto(graph=source.graph, opset_import=source.opset_import, functions=source.functions)
    digest = hashlib.sha256(repr(replace(layout, sample=None)).encode())
    for tensor in proto.graph.initializer:
        if tensor.data_type == tensor.FLOAT and tensor.name not in needed:
            tensor.ClearField("raw_data")
        elif tensor.data_location == tensor.EXTERNAL:
            digest.update(model.version.encode())
    digest.update(proto.SerializeToString())
    return digest.digest()


def _run_proof(model: ModelFile, layout: Layout) -> tuple[frozenset[str], int]:
    if not model.proto.opset_import:
        raise NotBatchableError("it is in ONNX Runtime's own format, so its graph could not be examined")
    if model.proto.functions:
        raise NotBatchableError("it defines functions, which could mix rows")
    for node in model.proto.graph.node:
        has_graphs = any(attribute.HasField("g") for attribute in node.attribute)
        if node.domain not in ("", "ai.onnx") or has_graphs or "Sequence" in node.op_type:
            raise NotBatchableError(f"its {node.op_type} node could mix rows")
    if all(spec.shared for spec in layout.signature.inputs):
        raise NotBatchableError("its inputs have no batch axis")
    if layout.sample is None:
        raise NotBatchableError("it runs on none of the sample inputs, so it could not be examined")
    for spec in layout.signature.state:
        if DYNAMIC in spec.shape:
            raise NotBatchableError(f"its state {spec.name} changes size")
    nodes = _sort_nodes(model.proto.graph)
    proof = _Proof(model, layout, nodes)
    for node in nodes:
        proof.visit_node(node)
    constant = set()
    for name, axis in layout.output_axes.items():
        if name not in proof.batched and name not in proof.sizes and name not in layout.pairs.values():
            constant.add(name)
        elif axis is None or proof.batched.get(name) != _BatchAxis(axis) or proof.shapes[name][0][axis] != 2:
            raise NotBatchableError(f"its output {name} does not have one row for each row of the batch")
    return frozenset(constant), sum(math.prod(proof.shapes[name][0]) for name in proof.batched) // 2


def _sort_nodes(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """Return the nodes in topological order, which ONNX Runtime does not require of a file."""
    producers = {name: index for index, node in enumerate(graph.node) for name in node.output if name}
    dependencies = {
        index: [producers[name] for name in node.input if name in producers] for index, node in enumerate(graph.node)
    }
    return [graph.node[index] for index in TopologicalSorter(dependencies).static_order()]


class _Proof:
    def __init__(self, model: ModelFile, layout: Layout, nodes: list[onnx.NodeProto]) -> None:
        specs = (*layout.signature.inputs, *layout.signature.state)
        versions = {opset.version for opset in model.proto.opset_import if opset.domain in ("", "ai.onnx")}
        if len(versions) != 1:
            raise NotBatchableError(f"it imports the operator sets {sorted(versions)}, and not exactly one")
        (self.opset,) = versions
        self.shapes_vary = any(spec.shared or DYNAMIC in spec.shape for spec in specs)
        self.shapes, self.values = _trace_graph(model, layout, nodes)
        self.constants = {name: at_two for name, (at_two, _) in self.values.items()}  # `visit_node` removes variables.
        self.batched = {spec.name: _BatchAxis(self._find_batch_axis(spec.name)) for spec in specs if not spec.shared}
        self.sizes: dict[str, np.ndarray] = {}  # For each shape tensor, which values are multiples of the batch size.
        self.variables = set(layout.input_axes)  # Tensors that depend on the inputs' values or dynamic axes.
        self.compared_sizes: dict[
            str, str
        ] = {}  # Maps the output of an Equal node to the shape tensor that it compares.

    def visit_node(self, node: onnx.NodeProto) -> None:
        outputs = [name for name in node.output if name]
        has_rows = any(name in self.batched for name in node.input)
        size_inputs = [index for index, name in enumerate(node.input) if name in self.sizes]
        takes_sizes = size_inputs == [_SIZE_INPUT_INDICES.get(node.op_type)]
        is_variable = not self.variables.isdisjoint(node.input)
        try:
            if node.op_type == "Shape":
                is_variable = is_variable and self.shapes_vary and not size_inputs
                self._record_sizes(outputs[0])
            elif has_rows and (takes_sizes or not size_inputs):
                self.batched |= {name: self._infer_batch_axis(name, node) for name in outputs}
            elif takes_sizes and node.op_type in ("ConstantOfShape", "Expand"):  # Equal in every row.
                self.batched[outputs[0]] = _BatchAxis(self._find_batch_axis(outputs[0]))
            elif size_inputs:
                _require_condition(not has_rows and self._keeps_sizes(node, size_inputs))
                self._record_sizes(outputs[0])
            elif node.op_type in RANDOM_OPERATORS or (node.op_type == "Dropout" and len(node.input) > 2):
                raise NotBatchableError(f"its {node.op_type} node would draw the same numbers for every row")
        except (LookupError, TypeError):  # a rule does not hold, or an argument that it needs is unknown
            raise NotBatchableError(f"its {node.op_type} node, which gives {node.output[0]}, could mix rows") from None
        for name in outputs:
            if is_variable:
                self.variables.add(name)
            if is_variable or name in self.sizes or name in self.batched:
                self.constants.pop(name, None)

    def _record_sizes(self, name: str) -> None:
        """Record a tensor as sizes if it depends on the batch size. Require each such value to be an exact multiple."""
        at_two, at_three = self.values[name]
        if (is_multiple := at_two != at_three).any():
            factors = at_three[is_multiple] - at_two[is_multiple]
            _require_condition((at_two[is_multiple] == 2 * factors).all() and factors.min() > 0)
            _require_condition(factors.max() <= _MAX_EXACT_INTEGER[at_two.dtype.name] // MAX_BATCH_SIZE)
            self.sizes[name] = is_multiple

    def _find_batch_axis(self, name: str) -> int:
        at_two, at_three = self.shapes[name]
        changed_axes = [axis for axis, sizes in enumerate(zip(at_two, at_three, strict=False)) if sizes[0] != sizes[1]]
        if (
            len(at_two) != len(at_three)
            or len(changed_axes) != 1
            or 3 * at_two[changed_axes[0]] != 2 * at_three[changed_axes[0]]
        ):
            raise NotBatchableError(f"its tensor {name} does not have one row for each row of the batch")
        return changed_axes[0]

    def _infer_batch_axis(self, output: str, node: onnx.NodeProto) -> _BatchAxis:
        axes = [self.batched[name].axis if name in self.batched else None for name in node.input]
        rank = len(self.shapes[node.input[0]][0])
        _require_condition(RULES[node.op_type](NodeContext(node, self.opset, axes, rank, self.constants, self.sizes)))
        axis = self._find_batch_axis(output)
        if node.op_type in ("Reshape", "Flatten"):
            return self._infer_reshaped_axis(node, axis)
        sources = {name: self.batched[name] for name in node.input if name in self.batched}
        ((length, outer), *others) = {(self.shapes[name][0][rows.axis], rows.outer) for name, rows in sources.items()}
        _require_condition(not others and length == self.shapes[output][0][axis])
        return _BatchAxis(axis, outer)

    def _infer_reshaped_axis(self, node: onnx.NodeProto, axis: int) -> _BatchAxis:
        """Return the batch axis after a reshape, which preserves the number of blocks of rows in memory order."""
        source, before, after = (
            self.batched[node.input[0]],
            self.shapes[node.input[0]][0],
            self.shapes[node.output[0]][0],
        )
        blocks = math.prod(before[: source.axis]) * source.outer
        outer, remainder = divmod(blocks, math.prod(after[:axis]) or blocks + 1)
        _require_condition(outer > 0 and not remainder and after[axis] % (2 * outer) == 0)
        if self.shapes_vary:  # The rule must hold for all sizes, which an inferred size does not guarantee.
            _require_condition(source == _BatchAxis(0) and axis == 0)
            if node.op_type == "Reshape":
                at_two, at_three = self.values[node.input[1]]
                _require_condition(
                    at_two[0] != at_three[0] or self.constants[node.input[1]][0] == 0
                )  # 0 copies the input's length
        return _BatchAxis(axis, outer)

    def _keeps_sizes(self, node: onnx.NodeProto, size_inputs: list[int]) -> bool:
        """Return whether each output value is constant or proportional to the batch size, for every batch size.

        The values for 2 and 3 rows cannot show that: int(B / 2) is 1 for both.
        """
        operator, inputs = node.op_type, node.input
        at_two, at_three = self.values[node.output[0]]
        if operator == "Cast":
            return at_two.dtype.name in _MAX_EXACT_INTEGER
        if operator == "Equal":  # exporters look for −1 in a shape
            self.compared_sizes[node.output[0]] = inputs[0]
            return size_inputs == [0] and bool((self.constants[inputs[1]] <= 0).all())
        if operator == "Where":
            return inputs[0] in self.constants or (size_inputs == [2] and self.compared_sizes[inputs[0]] == inputs[2])
        if operator == "Mul":
            left, right = (np.not_equal(*self.values[name]) for name in inputs)
            return (
                at_two.dtype.kind == "i"
                and np.array_equal(at_two != at_three, left | right)
                and not (left & right).any()
            )
        if operator in _SIZE_PRESERVING_OPERATORS:
            return all(name in self.constants for name in inputs[1:] if name)
        return operator == "Concat"


def _require_condition(condition: bool) -> None:
    if not condition:
        raise LookupError


def _trace_graph(
    model: ModelFile, layout: Layout, nodes: list[onnx.NodeProto]
) -> tuple[dict[str, list[tuple[int, ...]]], dict[str, list[np.ndarray]]]:
    """Run 2 and 3 rows. Return all shapes, and the values of shape computations and of constant arguments."""
    proto = onnx.ModelProto()
    proto.CopyFrom(model.proto)
    graph, affected, from_shapes, arguments = proto.graph, set(layout.input_axes), set[str](), set[str]()
    for node in nodes:
        outputs = [name for name in node.output if name]
        if node.op_type != "Shape" and affected.intersection(node.input):
            affected.update(outputs)
        elif node.op_type == "Shape" or from_shapes.intersection(node.input):
            from_shapes.update(outputs)
            if node.op_type in ("Mul", "Where"):
                arguments.update(node.input)
        if node.op_type in CONSTANT_ARGUMENT_OPERATORS or (
            node.op_type in ("Equal", "Gather") and node.input[0] in from_shapes
        ):
            arguments.update(node.input[1:])
    dependent = affected | from_shapes
    first_inputs = {node.input[0] for node in nodes if dependent.intersection(node.input)}
    probes = [("Shape", name) for name in (dependent | first_inputs) - {""}]
    probes += [("Identity", name) for name in (from_shapes | arguments) - affected - {""}]
    del graph.output[:]
    for operator, name in probes:
        graph.node.add(op_type=operator, input=[name], output=[f"matchfit {operator} {name}"])
        graph.output.add(name=f"matchfit {operator} {name}")
    try:
        session = open_session(proto.SerializeToString(), model.weights, "cpu", optimize=False)
        runs = [session.run(None, layout.make_sample_batch(rows)) for rows in (2, 3)]
    except Exception:  # ONNX Runtime's errors have no common base
        raise NotBatchableError("it runs on only one row at a time") from None
    results = list(zip(probes, zip(*runs, strict=True), strict=True))
    shapes = {
        name: [tuple(shape.tolist()) for shape in values] for (operator, name), values in results if operator == "Shape"
    }
    return shapes, {name: list(values) for (operator, name), values in results if operator == "Identity"}
