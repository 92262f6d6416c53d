"""Small ONNX models whose correct outputs are obvious."""

import numpy as np
import onnx
import onnx.parser


def save_graph(path, graph):
    path.parent.mkdir(exist_ok=True)
    onnx.save(onnx.parser.parse_model('<ir_version: 9, opset_import: ["" : 18]>\n' + graph), path)
    return path


def save_adder(path, gain=1):
    """Save a model that outputs gain × the sum of its inputs. Its state outputs are in the opposite order."""
    return save_graph(
        path,
        f"""adder (float[B, 1] x, float[B, 1] sum_in, float[B, 1] steps_in)
            => (float[B, 1] steps_out, float[B, 1] y, float[B, 1] sum_out)
            <float one = {{1}}, float gain = {{{gain}}}> {{
            sum_out = Add(sum_in, x)
            steps_out = Add(steps_in, one)
            y = Mul(sum_out, gain)
        }}""",
    )


def save_lookup(path):
    """Save a stateless model that fails on an index above 2."""
    return save_graph(
        path, "lookup (int64[B] i) => (float[B] y) <float[3] table = {10, 20, 30}> { y = Gather(table, i) }"
    )


def save_slow_adder(path):
    """Save a model that adds x to its sum after a loop of about a microsecond for each of `turns`."""
    return save_graph(
        path,
        """slow (float[B, 1] x, int64[B] turns, float[B, 1] sum_in) => (float[B, 1] y, float[B, 1] sum_out) {
            count = ReduceMax<keepdims = 0>(turns)
            late = Loop(count, "", x) <body = turn (int64 i, bool go, float[B, 1] a) => (bool on, float[B, 1] b) {
                on = Identity(go)
                b = Abs(a)
            }>
            sum_out = Add(sum_in, late)
            y = Identity(sum_out)
        }""",
    )


def make_column(*values):
    return np.array(values, np.float32)[:, None]
