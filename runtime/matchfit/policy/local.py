"""A policy that runs in this process, from an ONNX file."""

import functools
import json
import logging
import math
import re
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np

from matchfit.errors import MatchfitError, RequestError
from matchfit.policy.action_mask import get_group_offsets
from matchfit.policy.base import FORMAT, METADATA_KEY, Players, Policy
from matchfit.policy.device_runner import DeviceRunner
from matchfit.policy.devices import CudaError, find_cuda_problem, measure_seconds, open_session
from matchfit.policy.independence import (
    MAX_BATCH_SIZE,
    NotBatchableError,
    declares_only_dynamic_batch,
    make_batch_dynamic,
    prove_independent,
)
from matchfit.policy.last_action import LAST_ACTION_STATE
from matchfit.policy.layout import read_layout
from matchfit.policy.model_file import ModelFile, iterate_nodes, read_model
from matchfit.policy.signature import DYNAMIC, Spec, Tensors, concatenate_tensors, count_bytes, merge_rows, select_rows

log = logging.getLogger(__name__)
_log_once = functools.cache(log.info)

RUN_BYTES = 8 << 20  # A batch runs in parts whose intermediate tensors take at most about this many bytes.
_DEFAULT_EXPANSION = 32  # Intermediate bytes for each input or output byte, if the graph was not traced.
_MIN_THREADED_SECONDS = 5e-4  # If one row takes less, waking more threads costs more than it saves.
_TIMED_BATCH_SIZES = (1, 64)
_VALUE_SHAPED_OPERATORS = {"Compress", "Loop", "NonMaxSuppression", "NonZero", "Unique"}


class OnnxPolicy(Policy):
    """An ONNX model in this process. Every tensor is batch-first here, whatever its layout in the graph.

    Args:
        model: The content of the ONNX file.
        name: The policy's name.
        device: "cpu", "cuda" or "auto".
        pairs: Maps state inputs to their outputs, where names and shapes are ambiguous.
        path: The file's path, which is needed to read external weights.
        max_threads: The number of CPU threads that a large model may use. A small model uses one.
        max_device_rows: The number of sequences whose state `device_runner` may keep on the GPU.
    """

    def __init__(
        self,
        model: bytes,
        name: str,
        device: str = "cpu",
        pairs: Mapping[str, str] | None = None,
        path: Path | None = None,
        *,
        max_threads: int = 1,
        max_device_rows: int = 0,
    ) -> None:
        if device not in ("cpu", "cuda", "auto"):
            raise MatchfitError(f"there is no device {device!r}; choose cpu, cuda or auto")
        self.name, self.path, self.device, self.thread_count = name, path, "cpu", 1
        self.device_runner: DeviceRunner | None = None
        try:
            file = read_model(model, path)
            self._session = open_session(file.content, file.weights, "cpu")
            self.metadata = json.loads(self._session.get_modelmeta().custom_metadata_map.get(METADATA_KEY, "{}"))
            file_format = self.metadata["format"] if self.metadata else FORMAT
        except Exception as error:  # ONNX Runtime's errors have no common base class.
            raise self._make_load_error(f"{_format_error(error)}; export or copy it again") from error
        if file_format != FORMAT:
            raise self._make_load_error(f"it has format {file_format}, and not {FORMAT}; upgrade matchfit")
        operators = {node.op_type for node in iterate_nodes(file.proto.graph.node)}
        self.has_loops = "Loop" in operators  # If so, the run time depends on the input values.
        try:
            has_variable_shapes = bool(operators & _VALUE_SHAPED_OPERATORS)
            self._layout = read_layout(self._session, pairs or {}, bool(self.metadata), has_variable_shapes)
            self.mask_group_offsets = get_group_offsets(self._layout.signature, self.metadata)
        except ValueError as error:
            raise self._make_load_error(str(error)) from None
        self.version, self.signature, self.pairs = file.version, self._layout.signature, self._layout.pairs
        self.weight_bytes = len(file.content) + sum(map(len, file.weights.values()))
        self.input_names, self.omitted_outputs = set(self._layout.input_axes), self._layout.omitted_outputs
        self._output_names = list(self._layout.output_axes)
        self._shared_inputs = [spec.name for spec in self.signature.inputs if spec.shared]
        self.has_dynamic_axes = any(DYNAMIC in spec.shape for spec in (*self.signature.inputs, *self.signature.state))
        self._measure_sample()
        file = self._choose_batching(file)
        if max_threads > 1 and self._measure_run(1, time.thread_time) > _MIN_THREADED_SECONDS:
            self._session = open_session(file.content, file.weights, "cpu", thread_count=max_threads)
            self.thread_count = max_threads
        if device == "auto":
            self._choose_device(file, max_device_rows)
        elif device == "cuda":
            self._move_to_cuda(file, max_device_rows)

    @classmethod
    def open(cls, path: Path, name: str, device: str = "cpu", pairs: Mapping[str, str] | None = None) -> Self:
        return cls(path.read_bytes(), name, device, pairs, path)

    def start(self, count: int = 1) -> Players:
        return _LocalPlayers(self, count)

    def run(self, inputs: Tensors, state: Tensors) -> tuple[Tensors, Tensors]:
        """Run one step for a validated batch, and return the outputs and the next state."""
        feed = inputs | state
        batch_size = len(next(iter(feed.values())))
        try:
            if self.device_runner and self.device_runner.accepts_state(state):
                return self.device_runner.run(inputs, state)
            if not self.is_batched:
                outputs = concatenate_tensors([self._run_row(feed, row) for row in range(batch_size)])
            elif self._shared_inputs:
                groups = self._group_by_shared_inputs(inputs, batch_size)
                outputs = merge_rows([(rows, self._run_parts(select_rows(feed, rows), len(rows))) for rows in groups])
            else:
                outputs = self._run_parts(feed, batch_size)
        except RequestError:
            raise
        except Exception as error:  # ONNX Runtime's errors have no common base class.
            raise RequestError("INVALID_ARGUMENT", f"the model fails on this input: {_format_error(error)}") from None
        state = {state_input: outputs[state_output] for state_input, state_output in self.pairs.items()}
        result_outputs = {spec.name: outputs[spec.name] for spec in self.signature.outputs}
        if len(result_outputs) + len(state) > len(outputs):  # An output is also state, which is mutable.
            result_outputs = {name: np.array(list(array)) for name, array in result_outputs.items()}
            state = {name: array.copy() for name, array in state.items()}
        return result_outputs, state

    def estimate_row_bytes(self, feed: Tensors, batch_size: int) -> tuple[int, int, int]:
        """Return the estimated input, output and intermediate bytes for one row of `feed`."""
        scale = max(1.0, count_bytes(feed) / batch_size / self._input_bytes) if self.has_dynamic_axes else 1
        return int(scale * self._input_bytes), int(scale * self._output_bytes), int(scale * self._computed_bytes)

    def _make_load_error(self, reason: str) -> MatchfitError:
        return MatchfitError(f"{self.path or self.name} is not a usable model: {reason}")

    def _measure_sample(self) -> None:
        signature = self.signature
        input_bytes = sum(spec.row_bytes for spec in (*signature.inputs, *signature.state))
        output_bytes = sum(spec.row_bytes for spec in (*signature.outputs, *signature.state))
        self._input_bytes = count_bytes(self._layout.sample or {}) or input_bytes or 1
        self._output_bytes = self._layout.sample_output_bytes or output_bytes
        self._computed_bytes = _DEFAULT_EXPANSION * max(self._input_bytes, self._output_bytes)

    def _choose_batching(self, file: ModelFile) -> ModelFile:
        """Decide whether rows run as a batch, and return the model that the session now runs."""
        self._constant_outputs = frozenset[str]()  # The outputs that do not depend on any row.
        try:
            dynamic_file = make_batch_dynamic(file, self._layout)
            self._constant_outputs, values = prove_independent(dynamic_file, self._layout)
        except NotBatchableError as reason:
            self.is_batched, self.batching = False, f"row by row: {reason}"
            return file
        self.is_batched, self.batching = True, "batched: every node keeps the rows apart"
        self._computed_bytes = max(1, 4 * values)
        if not declares_only_dynamic_batch(file, self._layout):
            self._session = open_session(dynamic_file.content, file.weights, "cpu")
            self._session.run(None, self._layout.make_sample_batch(1))  # The first run is slow.
        if not self._layout.is_dynamic:
            self.batching += ", though the file fixes the batch at 1"
        return dynamic_file

    def _choose_device(self, file: ModelFile, max_device_rows: int) -> None:
        """Move to the GPU if that is faster, by the geometric mean of the times for a small and a large batch."""
        if problem := find_cuda_problem():
            return _log_once(f"Running on the CPU, because {problem}")
        cpu_session, cpu_seconds = self._session, [self._measure_run(size) for size in _TIMED_BATCH_SIZES]
        try:
            self._move_to_cuda(file, 0)
        except CudaError as error:
            return _log_once(f"Running on the CPU, because {error.args[0]}")
        gpu_seconds = [self._measure_run(size) for size in _TIMED_BATCH_SIZES]
        if not math.prod(gpu_seconds) < math.prod(cpu_seconds):
            self._session, self.device = cpu_session, "cpu"
        elif max_device_rows:
            self._move_to_cuda(file, max_device_rows)
        times = zip(_TIMED_BATCH_SIZES, cpu_seconds, gpu_seconds, strict=True)
        report = "; ".join(
            f"batch size {size}: CPU {1e3 * cpu:.2f} ms, GPU {1e3 * gpu:.2f} ms" for size, cpu, gpu in times
        )
        log.info("Running %s on the %s (%s)", self.name, "GPU" if self.device == "cuda" else "CPU", report)

    def _move_to_cuda(self, file: ModelFile, max_device_rows: int) -> None:
        self._session, self.device = open_session(file.content, file.weights, "cuda"), "cuda"
        layout, signature = self._layout, self.signature
        axes = [layout.input_axes[spec.name] for spec in signature.inputs if not spec.shared]
        axes += [layout.output_axes[spec.name] for spec in signature.outputs if DYNAMIC not in spec.shape]
        is_batch_first = axes == [0] * (len(signature.inputs) + len(signature.outputs)) and not self._constant_outputs
        if max_device_rows and self.is_batched and is_batch_first and not self.has_dynamic_axes:
            try:
                self.device_runner = DeviceRunner(file, layout, "cuda", max_device_rows, self._computed_bytes)
            except Exception as error:  # ONNX Runtime's errors have no common base class.
                log.warning("The state of %s stays in host memory: %s", self.name, _format_error(error))

    def _measure_run(self, batch_size: int, clock: Callable[[], float] = time.perf_counter) -> float:
        """Return the seconds for one step of sample rows, or NaN if the model rejects them."""
        sample, axes = self._layout.sample or {}, self._layout.input_axes
        state = self.signature.make_initial_state(batch_size)
        names = [spec.name for spec in self.signature.inputs]
        try:
            inputs = {name: _to_batch_first(sample[name], axes[name]).repeat(batch_size, 0) for name in names}
            self.run(inputs, state)  # The first run is slow.
            return measure_seconds(lambda: self.run(inputs, state), clock)
        except (KeyError, RequestError):
            return math.nan

    def _group_by_shared_inputs(self, inputs: Tensors, batch_size: int) -> Iterator[np.ndarray]:
        """Yield the indices of each group of rows whose shared inputs are equal."""
        groups: dict[tuple[bytes, ...], list[int]] = {}
        for row in range(batch_size):
            groups.setdefault(tuple(inputs[name][row].tobytes() for name in self._shared_inputs), []).append(row)
        return map(np.array, groups.values())

    def _run_parts(self, feed: Tensors, batch_size: int) -> Tensors:
        max_bytes = RUN_BYTES * (self.thread_count if self.device == "cpu" else 32)
        part_size = min(max(1, max_bytes // self.estimate_row_bytes(feed, batch_size)[-1]), MAX_BATCH_SIZE)
        if batch_size <= part_size:
            return self._run_batch(feed, batch_size)
        parts = [
            (select_rows(feed, slice(start, start + part_size)), min(part_size, batch_size - start))
            for start in range(0, batch_size, part_size)
        ]
        return concatenate_tensors([self._run_batch(*part) for part in parts])

    def _run_batch(self, feed: Tensors, batch_size: int) -> Tensors:
        original_feed, feed = feed, dict(feed)
        for name, axis in self._layout.input_axes.items():
            if name in self._shared_inputs:
                feed[name] = _insert_batch_axis(feed[name][0], axis)
            elif axis:
                feed[name] = np.moveaxis(feed[name], 0, axis)
        outputs = dict(zip(self._output_names, self._session.run(self._output_names, feed), strict=True))
        for name, axis in self._layout.output_axes.items():
            if name in self._constant_outputs:
                outputs[name] = _to_batch_first(outputs[name], axis).repeat(batch_size, 0)
            elif axis:
                outputs[name] = np.moveaxis(outputs[name], axis, 0)
        # A dynamic axis or a shared input may make an output's batch axis a multiple of the batch size.
        has_variable_shapes = self.has_dynamic_axes or self._shared_inputs
        if has_variable_shapes and any(len(array) != batch_size for array in outputs.values()):
            return concatenate_tensors([self._run_row(original_feed, row) for row in range(batch_size)])
        return outputs

    def _run_row(self, feed: Tensors, row: int) -> Tensors:
        row_feed = {name: array[row] for name, array in feed.items()}
        for spec in self.signature.state:
            if DYNAMIC in spec.shape and not isinstance(row_feed[spec.name], np.ndarray):
                row_feed[spec.name] = np.zeros([max(0, size) for size in spec.shape], spec.dtype)
        row_feed = {name: _insert_batch_axis(row_feed[name], axis) for name, axis in self._layout.input_axes.items()}
        results = zip(self._layout.output_axes.items(), self._session.run(self._output_names, row_feed), strict=True)
        outputs = {name: _to_batch_first(array, axis) for (name, axis), array in results}
        for spec in self.signature.state:
            outputs[self.pairs[spec.name]] = _to_state_array(outputs[self.pairs[spec.name]], spec)
        return outputs


def _insert_batch_axis(row: Any, axis: int | None) -> np.ndarray:
    """Return one row in the graph's layout."""
    return np.asarray(row) if axis is None else np.expand_dims(row, axis)


def _to_batch_first(array: np.ndarray, axis: int | None) -> np.ndarray:
    """Return the graph's output for one row as a batch-first array."""
    has_batch = axis is not None and array.shape[axis : axis + 1] == (1,)
    return (array.squeeze(axis) if has_batch else array)[None]


def _to_state_array(batch_of_one: np.ndarray, spec: Spec) -> np.ndarray:
    if DYNAMIC not in spec.shape:
        return batch_of_one.reshape(1, *spec.shape)
    objects = np.empty(1, object)
    objects[0] = batch_of_one[0]
    return objects


def _format_error(error: Exception) -> str:
    """Return ONNX Runtime's message without its error codes and C++ source location."""
    text = re.sub(r"/\S+\.(cc|h):\d+ [^(]*\([^)]*\)", "", str(error).split(" : ")[-1])
    return " ".join(text.split()).rstrip(".")[:500]


class _LocalPlayers(Players):
    def __init__(self, policy: OnnxPolicy, count: int) -> None:
        super().__init__(policy, count)
        self._policy, self.state = policy, self.signature.make_initial_state(count)

    def _step(self, inputs: Tensors, rows: np.ndarray | None) -> Tensors:
        if rows is None:
            outputs, self.state = self._policy.run(inputs, self.state)
        else:
            outputs, state = self._policy.run(inputs, select_rows(self.state, rows))
            for name, array in self.state.items():
                array[rows] = state[name]
        self._is_first[slice(None) if rows is None else rows] = False
        return outputs

    def _report_actions(self, actions: np.ndarray, rows: np.ndarray) -> None:
        self.state[LAST_ACTION_STATE][rows] = actions

    def _reset_rows(self, mask: np.ndarray) -> None:
        for array in self.state.values():
            array[mask] = 0
