"""Rows never affect each other, and are batched where that is certain."""

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

import matchfit
from matchfit.policy.loader import shipped_agents
from models import save_graph

CONSTANTS = """<int64[1] zero = {0}, int64[1] one = {1}, int64[1] back = {-1}, int64[1] far = {-999999},
    int64[1] hundred = {100}, int64 axis0 = {0}, int64 axis1 = {1}, int64[2] wide = {4, -1}, int64[2] tall = {-1, 4},
    int64[2] halves = {-1, 2}, int64[4] down = {1, 0, -1, 0}, int64[4] right = {0, 1, 0, -1}, float big = {1000},
    float half = {0.5}, int64[1] minus_seven = {-7}, float[2] scales = {1, 1},
    float[2] stretch = {1.2, 1}, float[4] four_scales = {1, 1, 1, 1}, int64[2] one_two = {1, 2},
    float none = {0}, float[4] ones = {1, 1, 1, 1}, float[4, 4] w = {1, 2, 0, 1, 0, 1, 3, 0, 1, 0, 1, 1, 2, 0, 0, 1}>"""
# Each of these takes a [B, 4] and gives one.
ROW_INDEPENDENT = [
    "{y} = Softmax({x})",
    "{y} = MatMul({x}, w)",
    "{y} = CumSum({x}, axis1)",
    "{y} = Pad({x}, right)",
    "{y} = Slice({x}, back, far, one, back)",
    "{y} = LayerNormalization({x}, ones)",
    "{y}a = ReduceMax({x}, one)  {y} = Sub({x}, {y}a)",
    "{y}a = Transpose({x})  {y}b = Softmax<axis = 0>({y}a)  {y} = Transpose({y}b)",
    "{y}a = Reshape({x}, halves)  {y}b = Softmax({y}a)  {y}c = Shape({x})  {y} = Reshape({y}b, {y}c)",
    '{y} = Einsum<equation = "bi,ij->bj">({x}, w)',
    '{y} = Resize({x}, "", scales)',
    "{y}a = Shape<end = 1>({x})  {y} = Slice({x}, zero, {y}a, zero)",
    """{y}a = Shape({x})  {y}b = Expand(zero, {y}a)
    {y} = ScatterElements<axis = 1, reduction = "add">({x}, {y}b, {x})""",
    """{y}a = Unsqueeze({x}, one_two)  {y}b = Resize<mode = "linear">({y}a, "", four_scales)
    {y} = Squeeze({y}b, one_two)""",
]
ROW_MIXING = [
    "{y} = Softmax<axis = 0>({x})",
    "{y} = CumSum({x}, axis0)",
    "{y} = Pad({x}, down)",
    "{y} = Slice({x}, back, far, zero, back)",
    "{y} = Trilu({x})",
    "{y} = LpNormalization<axis = 0>({x})",
    "{y}a = ReduceMean({x}, zero)  {y} = Sub({x}, {y}a)",
    "{y}a = Transpose({x})  {y} = Reshape({y}a, tall)",
    "{y}a = Reshape({x}, wide)  {y} = Transpose({y}a)",
    "{y}a = Transpose({x})  {y}b = MatMul({x}, {y}a)  {y} = MatMul({y}b, {x})",
    '{y} = Einsum<equation = "bi,ci->bi">({x}, {x})',
    "{y}a = Shape<end = 1>({x})  {y}b = Cast<to = 1>({y}a)  {y} = Div({x}, {y}b)",
    "{y}a = Shape<end = 1>({x})  {y}b = Div({y}a, hundred)  {y}c = Cast<to = 1>({y}b)  {y} = Add({x}, {y}c)",
    "{y}a, {y}s, {y}z = DynamicQuantizeLinear({x})  {y} = DequantizeLinear({y}a, {y}s, {y}z)",
    "{y}a = ReduceMax({x}, zero)  {y}b = Greater({y}a, big)  {y} = Where({y}b, {y}a, {x})",  # for large values only
    '{y}a = Shape({x})  {y}b = Expand(zero, {y}a)  {y} = ScatterElements<reduction = "add">({x}, {y}b, {x})',
    # Functions of the batch size that are equal, or proportional to it, at 2 rows and at 3:
    """{y}a = Shape<end = 1>({x})  {y}b = Cast<to = 1>({y}a)  {y}c = Mul({y}b, half)  {y}d = Cast<to = 7>({y}c)
    {y}e = Cast<to = 1>({y}d)  {y} = Add({x}, {y}e)""",
    """{y}a = Shape<end = 1>({x})  {y}b = Mul({y}a, back)  {y}c = Equal({y}b, minus_seven)  {y}d = Cast<to = 1>({y}c)
    {y} = Add({x}, {y}d)""",
    '{y} = Resize({x}, "", stretch)',
    """{y}a = Transpose({x})  {y}b = Shape({y}a)  {y}c = Resize({x}, "", "", {y}b)  {y} = Transpose({y}c)""",
    """{y}a = Shape<end = 1>({x})  {y}b = Slice({x}, back, {y}a, one)  {y}c = ReduceSum({y}b, one)
    {y} = Add({x}, {y}c)""",
]


def save_chain(path, steps):
    nodes = " ".join(step.format(x=f"t{i}", y=f"t{i + 1}") for i, step in enumerate(steps))
    return save_graph(path, f"g (float[B, 4] t0) => (float[B, 4] t{len(steps)}) {CONSTANTS} {{ {nodes} }}")


def assert_equals_single_rows(path, obs):
    policy, reference = matchfit.load(path), onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    single_rows = np.concatenate([reference.run(None, {reference.get_inputs()[0].name: row[None]})[0] for row in obs])
    np.testing.assert_allclose(next(iter(policy.start(len(obs)).step(obs).values())), single_rows, 1e-3, 1e-3)
    return policy


@pytest.mark.parametrize("step", ROW_INDEPENDENT + ROW_MIXING)
def test_a_node_is_batched_only_if_its_rows_are_independent(tmp_path, step):
    obs = np.random.default_rng(0).normal(size=(130, 4)).astype(np.float32)
    obs[7] *= 1e4
    assert assert_equals_single_rows(save_chain(tmp_path / "m.onnx", [step]), obs).is_batched == (
        step in ROW_INDEPENDENT
    )


def test_any_chain_of_nodes_gives_each_row_what_it_gets_alone(tmp_path):
    random = np.random.default_rng(0)
    for _ in range(60):
        steps = [str(random.choice(ROW_INDEPENDENT if random.random() < 0.8 else ROW_MIXING)) for _ in range(4)]
        obs = random.normal(size=(random.integers(2, 9), 4)).astype(np.float32)
        assert assert_equals_single_rows(save_chain(tmp_path / "m.onnx", steps), obs).is_batched == (
            set(steps) <= set(ROW_INDEPENDENT)
        )


def test_a_model_that_samples_cannot_pass_one_rows_input_to_another(tmp_path):
    leak = "mean = ReduceMean({x}, zero)  noise = RandomUniformLike({x})  {y} = Sum({x}, mean, noise)"
    obs = np.float32([[0] * 4, [1000] * 4])
    assert matchfit.load(save_chain(tmp_path / "m.onnx", [leak])).start(2).step(obs)["t1"][0].max() <= 1


@pytest.mark.parametrize("noise", ["RandomNormalLike({x})", "RandomNormal<shape = [1, 4]>()"])
def test_rows_draw_their_own_random_numbers(tmp_path, noise):
    policy = matchfit.load(save_chain(tmp_path / "m.onnx", [f"noise = {noise}  {{y}} = Add({{x}}, noise)"]))
    assert len(np.unique(policy.start(50).step(np.zeros((50, 4), np.float32))["t1"], axis=0)) == 50
    assert policy.is_batched == ("Like" in noise)


def test_dropout_of_a_constant_draws_a_mask_for_each_row(tmp_path):
    step = "on = Constant<value = bool {{1}}>()  kept, mask = Dropout(ones, half, on)  {y} = Add({x}, kept)"
    players = matchfit.load(save_chain(tmp_path / "m.onnx", [step])).start(50)
    assert len(np.unique(players.step(np.zeros((50, 4), np.float32))["t1"], axis=0)) > 1


def edit_model(path, edit_proto):
    model = onnx.load(path)
    edit_proto(model)
    onnx.save(model, path)
    return path


def add_metadata(model):
    onnx.helper.set_model_props(model, {"matchfit": '{"format": 1}'})


def reverse_nodes(model):
    nodes = list(model.graph.node)[::-1]
    del model.graph.node[:]
    model.graph.node.extend(nodes)


def omit_zero_attributes(model):
    for attribute in (attribute for node in model.graph.node for attribute in node.attribute):
        if attribute.i == 0:
            attribute.ClearField("i")


@pytest.mark.parametrize("edit_proto", [add_metadata, reverse_nodes, omit_zero_attributes])
def test_the_result_does_not_depend_on_metadata_node_order_or_omitted_zeros(tmp_path, edit_proto):
    obs = np.random.default_rng(0).normal(size=(9, 4)).astype(np.float32)
    obs[7] *= 1e4
    for step in ROW_INDEPENDENT + ROW_MIXING:
        path = edit_model(save_chain(tmp_path / "m.onnx", ["{y} = Neg({x})", step]), edit_proto)
        assert assert_equals_single_rows(path, obs).is_batched == (step in ROW_INDEPENDENT), step


def test_a_cached_proof_is_not_reused_when_a_weight_is_an_argument(tmp_path):
    def set_scale(scale):
        def edit_proto(model):
            (tensor,) = (tensor for tensor in model.graph.initializer if tensor.name == "scales")
            tensor.CopyFrom(onnx.numpy_helper.from_array(np.float32([scale, 1]), "scales"))

        return edit_proto

    obs = np.random.default_rng(0).normal(size=(7, 4)).astype(np.float32)
    for step in ('{y} = Resize({x}, "", scales)', 'copy = Abs(scales)  {y} = Resize({x}, "", copy)'):
        for scale in (1, 1.2):
            path = edit_model(save_chain(tmp_path / "m.onnx", [step]), set_scale(scale))
            assert assert_equals_single_rows(path, obs).is_batched == (scale == 1)


# With a free axis of length 8, or a shared input of 0, these keep rows apart. With other values they do not.
@pytest.mark.parametrize(
    "nodes",
    [
        "t = Shape<start = 1>(x)  i = Div(t, eight)  j = Sub(i, two)  axis = Squeeze(j)  y = CumSum(x, axis)",
        "axis = Sub(one, k)  total = ReduceSum(x, axis)  y = Add(x, total)",
        """b = Shape<end = 1>(x)  t = Shape<start = 1>(x)  chunks = Div(t, eight)  n = Mul(b, chunks)
        shape = Concat<axis = 0>(n, eight)  y = Reshape(x, shape)""",
    ],
)
def test_rows_stay_apart_for_other_free_lengths_and_shared_values(tmp_path, nodes):
    constants = "<int64[1] one = {1}, int64[1] two = {2}, int64[1] eight = {8}>"
    path = save_graph(
        tmp_path / "m.onnx", f"g (float[B, T] x, int64[1] k) => (float[M, N] y) {constants} {{ {nodes} }}"
    )
    policy, x = matchfit.load(path), np.random.default_rng(0).normal(size=(3, 16)).astype(np.float32)
    k = np.ones(3, np.int64)
    batched = policy.start(3).step({"x": x, "k": k})["y"]
    single_rows = [policy.start().step({"x": row[None], "k": k[:1]})["y"] for row in x]
    assert np.array_equal(batched, np.concatenate(single_rows))
    reference = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    np.testing.assert_allclose(batched[1].ravel(), reference.run(None, {"x": x[1:2], "k": k[:1]})[0].ravel(), 1e-5)


@pytest.mark.parametrize("agent", shipped_agents())
def test_the_shipped_agents_are_proven(agent):
    assert matchfit.load(agent).batching == "batched: every node keeps the rows apart"


class Attention(torch.nn.Module):
    def __init__(self, batch_first):
        super().__init__()
        self.layer = torch.nn.MultiheadAttention(8, 2, batch_first=batch_first)

    def forward(self, x):
        return self.layer(x, x, x)[0]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("batch_first", [True, False])
def test_attention_is_batched_unless_it_attends_across_the_batch(tmp_path, batch_first):
    names = {"input_names": ["x"], "output_names": ["y"], "dynamic_axes": {"x": {0: "B"}, "y": {0: "B"}}}
    torch.onnx.export(Attention(batch_first), torch.zeros(1, 5, 8), tmp_path / "m.onnx", dynamo=False, **names)
    obs = np.random.default_rng(0).normal(size=(7, 5, 8)).astype(np.float32)
    assert assert_equals_single_rows(tmp_path / "m.onnx", obs).is_batched == batch_first
