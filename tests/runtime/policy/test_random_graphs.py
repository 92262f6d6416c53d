"""A seeded search for a graph that is called batched although its rows affect each other."""

import json
from collections import Counter

import numpy as np
import onnx.parser
import onnxruntime

from matchfit import MatchfitError
from matchfit.policy.local import OnnxPolicy

BATCH_SIZES = (1, 2, 5, 7, 64)
# {x} and {z} are earlier float tensors, {s} and {t} are earlier sizes, and {y} is the result.
FLOAT_STEPS = [
    "{y} = Tanh({x})",
    "{y} = Add({x}, {z})",
    "{y} = Mul({x}, {z})",
    "{y} = MatMul({x}, {z})",
    "{y} = Gemm<transA = {flag}>({x}, {z})",
    "{y} = Transpose({x})",
    "{y} = Transpose<perm = [1, 0, 2]>({x})",
    "{y} = Flatten<axis = {axis}>({x})",
    "{y} = Concat<axis = {axis}>({x}, {z})",
    "{y} = Softmax<axis = {axis}>({x})",
    "{y} = LpNormalization<axis = {axis}>({x})",
    "{y} = Trilu<upper = {flag}>({x})",
    "{y} = Squeeze({x})",
    "{y}a = Constant<value_ints = [{axis}]>()  {y} = Squeeze({x}, {y}a)",
    "{y}a = Constant<value_ints = [{axis}]>()  {y} = Unsqueeze({x}, {y}a)",
    "{y}a = Constant<value_ints = [{axis}]>()  {y} = ReduceMax<keepdims = {flag}>({x}, {y}a)",
    "{y}a = Constant<value_int = {axis}>()  {y} = CumSum({x}, {y}a)",
    "{y}a = Constant<value_ints = [{n}, 0]>()  {y} = Gather<axis = {axis}>({x}, {y}a)",
    "{y}a = Constant<value_ints = [{n}, {m}]>()  {y} = Reshape({x}, {y}a)",
    "{y}a = Constant<value_ints = [{n}, {m}, 2]>()  {y} = Reshape({x}, {y}a)",
    "{y}a = Constant<value_ints = [1, {n}]>()  {y} = Tile({x}, {y}a)",
    "{y}a = Constant<value_ints = [{n}, {flag}, {m}, 0]>()  {y} = Pad({x}, {y}a)",
    """{y}a = Constant<value_ints = [{n}]>()  {y}b = Constant<value_ints = [{end}]>()
    {y}c = Constant<value_ints = [{axis}]>()  {y} = Slice({x}, {y}a, {y}b, {y}c)""",
    '{y}a = Constant<value_floats = [{scale}, 1.0]>()  {y} = Resize<mode = "{mode}">({x}, "", {y}a)',
    '{y}a = Constant<value_floats = [{scale}]>()  {y} = Resize<axes = [{axis}]>({x}, "", {y}a)',
    '{y} = Einsum<equation = "{equation}">({x}, {z})',
    "{y}, {y}b = Split<axis = {axis}, num_outputs = 2>({x})",
    "{y}a = Constant<value_ints = [1]>()  {y}, {y}b = TopK<axis = {axis}>({x}, {y}a)",
    "{y}a, {y}s, {y}z = DynamicQuantizeLinear({x})  {y} = DequantizeLinear({y}a, {y}s, {y}z)",
    "{y} = Reshape({x}, {s})",
    "{y} = Expand({x}, {s})",
    """{y}a = Constant<value_ints = [{n}]>()  {y}b = Constant<value_ints = [{axis}]>()
    {y} = Slice({x}, {y}a, {s}, {y}b)""",
    """{y}a = Shape({x})  {y}b = ConstantOfShape<value = int64[1] {{0}}>({y}a)
    {y} = ScatterElements<axis = {axis}>({x}, {y}b, {z})""",
    '{y} = Resize({x}, "", "", {s})',
    "{y}a = ConstantOfShape({s})  {y} = Add({x}, {y}a)",
    *["{y}a = Cast<to = 1>({s})  {y}b = ReduceSum<keepdims = 0>({y}a)  {y} = Add({x}, {y}b)"] * 3,
]
SIZE_STEPS = [
    "{y} = Shape({x})",
    "{y} = Shape<end = 1>({x})",
    "{y} = Concat<axis = 0>({s}, {t})",
    "{y} = Mul({s}, {t})",
    "{y}a = Constant<value_ints = [{n}]>()  {y} = Concat<axis = 0>({s}, {y}a)",
    "{y}a = Constant<value_ints = [{flag}]>()  {y} = Gather({s}, {y}a)",
    "{y}a = Constant<value_int = {n}>()  {y} = {arithmetic}({s}, {y}a)",
    "{y}a = Constant<value_int = {rare}>()  {y}b = Equal({s}, {y}a)  {y} = Where({y}b, {t}, {s})",
    "{y}a = Constant<value_int = {rare}>()  {y}b = Equal({s}, {y}a)  {y} = Cast<to = 7>({y}b)",
    """{y}a = Cast<to = 1>({s})  {y}b = Constant<value_float = {scale}>()  {y}c = Mul({y}a, {y}b)
    {y} = Cast<to = 7>({y}c)""",
]
CHOICES = {
    "axis": [0, 1, 2, -1, -2],
    "flag": [0, 1],
    "n": [-1, 0, 1, 2, 4],
    "m": [-1, 0, 1, 2, 4],
    "rare": [-1, -5, -7, 0, 1, 7],
    "end": [3, 5, 2**62],
    "scale": [0.5, 1.0, 1.2, 2.0],
    "mode": ["nearest", "linear"],
    "arithmetic": ["Mul", "Mul", "Add", "Div", "Mod", "Min"],
    "equation": ["bi,bi->b", "bi,ci->bi", "bi,bj->bij", "ib,bi->bi", "bi,ij->bj"],
}


def build_model(nodes, output, has_metadata):
    graph = f"g (float[B, 4] x) => (float[] y) {{ s = Shape(x)  {' '.join(nodes)}  y = Identity({output}) }}"
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 18]>\n{graph}')
    if has_metadata:
        onnx.helper.set_model_props(model, {"matchfit": json.dumps({"format": 1})})
    return model.SerializeToString()


def assert_rows_are_independent(policy, model, random, description):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    reference = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    obs = random.normal(size=(max(BATCH_SIZES), 4)).astype(np.float32)
    obs[3] *= 100
    expected = np.array([reference.run(None, {"x": row[None]})[0].ravel() for row in obs])
    for batch_size in BATCH_SIZES:
        actual = policy.start(batch_size).step(obs[:batch_size])["y"]
        assert len(actual) == batch_size, description
        np.testing.assert_allclose(
            actual.reshape(batch_size, -1), expected[:batch_size], 1e-3, 1e-3, err_msg=description
        )


def test_a_batched_graph_gives_each_row_what_it_gets_alone(seed=0):
    """Each graph grows by the random steps that the proof accepts, so that the search stays inside what it allows."""
    random, counts = np.random.default_rng(seed), Counter()
    for _ in range(20):
        nodes, floats, sizes, has_metadata = [], ["x"], ["s"], random.random() < 0.5
        for index in range(30):
            is_size = random.random() < 0.3
            choices = CHOICES | {"x": floats[-3:], "z": floats, "s": sizes[-2:], "t": sizes, "y": [f"v{index}"]}
            template = random.choice(SIZE_STEPS if is_size else FLOAT_STEPS)
            step = template.format(**{name: random.choice(values) for name, values in choices.items()})
            model = build_model([*nodes, step], "x" if is_size else f"v{index}", has_metadata)
            try:
                policy = OnnxPolicy(model, "random")
            except MatchfitError:  # the step is invalid for these shapes
                continue
            counts[policy.is_batched] += 1
            if policy.is_batched and not is_size:
                assert_rows_are_independent(policy, model, random, "\n".join([*nodes, step]))
            if policy.is_batched or "its output" in policy.batching:  # a later step may restore one row for each row
                nodes.append(step)
                (sizes if is_size else floats).append(f"v{index}")
    assert counts[True] > 150 and counts[False] > 50
