"""An agent for Triton's Python backend: each batch of the sequence batcher is one run of ONNX Runtime.

A model whose batch is fixed at 1 is run once for each row.
"""

import os
from typing import Any

import numpy as np
import onnxruntime
import triton_python_backend_utils as triton


class TritonPythonModel:
    def initialize(self, arguments: Any) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(os.environ["AGENT"], options, ["CPUExecutionProvider"])
        self.zeros = {item.name: np.zeros(item.shape[1:], np.float32) for item in self.session.get_inputs()[1:]}
        self.is_fixed = self.session.get_inputs()[0].shape[0] == 1
        self.states: dict[int, list[np.ndarray]] = {}

    def execute(self, requests: list[Any]) -> list[Any]:
        initial_state = list(self.zeros.values())
        states = [initial_state if item.flags() & 1 else self.states[item.correlation_id()] for item in requests]
        feed = {name: np.stack([state[i] for state in states]) for i, name in enumerate(self.zeros)}
        feed["obs"] = np.concatenate([triton.get_input_tensor_by_name(item, "obs").as_numpy() for item in requests])
        results, replies = self._run_model(feed), []
        for row, request in enumerate(requests):
            self.states[request.correlation_id()] = [state[row] for state in results[3:]]
            outputs = zip(("action", "logits", "value"), results, strict=False)
            replies.append(
                triton.InferenceResponse([triton.Tensor(name, array[row : row + 1]) for name, array in outputs])
            )
        return replies

    def _run_model(self, feed: dict[str, np.ndarray]) -> list[np.ndarray]:
        if not self.is_fixed:
            return self.session.run(None, feed)
        rows = [{name: array[row : row + 1] for name, array in feed.items()} for row in range(len(feed["obs"]))]
        return [np.concatenate(parts) for parts in zip(*(self.session.run(None, row) for row in rows), strict=True)]
