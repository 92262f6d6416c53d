"""What a caller may pass to `step` and `took`, and how the other protocols report the action taken."""

import json
from urllib.error import HTTPError
from urllib.request import urlopen

import grpc
import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.http

import matchfit
from helpers import start_policy_server
from matchfit.errors import RequestError
from matchfit.rpc import codec
from matchfit.rpc import policy_pb2 as pb
from matchfit.rpc.policy_pb2_grpc import PoliciesStub
from models import make_column, save_graph

# Always chooses action 1 of 3, and returns as `seen` the action that its state holds.
ECHO = """echo (float[B, 1] {0}, int64[B] last_action_in)
    => (int64[B] action, float[B, 3] logits, int64[B] seen, int64[B] last_action_out) <float[3] bias = {{0, 1, 0}}> {{
    logits = Add({0}, bias)  action = ArgMax<axis = 1, keepdims = 0>(logits)
    seen = Identity(last_action_in)  last_action_out = Identity(action) }}"""
ELEMENT_TYPES = {"float32": "float", "uint8": "uint8", "int32": "int32", "int64": "int64", "bool": "bool"}
access_modes = pytest.mark.parametrize("mode", ["local", "stream", "carry"])


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    directory = tmp_path_factory.mktemp("models")
    save_graph(directory / "echo.onnx", ECHO.format("x"))
    save_graph(directory / "clash.onnx", ECHO.format("last_action"))
    for dtype, name in ELEMENT_TYPES.items():
        save_graph(directory / f"{dtype}.onnx", f"g ({name}[B, 2] x) => ({name}[B, 2] y) {{ y = Identity(x) }}")
    with start_policy_server(directory, "--http-port", 0) as running:
        running.directory = directory
        yield running


def start_players(server, mode, name, count):
    sources = {"local": server.directory / f"{name}.onnx", "stream": f"{server.url}/{name}"}
    return matchfit.load(sources.get(mode, f"{server.url}/{name}?carry")).start(count)


@access_modes
def test_step_converts_values_that_fit(server, mode):
    for dtype, obs in [
        ("float32", np.array([[0.1, -1e30]])),
        ("float32", np.array([[0.5, 2]], ">f4")),
        ("float32", [[1, 2]]),
        ("uint8", [[0, 255]]),
        ("uint8", [[0.0, 7.0]]),
        ("int32", np.array([[-(2**31), 5]])),
        ("int64", np.array([[-1, 5]], np.int32)),
        ("bool", [[0, 1]]),
    ]:
        players = start_players(server, mode, dtype, 1)
        for inputs in (obs, {"x": obs}):
            actual = players.step(inputs)["y"]
            assert actual.dtype == dtype and np.array_equal(actual, np.array(obs, dtype))


@access_modes
def test_step_names_the_input_and_the_value_that_does_not_fit(server, mode):
    for dtype, obs, message in [
        ("float32", [[0, 1e39]], r"1e\+39"),
        ("float32", [[0, np.nan]], "nan"),
        ("float32", [[1j, 0]], "1j"),
        ("float32", [["1", "2"]], "'1'"),
        ("float32", [[1], [1, 2]], "not an array"),
        ("uint8", [[0, 256]], "256"),
        ("uint8", [[0, -1]], "-1"),
        ("uint8", [[0, 0.5]], "0.5"),
        ("int32", [[0, 2**31]], str(2**31)),
        ("int64", [[0, 2**70]], str(2**70)),
        ("int64", np.array([[0, 2**63]], np.uint64), str(2**63)),
        ("bool", [[0, 2]], "2"),
    ]:
        with pytest.raises(RequestError, match=f"^x .*{message}"):
            start_players(server, mode, dtype, 1).step(obs)


@pytest.mark.parametrize("name", ["echo", "clash"])
@access_modes
def test_took_sets_the_last_action_of_the_rows_that_it_names(server, mode, name):
    players, random = start_players(server, mode, name, 5), np.random.default_rng(0)
    expected, is_running = np.zeros(5, np.int64), np.zeros(5, bool)
    for _ in range(150):
        rows = random.permutation(5)[: random.integers(1, 6)] if random.random() < 0.7 else None
        indices, operation = np.arange(5) if rows is None else rows, random.choice(["step", "took", "reset"])
        if operation == "step":
            assert players.step(np.zeros((len(indices), 1)), rows)["seen"].tolist() == expected[indices].tolist()
            expected[indices], is_running[indices] = 1, True
        elif operation == "took":
            players.took((actions := random.integers(3, size=len(indices))).tolist(), rows)
            expected[indices] = actions * is_running[indices]
        else:
            players.reset(mask := random.random(5) < 0.3)
            expected[mask], is_running[mask] = 0, False


@access_modes
def test_an_invalid_report_or_step_changes_nothing(server, mode):
    players = start_players(server, mode, "echo", 2)
    players.step(make_column(0, 0))
    players.took([2], rows=[1])
    for actions, rows, message in [
        ([0, 3], None, r"\[0, 2\], got 3"),
        ([-1, 0], None, "got -1"),
        ([0, 1.5], None, "1.5"),
        ([0], None, "B = 2"),
        ([0], [-1], "rows"),
        ([0, 0], [1, 1], "rows"),
    ]:
        with pytest.raises(RequestError, match=message):
            players.took(actions, rows)
    with pytest.raises(RequestError):
        players.step(make_column(0, np.nan))
    assert players.step(make_column(0, 0))["seen"].tolist() == [1, 2]


def test_the_server_validates_the_reports_of_a_stream(server):
    def make_request(rows, last_action=None, **fields):
        request = pb.PlayRequest(rows=rows, **fields)
        report = {} if last_action is None else {"last_action": np.array(last_action)}
        codec.encode_tensors({"x": np.zeros((len(rows), 1), np.float32)} | report, request.inputs)
        return request

    requests = [
        make_request([0, 1], model="echo", memories=2),
        make_request([0, 1], [2, 3]),
        make_request([0], [2], last_action_rows=[1]),
        make_request([0], [2], last_action_rows=[2]),
        make_request([0], last_action_rows=[0]),
        make_request([0, 1], [2, 2], resets=[5]),
        make_request([0, 1]),
        make_request([1, 0], [2, 0]),
    ]
    with grpc.insecure_channel(server.address) as channel:
        replies = list(PoliciesStub(channel).Play(iter(requests), timeout=30))
    results = [reply.refusal.status or codec.decode_tensors(reply.outputs)["seen"].tolist() for reply in replies]
    assert results == [[0, 0], *["INVALID_ARGUMENT"] * 5, [1, 1], [2, 0]]


@pytest.mark.parametrize("triton", [tritonclient.grpc, tritonclient.http], ids=["grpc", "rest"])
def test_a_sequence_reports_the_last_action_with_its_next_step(server, triton):
    def step(last_action=None, **parameters):
        inputs = [triton.InferInput("x", [2, 1], "FP32").set_data_from_numpy(make_column(0, 0))]
        if last_action:
            inputs.append(triton.InferInput("last_action", [2], "INT64").set_data_from_numpy(np.array(last_action)))
        return client.infer("echo", inputs, sequence_id=triton.__name__, **parameters).as_numpy("seen").tolist()

    with triton.InferenceServerClient(server.rest if triton is tritonclient.http else server.address) as client:
        assert step([2, -1], sequence_start=True) == [0, 0]
        assert step([2, 0]) == [2, 0]
        with pytest.raises(triton.InferenceServerException, match="got 3"):
            step([0, 3])
        assert step(sequence_end=True) == [1, 1]


def test_a_model_without_that_state_ignores_a_report_but_no_other_extra_input(server):
    def post_with_extra_input(extra_name):
        x = {"name": "x", "datatype": "INT64", "shape": [1, 2], "data": [4, 5]}
        body = {"inputs": [x, {"name": extra_name, "datatype": "INT64", "shape": [1], "data": [0]}]}
        return json.load(urlopen(f"http://{server.rest}/v2/models/int64/infer", json.dumps(body).encode()))

    assert post_with_extra_input("last_action")["outputs"][0]["data"] == [4, 5]
    with pytest.raises(HTTPError, match="400"):
        post_with_extra_input("previous_action")
