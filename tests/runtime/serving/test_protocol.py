"""matchfit's own protocol, through the client and through bare stubs."""

import json
import select
import shutil
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase
from hypothesis import given, settings
from hypothesis import strategies as st

import matchfit
from helpers import ROOT, get_cli_error, make_random_views, read_metric, run_cli, run_cli_json, wait_until
from matchfit.errors import RequestError
from matchfit.rpc import codec
from matchfit.rpc import policy_pb2 as pb
from matchfit.rpc.policy_pb2_grpc import PoliciesStub
from models import make_column


def make_tensor(values, name="x", **changes):
    return pb.Tensor(**{"name": name, "dtype": "float32", "shape": [len(values), 1], "values": values} | changes)


def play_requests(server, *requests, memories=2):
    requests[0].model, requests[0].memories = "adder", memories
    with grpc.insecure_channel(server.address) as channel:
        replies = list(PoliciesStub(channel).Play(iter(requests), timeout=30))
    return [reply.refusal.status or codec.decode_tensors(reply.outputs)["y"].ravel().tolist() for reply in replies]


@pytest.mark.parametrize("suffix", ["", "?carry"])
def test_any_sequences_can_be_stepped_and_reset(server, suffix):
    random = np.random.default_rng(0)
    with matchfit.load(f"{server.url}/arppo-four-rooms{suffix}") as policy, policy.start(9) as remote:
        local = matchfit.load("arppo-four-rooms").start(9)
        for _ in range(100):
            rows = random.permutation(9)[: random.integers(1, 10)]
            obs, done = make_random_views(random, len(rows)), random.random(9) < 0.1
            np.testing.assert_allclose(remote.step(obs, rows)["logits"], local.step(obs, rows)["logits"], atol=1e-3)
            remote.reset(done)
            local.reset(done)


def test_pipelined_steps_keep_their_order(server):
    replies = play_requests(server, *(pb.PlayRequest(inputs=[make_tensor([n])]) for n in range(500)), memories=1)
    assert replies == [[total] for total in np.cumsum(range(500))]


@pytest.mark.parametrize(
    "bad",
    [
        {"inputs": [make_tensor([1, float("nan")])]},
        {"inputs": [make_tensor([1, 1e300])]},
        {"inputs": [make_tensor([1, 1, 1])]},
        {"inputs": [make_tensor([1, 1], dtype="float64")]},
        {"inputs": [make_tensor([1, 1], dtype="object")]},
        {"inputs": [make_tensor([1, 1], shape=[-1, 1])]},
        {"inputs": [make_tensor([1, 1], name="z")]},
        {"inputs": [make_tensor([1, 1]), make_tensor([1, 1])]},
        {"inputs": [make_tensor([1, 1]), make_tensor([1, 1], name="sum_in")]},
        {"inputs": []},
        {"inputs": [make_tensor([1, 1])], "rows": [0, 0]},
        {"inputs": [make_tensor([1, 1])], "rows": [0, 2]},
        {"inputs": [make_tensor([1])], "rows": [1]},
    ],
)
def test_a_bad_step_is_refused_and_changes_nothing(server, bad):
    steps = [pb.PlayRequest(inputs=[make_tensor([1, 2])]), pb.PlayRequest(resets=[0], **bad)]
    assert play_requests(server, *steps, pb.PlayRequest(inputs=[make_tensor([1, 2])])) == [
        [1, 2],
        "INVALID_ARGUMENT",
        [2, 4],
    ]


def test_an_input_that_breaks_the_model_fails_only_for_its_sender(server):
    with matchfit.load(f"{server.url}/lookup") as policy:
        clients = [policy.start() for _ in range(16)]
        for _ in range(10):
            for i, players in enumerate(clients):
                players.send([7 if i == 5 else i % 3])
            for i, players in enumerate(clients):
                if i == 5:
                    with pytest.raises(RequestError, match="fails on this input"):
                        players.receive()
                else:
                    assert players.receive()["y"] == 10 * (1 + i % 3)


def test_clients_share_batches_and_keep_their_own_state(server):
    def run_counter(step):
        with policy.start() as players:
            return [players.step(make_column(step))["y"].item() for _ in range(50)]

    before = [read_metric(server, f'matchfit_batch_rows_{suffix}{{model="adder"}}') for suffix in ("sum", "count")]
    with matchfit.load(f"{server.url}/adder") as policy, ThreadPoolExecutor(32) as pool:
        assert list(pool.map(run_counter, range(32))) == [[step * n for n in range(1, 51)] for step in range(32)]
    rows, batches = (
        read_metric(server, f'matchfit_batch_rows_{suffix}{{model="adder"}}') for suffix in ("sum", "count")
    )
    assert batches - before[1] < rows - before[0] == 32 * 50


def test_state_is_freed_with_its_stream(server):
    before = read_metric(server, "matchfit_memories")
    with matchfit.load(f"{server.url}/adder") as policy:
        with policy.start(1000) as players:
            players.step(np.ones((1000, 1), np.float32))
            assert read_metric(server, "matchfit_memories") >= 1000
        wait_until(lambda: read_metric(server, "matchfit_memories") <= before)


def test_reflection_describes_the_service(server):
    with grpc.insecure_channel(server.address) as channel:
        descriptor = ProtoReflectionDescriptorDatabase(channel).FindFileContainingSymbol("matchfit.v1.Policies")
    assert [method.name for method in descriptor.service[0].method] == ["Describe", "Play", "Step"]


@pytest.mark.skipif(not shutil.which("grpcurl"), reason="needs grpcurl")
def test_grpcurl_carries_state_from_the_example_in_the_docs(server):
    def call_grpcurl(request):
        command = ["grpcurl", "-plaintext", "-d", "@", server.address, "matchfit.v1.Policies/Step"]
        return json.loads(subprocess.check_output(command, input=json.dumps(request), text=True))

    request = json.loads((ROOT / "docs/examples/step.json").read_text())
    first = call_grpcurl(request)
    second = call_grpcurl(request | {"version": first["version"], "state": first["state"]})
    obs = np.array(request["inputs"][0]["values"], np.uint8).reshape(1, 7, 7, 3)
    local = matchfit.load("arppo-four-rooms").start()
    for reply in (first, second):
        np.testing.assert_allclose(reply["outputs"][1]["values"], local.step(obs)["logits"][0], atol=1e-5)


def test_evaluation_does_not_depend_on_transport_or_batch(server):
    flags = "--episodes", 30, "--seed", 5, "--sample"
    remote = run_cli_json("evaluate", f"{server.url}/arppo-four-rooms", *flags, "--batch", 7)
    assert remote == run_cli_json("evaluate", "arppo-four-rooms", *flags)


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_loopback_traffic_goes_to_no_proxy(server, host):
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        env = {"grpc_proxy": f"http://127.0.0.1:{proxy.getsockname()[1]}", "no_grpc_proxy": "", "no_proxy": ""}
        run_cli("inspect", f"grpc://{host}:{server.port}/adder", env=env)
        run_cli("doctor", "--probe", f"{host}:{server.port}", env=env)
        assert not select.select([proxy], [], [], 0)[0]


def test_a_mistyped_model_gets_a_suggestion(server):
    assert "did you mean 'adder'?" in get_cli_error("inspect", f"{server.url}/ader")


@pytest.mark.parametrize("method", ["Step", "Play"])
def test_bytes_that_are_no_request_are_refused(server, method):
    with grpc.insecure_channel(server.address) as channel, pytest.raises(grpc.RpcError) as caught:
        list(channel.stream_stream(f"/matchfit.v1.Policies/{method}")(iter([b"\xff" * 9]), timeout=10))
    assert caught.value.code() == grpc.StatusCode.INVALID_ARGUMENT


@settings(derandomize=True, max_examples=300, deadline=None)
@given(
    st.sampled_from([*codec.DTYPES, "", "O", "V8"]),
    st.lists(st.integers(-2, 4) | st.integers(-(2**63), 2**63 - 1), max_size=3),
    st.binary(max_size=16),
    st.lists(st.floats(), max_size=4),
)
def test_decoding_gives_the_declared_array_or_a_refusal(dtype, shape, data, values):
    try:
        array = codec.decode_tensors([pb.Tensor(name="x", dtype=dtype, shape=shape, data=data, values=values)])["x"]
    except RequestError as error:
        assert error.status == "INVALID_ARGUMENT"
    else:
        assert (array.dtype, list(array.shape)) == (dtype, shape)
        codec.encode_tensors({"x": array}, (reply := pb.PlayReply()).outputs)
        np.testing.assert_array_equal(codec.decode_tensors(reply.outputs)["x"], array)
