"""Recurrent policies with random weights and the tensors of `arppo-four-rooms`, for the serving benchmark."""

from pathlib import Path

import numpy as np
import onnx
import onnx.parser

_GRAPH = """
<ir_version: 9, opset_import: ["" : 18]>
policy (uint8[{batch}, 7, 7, 3] obs, float[{batch}, 256] h_in)
    => (int64[{batch}] action, float[{batch}, 7] logits, float[{batch}] value, float[{batch}, 256] h_out)
    <int64[1] columns = {{1}}> {{
    cells = Flatten(obs)
    view = Cast<to = 1>(cells)
    both = Concat<axis = 1>(view, h_in)
    a = MatMul(both, w1)  first = Relu(a)
    b = MatMul(first, w2)  second = Relu(b)
    c = MatMul(second, w3)  h_out = Tanh(c)
    logits = MatMul(h_out, w4)
    action = ArgMax<axis = 1, keepdims = 0>(logits)
    value = ReduceMean<keepdims = 0>(logits, columns)
}}"""


def save_recurrent_policy(path: Path, width: int, batch: str | int) -> Path:
    model, random = onnx.parser.parse_model(_GRAPH.format(batch=batch)), np.random.default_rng(0)
    for number, shape in enumerate([(147 + 256, width), (width, width), (width, 256), (256, 7)], 1):
        weights = random.normal(scale=shape[0] ** -0.5, size=shape).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, f"w{number}"))
    onnx.save(model, path)
    return path
