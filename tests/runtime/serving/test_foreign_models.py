"""Models that matchfit did not export."""

import json
import shlex
import shutil

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

import matchfit
from helpers import ROOT, get_cli_error, run_cli, run_cli_json, run_cli_unchecked, start_policy_server
from matchfit.errors import MatchfitError, RequestError
from models import make_column, save_adder, save_graph


class Recurrent(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = torch.nn.LSTM(3, 4, num_layers=2)

    def forward(self, obs, h, c):
        hidden, (h, c) = self.lstm(obs[None], (h, c))
        return hidden[0], h, c


@pytest.mark.filterwarnings("ignore")
def test_a_torch_lstm_is_served_with_its_own_state_names_and_axes(tmp_path):
    network, path = Recurrent().eval(), tmp_path / "lstm.onnx"
    axes = dict.fromkeys(("obs", "y"), {0: "B"}) | dict.fromkeys(("h0", "c0", "hn", "cn"), {1: "B"})  # noqa: RUF024
    names = {"input_names": ["obs", "h0", "c0"], "output_names": ["y", "hn", "cn"]}
    example = torch.zeros(1, 3), torch.zeros(2, 1, 4), torch.zeros(2, 1, 4)
    torch.onnx.export(network, example, path, dynamic_axes=axes, dynamo=False, **names)
    obs = torch.randn(20, 2, 3)  # As many rows as layers, so shapes cannot reveal a swapped axis.
    with start_policy_server(path) as server:
        assert "batched" in server.text
        for suffix in ("", "?carry"):
            players = matchfit.load(f"{server.url}/lstm{suffix}").start(2)
            served = [players.step(step.numpy())["y"] for step in obs]
            np.testing.assert_allclose(served, network.lstm(obs)[0].detach(), atol=1e-5)


# Each layout has its graph, its batching, the graph's input shapes for one row, and its state.
LAYOUTS = {
    "fixed_batch": (
        """(float[1, 3] obs, float[1, 3] h_in) => (float[1, 3] actions, float[1, 3] h_out)
        { h_out = Add(obs, h_in)  actions = Tanh(h_out) }""",
        "batched", {"obs": (1, 3)}, {"h_in": ("h_out", (1, 3))},
    ),
    "batch_in_a_constant": (
        """(float[1, 2, 2] obs, float[1, 4] hidden) => (float[1, 4] action, float[1, 4] new_hidden)
        <int64[2] flat = {1, 4}> { x = Reshape(obs, flat)  new_hidden = Add(x, hidden)  action = Neg(new_hidden) }""",
        "row by row", {"obs": (1, 2, 2)}, {"hidden": ("new_hidden", (1, 4))},
    ),
    "no_batch": (
        "(float[3] obs, float[3] h0) => (float y, float[3] hn) { hn = Add(obs, h0)  y = ReduceSum<keepdims = 0>(hn) }",
        "row by row", {"obs": (3,)}, {"h0": ("hn", (3,))},
    ),
    "constant_outputs": (
        """(float[B, 2] obs_0, float[B, 2] action_masks, float[B, 1, 2] recurrent_in)
        => (float[1] version_number, float[2] sizes, float[B, 2] action, float[1, 1, 2] recurrent_out)
        <float[1] three = {3}, float[2] both = {4, 5}, int64[1] one = {1}> {
            version_number = Identity(three)  sizes = Identity(both)
            x = Unsqueeze(obs_0, one)  recurrent_out = Add(x, recurrent_in)
            h = Squeeze(recurrent_out, one)  action = Mul(h, action_masks) }""",
        "batched", {"obs_0": (1, 2), "action_masks": (1, 2)}, {"recurrent_in": ("recurrent_out", (1, 1, 2))},
    ),
    "speech": (
        """(float[B, T] input, float[2, B, 1] state, int64 sr) => (float[B, T] output, float[2, B, 1] stateN)
        <int64[1] time = {1}, int64[1] layers = {0}> {
            rate = Cast<to = 1>(sr)  scaled = Mul(input, rate)  loudness = ReduceMean(scaled, time)
            stateN = Add(state, loudness)  h = ReduceSum<keepdims = 0>(stateN, layers)  output = Add(input, h) }""",
        "batched", {"input": (1, -1), "sr": ()}, {"state": ("stateN", (2, 1, 1))},
    ),
    "mixes_rows": (
        """(float[B, 2] x, float[B, 2] h_in) => (float[B, 2] y, float[B, 2] h_out)
        { y = Softmax<axis = 0>(x)  h_out = Add(h_in, y) }""",
        "row by row", {"x": (1, 2)}, {"h_in": ("h_out", (1, 2))},
    ),
    "growing_cache": (
        """(float[B, 1, 2] x, float[B, T, 2] past_keys) => (float[B, 2] y, float[B, U, 2] present_keys)
        <int64[1] time = {1}> { present_keys = Concat<axis = 1>(past_keys, x)
        y = ReduceSum<keepdims = 0>(present_keys, time) }""",
        "row by row", {"x": (1, 1, 2)}, {"past_keys": ("present_keys", (1, 0, 2))},
    ),
}  # fmt: skip


@pytest.fixture(scope="module")
def layout_server(tmp_path_factory):
    directory = tmp_path_factory.mktemp("kinds")
    for name, (graph, *_) in LAYOUTS.items():
        save_graph(directory / f"{name}.onnx", f"g {graph}")
    with start_policy_server(directory) as server:
        yield directory, server.url


@pytest.mark.parametrize("mode", ["local", "stream", "carried"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_three_interleaved_sequences_match_onnx_runtime(layout_server, layout, mode):
    (directory, url), (_, batching, shapes, pairs), random = layout_server, LAYOUTS[layout], np.random.default_rng(0)
    path = directory / f"{layout}.onnx"
    policy = matchfit.load({"local": path, "stream": f"{url}/{layout}", "carried": f"{url}/{layout}?carry"}[mode])
    assert policy.batching.startswith(batching)
    if (layout, mode) == ("growing_cache", "carried"):
        with pytest.raises(RequestError, match="changes size"):
            policy.start(3)
        return
    reference = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    zeros = {state_input: np.zeros(shape, np.float32) for state_input, (_, shape) in pairs.items()}
    players, states = policy.start(3), [zeros] * 3
    for _ in range(100):
        rows, length = random.permutation(3)[: random.integers(1, 4)], random.integers(1, 5)
        feeds = [{name: make_sample(shape, length, random) for name, shape in shapes.items()} for _ in rows]
        join = {name: np.concatenate if shape[:1] == (1,) else np.stack for name, shape in shapes.items()}
        served = players.step({name: join[name]([feed[name] for feed in feeds]) for name in shapes}, rows)
        for position, (row, feed) in enumerate(zip(rows, feeds, strict=True)):
            names = [output.name for output in reference.get_outputs()]
            expected = dict(zip(names, reference.run(names, feed | states[row]), strict=True))
            states[row] = {state_input: expected.pop(state_output) for state_input, (state_output, _) in pairs.items()}
            assert served.keys() == expected.keys()
            for name, value in expected.items():
                np.testing.assert_allclose(served[name][position].ravel(), value.ravel(), 1e-5, 1e-5)
        players.reset(done := random.random(3) < 0.05)
        states = [zeros if ended else state for ended, state in zip(done, states, strict=True)]


def make_sample(shape, length, random):
    if not shape:
        return np.array(random.integers(1, 3))
    return random.normal(size=[length if size < 0 else size for size in shape]).astype(np.float32)


def test_clients_with_other_lengths_and_scalars_step_at_once(layout_server):
    with matchfit.load(f"{layout_server[1]}/speech") as policy:
        clients = [policy.start(2) for _ in range(12)]
        for step in range(1, 20):
            for i, players in enumerate(clients):
                players.send({"input": np.ones((2, 1 + i % 3), np.float32), "sr": 1 + i % 2})
            for i, players in enumerate(clients):
                assert players.receive()["output"].tolist() == [[1 + 2 * step * (1 + i % 2)] * (1 + i % 3)] * 2


def test_inspect_says_how_rows_run_and_why(layout_server):
    assert "row by row: its Softmax node" in run_cli("inspect", layout_server[0] / "mixes_rows.onnx").stdout
    described = run_cli_json("inspect", f"{layout_server[1]}/speech")
    assert described["batching"].startswith("batched")
    assert [item["shape"] for item in described["inputs"]] == [[-1, -1], [-1]]


def test_the_error_for_ambiguous_state_gives_flags_that_work(tmp_path):
    path = save_graph(
        tmp_path / "opaque.onnx",
        """g (float[1, 1] input_2, float[1, 2] input_3) => (float[1, 1] dense_1, float[1, 2] stack_2)
        { stack_2 = Add(input_2, input_3)  dense_1 = ReduceSum(stack_2) }""",
    )
    flags = shlex.split(get_cli_error("serve", path, "--device", "cpu").partition("give ")[2].partition(" (")[0])
    assert run_cli_json("inspect", path, *flags)["state_pairs"] == {"input_3": "stack_2"}
    assert len(matchfit.load(path, state={"input_3": ""}).signature.inputs) == 2


def test_a_bare_cell_gives_its_state_as_its_output(tmp_path):
    graph = "g (float[B, 1] x, float[B, 1] h0) => (float[B, 1] hn) { hn = Add(x, h0) }"
    players = matchfit.load(save_graph(tmp_path / "cell.onnx", graph)).start(2)
    steps = [players.step(make_column(1, 2))["hn"] for _ in range(2)]
    players.reset()
    assert np.ravel(steps).tolist() == [1, 2, 2, 4]


def test_an_output_that_is_not_a_numeric_tensor_is_omitted(tmp_path):
    graph = "g (float[B, 1] x) => (float[B, 1] y, string[B, 1] label) { y = Neg(x)  label = Cast<to = 8>(x) }"
    policy = matchfit.load(save_graph(tmp_path / "model.onnx", graph))
    assert policy.omitted_outputs == ("label",)
    assert policy.start(2).step(make_column(1, 2))["y"].tolist() == [[-1], [-2]]


@pytest.mark.parametrize(
    ("graph", "named"),
    [
        ("g (string[B] x) => (string[B] y) { y = Identity(x) }", "x is a"),
        (
            "g (float[B, 1] x, float[B, 1] h_in) => (float[B, 1] y, float[B, 2] h_out)"
            "{ y = Relu(x)  h_out = Concat<axis = 1>(x, h_in) }",
            "state h_in",
        ),
    ],
)
def test_a_model_that_cannot_be_served_is_refused_by_tensor(tmp_path, graph, named):
    with pytest.raises(MatchfitError, match=named):
        matchfit.load(save_graph(tmp_path / "model.onnx", graph))


@pytest.mark.parametrize("keep", [0, 40, -5])
def test_a_damaged_model_is_one_line(tmp_path, keep):
    path = save_adder(tmp_path / "modèle à moi.onnx")
    path.write_bytes(path.read_bytes()[:keep])
    assert "modèle à moi.onnx is not a usable model" in get_cli_error("serve", path, "--device", "cpu")


def save_with_metadata(path, **metadata):
    model = onnx.load(save_adder(path))
    onnx.helper.set_model_props(model, {"matchfit": json.dumps(metadata)})
    onnx.save(model, path)
    return path


def test_in_an_exported_model_only_in_and_out_make_state(tmp_path):
    graph = """g (float[B, 1] state, float[B, 1] h0) => (float[B, 1] stateN, float[B, 1] hn)
        { stateN = Neg(state)  hn = Neg(h0) }"""
    model = onnx.load(path := save_graph(tmp_path / "model.onnx", graph))
    onnx.helper.set_model_props(model, {"matchfit": json.dumps({"format": 1})})
    onnx.save(model, path)
    assert matchfit.load(path).pairs == {}


def test_a_model_in_onnx_runtimes_own_format_keeps_its_state(tmp_path):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(path := tmp_path / "adder.ort")
    onnxruntime.InferenceSession(save_adder(tmp_path / "adder.onnx"), options, ["CPUExecutionProvider"])
    players = matchfit.load(path).start(2)
    players.step(make_column(1, 2))
    assert players.step(make_column(3, 4))["y"].tolist() == [[4], [6]]


def test_a_git_lfs_pointer_is_named_as_one(tmp_path):
    (path := tmp_path / "policy.onnx").write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n")
    with pytest.raises(MatchfitError, match="git lfs pull"):
        matchfit.load(path)


def test_a_run_is_inspected_without_its_last_checkpoint(tmp_path):
    directory = shutil.copytree(ROOT / "tests/data/run-format-1", tmp_path / "run")
    (directory / "last.safetensors").unlink()
    described = run_cli_json("inspect", directory)
    assert described["steps"] == described["best_steps"] == described["metadata"]["steps"]


def test_a_format_from_the_future_asks_for_an_upgrade(tmp_path):
    assert "upgrade matchfit" in get_cli_error("inspect", save_with_metadata(tmp_path / "new.onnx", format=99))


def test_a_models_metadata_cannot_import_a_module(tmp_path):
    (tmp_path / "trap.py").write_text("open('sprung', 'w')")
    path = save_with_metadata(tmp_path / "model.onnx", format=1, env="trap:Map-v0", env_settings={})
    assert "add --env trap:Map-v0" in get_cli_error("evaluate", path, cwd=tmp_path)
    assert not (tmp_path / "sprung").exists()


def test_doctor_reports_two_onnx_runtime_wheels(tmp_path):
    assert run_cli_unchecked("doctor").returncode == 0
    for name in ("onnxruntime", "onnxruntime_gpu"):
        (record := tmp_path / f"{name}-1.0.dist-info").mkdir()
        (record / "METADATA").write_text(f"Name: {name}\nVersion: 1.0\n")
    result = run_cli_unchecked("doctor", env={"PYTHONPATH": str(tmp_path)})
    assert result.returncode == 1
    assert "overwrite each other" in result.stdout
