"""Running a model with its recurrent state on the GPU, through I/O binding.

The graph is extended to gather its state from a table on the device, and to scatter the next state into that table in
place. A sequence owns two rows of the table and alternates between them, so a step takes effect only if its caller
keeps the returned phase. On the host, a sequence's state is just its slot and its phase, where phase 0 selects zeros.

Batches are padded to a few fixed sizes. A small size runs as a CUDA graph if that is measured to be faster.
"""

import weakref
from contextlib import suppress

import numpy as np
import onnx
import onnxruntime as ort
from onnx.helper import make_node, make_tensor_value_info, np_dtype_to_tensor_dtype

from matchfit.policy.devices import measure_seconds, open_session
from matchfit.policy.last_action import LAST_ACTION_STATE
from matchfit.policy.layout import Layout
from matchfit.policy.model_file import ModelFile
from matchfit.policy.operators import RANDOM_OPERATORS
from matchfit.policy.signature import Spec, Tensors, concatenate_tensors, select_rows

SLOT, _PHASE = "matchfit slot", "matchfit phase"
_READ, _WRITE = Spec("matchfit read", "int64", ()), Spec("matchfit write", "int64", (1,))
_ZERO_ROW, _PADDING_ROW = 0, 1  # Slot 0 is reserved for these two rows.
_BATCH_SIZES = (8, 64, 256, 1024, 4096)
_MAX_GRAPH_BATCH_SIZE = 256  # Above this, kernel launches are a negligible part of a step.
_MAX_TABLE_BYTES, _MAX_BATCH_BYTES = 128 << 20, 1 << 30
# A replayed CUDA graph would repeat these operators' random seeds, or reuse their host buffers.
_UNCAPTURABLE_OPERATORS = RANDOM_OPERATORS | {"Dropout", "GRU", "LSTM", "RNN"}


class DeviceRunner:
    """Runs a batched model whose tensors have fixed shapes. Create it and call `run` on one thread.

    Args:
        file: The model, with a dynamic batch axis.
        layout: The model's layout.
        device: "cuda", or "cpu" for tests.
        max_rows: The largest number of sequences to keep on the device.
        row_cost: The bytes of intermediate tensors for one row.
    """

    def __init__(self, file: ModelFile, layout: Layout, device: str, max_rows: int, row_cost: int) -> None:
        self._layout, self._device, signature = layout, device, layout.signature
        self._host_specs = [spec for spec in signature.state if spec.name == LAST_ACTION_STATE]  # Callers write this.
        table_specs = [spec for spec in signature.state if spec not in self._host_specs]
        slot_count = min(max_rows, _MAX_TABLE_BYTES // max(1, 2 * sum(spec.row_bytes for spec in table_specs)))
        self._free_slots = list(range(slot_count, 0, -1)) if table_specs else []
        self._tables = {spec.name: self._allocate_tensor(spec, 2 * slot_count + 2) for spec in table_specs}
        self._input_specs = [*signature.inputs, *self._host_specs, *((_READ, _WRITE) if table_specs else ())]
        self._output_specs = {spec.name: spec for spec in signature.outputs}
        self._output_specs |= {layout.pairs[spec.name]: spec for spec in self._host_specs}
        model = _add_state_tables(file.proto, layout, table_specs)
        session = open_session(model, file.weights, device)
        can_capture = device == "cuda" and all(n.op_type not in _UNCAPTURABLE_OPERATORS for n in file.proto.graph.node)
        self._bindings: dict[int, _Binding] = {}
        self.graph_batch_sizes: list[int] = []
        for size in [size for size in _BATCH_SIZES if size * row_cost <= _MAX_BATCH_BYTES or size == _BATCH_SIZES[0]]:
            binding = self._bindings[size] = self._make_binding(session, size)
            if can_capture and size <= _MAX_GRAPH_BATCH_SIZE:
                with suppress(Exception):  # ONNX Runtime cannot capture a graph that has a node on the CPU.
                    graphed = self._make_binding(open_session(model, file.weights, device, use_cuda_graph=True), size)
                    if measure_seconds(graphed.run) < 0.9 * measure_seconds(binding.run):
                        self._bindings[size] = graphed
                        self.graph_batch_sizes.append(size)

    def allocate_state(self, count: int) -> Tensors | None:
        """Return the initial state of `count` sequences, or None if the table is full. Dropping it frees its slots."""
        if count > len(self._free_slots):
            return None
        slots = [self._free_slots.pop() for _ in range(count)]
        state = {SLOT: np.array(slots), _PHASE: np.zeros(count, np.int8)}
        weakref.finalize(state[SLOT], self._free_slots.extend, slots)
        return state | {spec.name: spec.zeros(count) for spec in self._host_specs}

    def accepts_state(self, state: Tensors) -> bool:
        return SLOT in state or not self._tables

    def run(self, inputs: Tensors, state: Tensors) -> tuple[Tensors, Tensors]:
        feed, next_state = inputs | state, {}
        if self._tables:
            slots, phases = feed.pop(SLOT), feed.pop(_PHASE)
            next_state = {SLOT: slots, _PHASE: 1 + phases % 2}
            feed[_READ.name] = np.where(phases == 0, _ZERO_ROW, 2 * slots + phases - 1)
            feed[_WRITE.name] = (2 * slots + phases % 2)[:, None]
        batch_size, max_size = len(next(iter(feed.values()))), max(self._bindings)
        parts = [select_rows(feed, slice(start, start + max_size)) for start in range(0, batch_size, max_size)]
        results = concatenate_tensors([self._run_padded(part) for part in parts])
        next_state |= {spec.name: results[self._layout.pairs[spec.name]].copy() for spec in self._host_specs}
        return {spec.name: results[spec.name] for spec in self._layout.signature.outputs}, next_state

    def _run_padded(self, feed: Tensors) -> Tensors:
        batch_size = len(next(iter(feed.values())))
        size = next(size for size in self._bindings if size >= batch_size)
        binding, rows = self._bindings[size], np.minimum(np.arange(size), batch_size - 1)
        for name, array in select_rows(feed, rows).items():
            if name == _WRITE.name:
                array[batch_size:] = _PADDING_ROW
            binding.inputs[name].update_inplace(np.ascontiguousarray(array))
        binding.run()
        return {name: binding.outputs[name].numpy()[:batch_size].copy() for name in self._output_specs}

    def _allocate_tensor(self, spec: Spec, row_count: int) -> ort.OrtValue:
        return ort.OrtValue.ortvalue_from_numpy(spec.zeros(row_count), self._device)

    def _make_binding(self, session: ort.InferenceSession, size: int) -> "_Binding":
        inputs = {spec.name: self._allocate_tensor(spec, size) for spec in self._input_specs}
        outputs = {name: self._allocate_tensor(spec, size) for name, spec in self._output_specs.items()}
        for name, table in self._tables.items():
            inputs[f"{name} table"] = outputs[f"{name} next table"] = table
            inputs[_WRITE.name].update_inplace(np.full((size, 1), _PADDING_ROW))
        binding = _Binding(session, inputs, outputs)
        binding.run()  # This captures a CUDA graph.
        return binding


class _Binding:
    """A session with fixed buffers for its inputs and outputs."""

    def __init__(self, session: ort.InferenceSession, inputs: dict, outputs: dict) -> None:
        self.inputs, self.outputs, self._session, self._binding = inputs, outputs, session, session.io_binding()
        for name, value in outputs.items():
            self._binding.bind_ortvalue_output(name, value)

    def run(self) -> None:
        for name, value in self.inputs.items():  # Binding copies an input whose consumer is on the CPU.
            self._binding.bind_ortvalue_input(name, value)
        self._session.run_with_iobinding(self._binding)


def _add_state_tables(source: onnx.ModelProto, layout: Layout, specs: list[Spec]) -> bytes:
    """Return the model with each state in `specs` replaced by a table, and the row indices to read and to write."""
    model = onnx.ModelProto()
    model.CopyFrom(source)
    graph, visible_names = model.graph, {spec.name for spec in layout.signature.outputs}

    def make_info(name: str, spec: Spec) -> onnx.ValueInfoProto:
        return make_tensor_value_info(name, np_dtype_to_tensor_dtype(np.dtype(spec.dtype)), [None, *spec.shape])

    for spec in specs:
        name, output_name, table = spec.name, layout.pairs[spec.name], f"{spec.name} table"
        graph.input.remove(next(info for info in graph.input if info.name == name))
        if output_name not in visible_names:
            graph.output.remove(next(info for info in graph.output if info.name == output_name))
        graph.input.append(make_info(table, spec))
        graph.output.append(make_info(f"{name} next table", spec))
        permutation = list(range(1, 1 + len(spec.shape)))
        permutation.insert(layout.input_axes[name] or 0, 0)
        graph.node.extend(
            [
                make_node("Gather", [table, _READ.name], [f"{name} rows"]),
                make_node("Transpose", [f"{name} rows"], [name], perm=permutation),
                make_node("Transpose", [output_name], [f"{name} next rows"], perm=np.argsort(permutation).tolist()),
                make_node("ScatterND", [table, _WRITE.name, f"{name} next rows"], [f"{name} next table"]),
            ]
        )
    graph.input.extend(make_info(spec.name, spec) for spec in (_READ, _WRITE) if specs)
    return model.SerializeToString()
