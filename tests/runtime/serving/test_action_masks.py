"""A row with no legal action is rejected, locally and through every protocol."""

import json

import grpc
import numpy as np
import onnx
import pytest
import tritonclient.grpc
import tritonclient.http

import matchfit
from helpers import start_policy_server
from matchfit.errors import MatchfitError, RequestError
from matchfit.rpc import codec
from matchfit.rpc import policy_pb2 as pb
from matchfit.rpc.policy_pb2_grpc import PoliciesStub
from models import save_graph

# Counts the steps in which each action was legal.
GRAPH = """g (bool[B, 5] action_mask, float[B, 5] sum_in) => (float[B, 5] y, float[B, 5] sum_out)
    { legal = Cast<to = 1>(action_mask)  sum_out = Add(sum_in, legal)  y = Identity(sum_out) }"""
VALID = np.array([[1, 0, 0, 0, 1]] * 2, bool)
INVALID = {
    "single": (np.array([[1, 0, 0, 0, 0], [0, 0, 0, 0, 0]], bool), "no legal action in row 1;"),
    "grouped": (np.array([[0, 1, 1, 0, 0], [1, 1, 0, 0, 0]], bool), "no legal action in row 1, action group 1"),
}


def save_grouped_model(path, sizes):
    model = onnx.load(save_graph(path, GRAPH))
    onnx.helper.set_model_props(model, {"matchfit": json.dumps({"format": 1, "action_mask_sizes": sizes})})
    onnx.save(model, path)
    return path


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    directory = tmp_path_factory.mktemp("models")
    save_graph(directory / "single.onnx", GRAPH)
    save_grouped_model(directory / "grouped.onnx", [2, 3])
    with start_policy_server(directory, "--http-port", 0) as running:
        running.directory = directory
        yield running


@pytest.mark.parametrize("name", INVALID)
@pytest.mark.parametrize("source", ["{directory}/{name}.onnx", "{url}/{name}", "{url}/{name}?carry"])
def test_players_reject_the_row_and_have_the_metadata(server, source, name):
    with matchfit.load(source.format(directory=server.directory, url=server.url, name=name)) as policy:
        players, (mask, message) = policy.start(2), INVALID[name]
        assert players.metadata.get("action_mask_sizes") == ([2, 3] if name == "grouped" else None)
        with pytest.raises(RequestError, match=message) as caught:
            players.step(mask)
        assert caught.value.status == "INVALID_ARGUMENT"
        assert np.array_equal(players.step(VALID)["y"], VALID)


@pytest.mark.parametrize("name", INVALID)
def test_the_native_service_rejects_the_row(server, name):
    mask, message = INVALID[name]
    step, play = pb.StepRequest(model=name), [pb.PlayRequest(model=name, memories=2) for _ in range(2)]
    for request, array in zip((step, *play), (mask, mask, VALID), strict=True):
        codec.encode_tensors({"action_mask": array}, request.inputs)
    with grpc.insecure_channel(server.address) as channel:
        with pytest.raises(grpc.RpcError, match=f"(?s)INVALID_ARGUMENT.*{message}"):
            PoliciesStub(channel).Step(step, timeout=30)
        rejected, accepted = PoliciesStub(channel).Play(iter(play), timeout=30)
    assert rejected.refusal.status == "INVALID_ARGUMENT" and message in rejected.refusal.message
    assert np.array_equal(codec.decode_tensors(accepted.outputs)["y"], VALID)


@pytest.mark.parametrize("name", INVALID)
@pytest.mark.parametrize("triton", [tritonclient.grpc, tritonclient.http], ids=["grpc", "rest"])
def test_open_inference_rejects_the_row_and_keeps_the_sequence(server, triton, name):
    def step(mask, **flags):
        inputs = [triton.InferInput("action_mask", [2, 5], "BOOL").set_data_from_numpy(mask)]
        return client.infer(name, inputs, sequence_id=1, **flags).as_numpy("y")

    with triton.InferenceServerClient(server.rest if triton is tritonclient.http else server.address) as client:
        step(VALID, sequence_start=True)
        with pytest.raises(triton.InferenceServerException, match=INVALID[name][1]):
            step(INVALID[name][0])
        assert np.array_equal(step(VALID, sequence_end=True), 2 * VALID)


@pytest.mark.parametrize("sizes", [[2, 2], [5, 0], "5"])
def test_sizes_that_do_not_match_the_mask_fail_at_load(tmp_path, sizes):
    with pytest.raises(MatchfitError, match="action_mask_sizes must be positive integers that sum to 5"):
        matchfit.load(save_grouped_model(tmp_path / "model.onnx", sizes))
