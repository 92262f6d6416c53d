"""What the server rejects, and that a rejected request changes no state."""

import grpc
import numpy as np
import pytest

import matchfit
from helpers import start_policy_server
from matchfit.errors import RequestError
from matchfit.rpc import codec
from matchfit.rpc import policy_pb2 as pb
from matchfit.rpc.policy_pb2_grpc import PoliciesStub
from models import save_graph

TOKEN = "Sesame"
# Sums the entries of a table, and fails on an index beyond 2.
TABLE_SUM = """tally (int64[B, 1] i, float[B, 1] sum_in) => (float[B, 1] y, float[B, 1] sum_out)
    <float[3] table = {10, 20, 30}> { x = Gather(table, i)  sum_out = Add(sum_in, x)  y = Identity(sum_out) }"""


@pytest.fixture(scope="module")
def token_server(tmp_path_factory):
    model = save_graph(tmp_path_factory.mktemp("models") / "tally.onnx", TABLE_SUM)
    with start_policy_server(model, env={"MATCHFIT_TOKEN": TOKEN}) as server:
        yield server


def test_a_reset_is_not_kept_when_the_model_fails_on_its_step(token_server):
    requests = [pb.PlayRequest(model="tally", memories=2), pb.PlayRequest(resets=[0]), pb.PlayRequest()]
    for request, indices in zip(requests, ([0, 1], [0, 7], [0, 1]), strict=True):
        codec.encode_tensors({"i": np.array(indices)[:, None]}, request.inputs)
    with grpc.insecure_channel(token_server.address) as channel:
        headers = [("authorization", f"Bearer {TOKEN}")]
        _, rejected, after = PoliciesStub(channel).Play(iter(requests), metadata=headers, timeout=30)
    assert "fails on this input" in rejected.refusal.message
    assert codec.decode_tensors(after.outputs)["y"].ravel().tolist() == [20, 40]


@pytest.mark.parametrize("token", [TOKEN.lower(), TOKEN.upper(), TOKEN + "s", "s" + TOKEN, TOKEN[1:]])
def test_a_token_that_is_nearly_right_is_wrong(token_server, token):
    with pytest.raises(RequestError) as caught:
        matchfit.load(f"{token_server.url}/tally", token=token)
    assert caught.value.status == "UNAUTHENTICATED"
