"""CUDA graphs. Without them, a small network spends more time launching kernels than running them."""

from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

import torch

from matchfit_train.tensors import copy_tensors, list_tensors, map_tensors

Result = TypeVar("Result")

_WARMUP_CALLS = 3  # torch initializes its libraries during these, which a capture does not allow.


class GraphedFunction(Generic[Result]):
    """Runs a function of nested tensors as a CUDA graph.

    The function must run the same operations at every call, must not wait for the GPU, and must receive every tensor
    that is rebound between calls as an argument. A call with other shapes than the first runs without the graph.
    """

    def __init__(self, function: Callable[..., Result], device: torch.device) -> None:
        self.function = function
        self._call_count = 0
        self._stream = torch.cuda.Stream(device)
        self._graph = torch.cuda.CUDAGraph()

    def __call__(self, *arguments: Any) -> Result:
        if not self._call_count:
            self._inputs = map_tensors(torch.clone, arguments)
        pairs = zip(list_tensors(self._inputs), list_tensors(arguments), strict=True)
        if any(captured.shape != argument.shape for captured, argument in pairs):
            return self.function(*arguments)
        self._call_count += 1
        copy_tensors(arguments, self._inputs)
        if self._call_count <= _WARMUP_CALLS:
            self._warm_up()
        else:
            self._replay_graph()
        return map_tensors(torch.clone, self._result)

    def _warm_up(self) -> None:
        torch.cuda.synchronize(self._stream.device)
        with torch.cuda.stream(self._stream):
            self._result = self.function(*self._inputs)
        self._stream.synchronize()

    def _replay_graph(self) -> None:
        if self._call_count == _WARMUP_CALLS + 1:
            with torch.cuda.graph(self._graph, stream=self._stream):
                self._result = self.function(*self._inputs)
        self._graph.replay()


class StreamPool:
    """Runs independent functions on separate CUDA streams, so that their small kernels share the GPU."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._streams: list[torch.cuda.Stream] = []

    def run_concurrently(self, functions: Sequence[Callable[[], Result]]) -> list[Result]:
        """Return the results, which later work on the current stream may use. On a CPU, call the functions in order."""
        if self._device.type != "cuda":
            return [function() for function in functions]
        self._streams += [torch.cuda.Stream(self._device) for _ in functions[len(self._streams) :]]
        current, results = torch.cuda.current_stream(self._device), []
        for stream, function in zip(self._streams, functions, strict=False):
            stream.wait_stream(current)
            with torch.cuda.stream(stream):
                results.append(function())
        for stream in self._streams[: len(functions)]:
            current.wait_stream(stream)
        return results


def make_graphed(function: Callable[..., Result], device: torch.device, is_static: bool) -> Callable[..., Result]:
    """Return `function` as a CUDA graph if `device` is a GPU and the function `is_static`, and otherwise unchanged."""
    return GraphedFunction(function, device) if is_static and device.type == "cuda" else function
