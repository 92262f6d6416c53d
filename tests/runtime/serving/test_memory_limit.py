"""The server's memory stays within its stated bound under overload, and a small client continues meanwhile."""

import asyncio
import contextlib
import gzip
import itertools
import json
import re
import socket
import time
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import aiohttp
import grpc
import numpy as np
import psutil
import pytest
import yaml

import matchfit
from helpers import ROOT, find_free_port, read_metric, start_policy_server, wait_until
from matchfit.errors import RequestError
from matchfit.rpc import inference_pb2, policy_pb2
from matchfit.serving.access import Access
from matchfit.serving.context import ServerContext
from matchfit.serving.engine import Engine
from matchfit.serving.http.server import HttpServer, make_metrics_handler
from matchfit.serving.limits import Limits
from matchfit.serving.memory import MemoryLimiter, MemoryReservation, make_counters
from matchfit.serving.workers import Peer
from models import make_column, save_adder, save_graph, save_slow_adder

pytestmark = pytest.mark.slow
LIMIT_MEBIBYTES = 128
PLAY, STREAM = "/matchfit.v1.Policies/Play", "/inference.GRPCInferenceService/ModelStreamInfer"


def get_peak_mebibytes(server):
    """Return the sum of the peak resident memory of the server's processes."""
    pids = [server.pid, *(child.pid for child in psutil.Process(server.pid).children())]
    return sum(int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) for pid in pids) / 1024


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    directory = tmp_path_factory.mktemp("models")
    save_adder(directory / "adder.onnx")
    save_slow_adder(directory / "slow.onnx")
    save_graph(directory / "echo.onnx", "g (float[B, 1024] x) => (float[B, 1024] y) { y = Neg(x) }")
    save_graph(
        directory / "wide.onnx", "g (float[B, 1] x) => (float[B, N] y) <int64[2] s = {1, 250000}> { y = Expand(x, s) }"
    )
    graph = "g (float[B, 1] x, float[B, 65536] h_in) => (float[B, 1] y, float[B, 65536] h_out)"
    save_graph(directory / "heavy.onnx", graph + "{ y = Neg(x)  h_out = Add(x, h_in) }")
    return directory


@pytest.fixture
def limited_server(models):
    """Afterwards, check the peak memory, another client's state, and that every reservation was released."""
    with start_policy_server(
        models, "--max-megabytes", LIMIT_MEBIBYTES, "--http-port", 0, "--metrics-port", 0
    ) as server:
        other_players, count = matchfit.load(f"{server.url}/adder", timeout=60).start(), itertools.count(1)

        def check_other_client():
            assert other_players.step(make_column(1))["y"] == next(count)

        check_other_client()
        server.check_other_client, before, used = (
            check_other_client,
            get_peak_mebibytes(server),
            read_metric(server, "matchfit_budget_used_bytes"),
        )
        server.transport_mebibytes = 0  # What grpcio may hold besides the limit.
        yield server
        check_other_client()
        assert get_peak_mebibytes(server) - before < 1.5 * LIMIT_MEBIBYTES + server.transport_mebibytes
        wait_until(lambda: read_metric(server, "matchfit_budget_used_bytes") < used + 200_000, 20)
        assert "Traceback" not in server.text


def make_tensor(rows, width):
    return {"name": "x", "dtype": "float32", "shape": [rows, width], "data": bytes(4 * rows * width)}


@pytest.mark.parametrize("is_concurrent", [False, True])
def test_rejected_calls_of_15_megabytes_do_not_accumulate(models, is_concurrent):
    with (
        start_policy_server(models, "--max-queue", 100, "--max-megabytes", 128) as server,
        grpc.insecure_channel(server.address) as channel,
    ):
        before, step = get_peak_mebibytes(server), channel.unary_unary("/matchfit.v1.Policies/Step")
        request = policy_pb2.StepRequest(model="echo", inputs=[make_tensor(3600, 1024)]).SerializeToString()
        calls = (step.future(request, timeout=100) for _ in range(25))
        assert {call.code().name for call in (list(calls) if is_concurrent else calls)} == {"RESOURCE_EXHAUSTED"}
        assert get_peak_mebibytes(server) - before < 1.5 * 128 + (4 if is_concurrent else 1) * 16 * 2


def test_full_size_steps_on_the_shipped_agents_fit_the_manifest():
    pod = next(yaml.safe_load_all((ROOT / "docker/kubernetes.yaml").read_text()))["spec"]["template"]["spec"]
    assert pod["containers"][0]["resources"]["limits"]["memory"] == "1536Mi"
    with start_policy_server() as server:
        before = get_peak_mebibytes(server)
        for name in ("arppo-four-rooms", "hppo-keeper"):
            with (
                matchfit.load(f"{server.url}/{name}", timeout=60) as policy,
                policy.start(Limits.max_queued_rows) as players,
            ):
                players.step(policy.signature.inputs[0].zeros(Limits.max_queued_rows))
        assert get_peak_mebibytes(server) - before < 200
        assert before + 1.5 * Limits.max_megabytes < 0.8 * 1536


@pytest.mark.parametrize("model", ["echo", "wide"])
@pytest.mark.parametrize("method", [PLAY, STREAM])
def test_streams_that_never_read_their_replies(limited_server, method, model):
    tensor_fields = make_tensor(500, 1024) if model == "echo" else make_tensor(1, 1)
    if method == PLAY:
        request = policy_pb2.PlayRequest(model=model, memories=tensor_fields["shape"][0], inputs=[tensor_fields])
    else:
        described = {"name": "x", "datatype": "FP32", "shape": tensor_fields["shape"]}
        request = inference_pb2.ModelInferRequest(model_name=model, inputs=[described])
        request.raw_input_contents.append(tensor_fields["data"])
    with grpc.insecure_channel(limited_server.address, [("grpc.http2.bdp_probe", 0)]) as channel:
        message, idle = request.SerializeToString(), read_metric(limited_server, "matchfit_budget_used_bytes")
        limited_server.transport_mebibytes = 3 * 40 * len(message) / 2**20
        calls = [channel.stream_stream(method)(itertools.repeat(message, 30)) for _ in range(40)]
        wait_until(lambda: read_metric(limited_server, "matchfit_budget_used_bytes") > idle + 10e6)
        for _ in range(15):
            time.sleep(0.05)
            limited_server.check_other_client()
        for call in calls:
            call.cancel()


def test_pipelined_requests_leave_memory_for_other_clients(limited_server):
    def make_request(turns, padding):
        request = inference_pb2.ModelInferRequest(model_name="slow", id="x" * padding)
        request.parameters["sequence_id"].int64_param, request.parameters["sequence_start"].bool_param = 1, True
        request.inputs.add(name="x", datatype="FP32", shape=[1, 1], contents={"fp32_contents": [1]})
        request.inputs.add(name="turns", datatype="INT64", shape=[1], contents={"int64_contents": [turns]})
        return request.SerializeToString()

    with grpc.insecure_channel(limited_server.address) as channel:
        send = channel.stream_stream(STREAM)
        calls = [send(iter([make_request(10_000_000, 0)]))]  # The other steps of its sequence wait for it.
        wait_until(lambda: read_metric(limited_server, "matchfit_memories") == 2)
        calls += [send(iter([make_request(1, 1500)] * 220)) for _ in range(6)]
        wait_until(lambda: read_metric(limited_server, "matchfit_budget_used_bytes") > 0.5 * LIMIT_MEBIBYTES * 2**20)
        calls.append(send(iter([make_request(1, 0)] * 1000)))
        for _ in range(20):
            time.sleep(0.05)
            limited_server.check_other_client()
            assert read_metric(limited_server, "matchfit_budget_used_bytes") < 0.8 * LIMIT_MEBIBYTES * 2**20
        assert all(call.cancel() for call in calls)  # No call has ended.


def test_large_states_and_replies_are_refused_before_they_are_made(limited_server):
    with matchfit.load(f"{limited_server.url}/heavy") as heavy, matchfit.load(f"{limited_server.url}/wide") as wide:
        for policy in (heavy, wide):
            with pytest.raises(RequestError, match="--max-megabytes") as caught:
                policy.start(10_000).step(np.zeros((10_000, 1), np.float32))
            assert caught.value.status == "RESOURCE_EXHAUSTED"
        clients = [heavy.start(4) for _ in range(200)]
        with pytest.raises(RequestError, match="--max-megabytes"):
            for players in clients:
                players.step(make_column(1, 2, 3, 4))
        limited_server.check_other_client()


def test_a_step_beyond_the_limit_is_rejected_and_its_stream_continues(limited_server):
    with matchfit.load(f"{limited_server.url}/echo") as policy, policy.start(4000) as players:
        players.step(np.ones((1, 1024), np.float32), [0])
        with pytest.raises(RequestError, match="--max-megabytes"):
            players.step(np.ones((4000, 1024), np.float32))
        assert players.step(np.ones((1, 1024), np.float32), [0])["y"].max() == -1


def test_small_requests_that_would_parse_into_large_ones(limited_server):
    empty_tensors, packed_rows = b"\x1a\0" * 2_000_000, policy_pb2.Tensor(shape=[1] * 8_000_000)
    with grpc.insecure_channel(limited_server.address) as channel:
        step = channel.unary_unary("/matchfit.v1.Policies/Step")
        for request, compression in (
            (empty_tensors, None),
            (policy_pb2.StepRequest(inputs=[packed_rows]).SerializeToString(), None),
            (bytes(100 << 20), grpc.Compression.Gzip),
        ):
            with pytest.raises(grpc.RpcError) as caught:
                step(request, timeout=30, compression=compression)
            assert caught.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
    for body, headers in (
        (b"[" + b"[]," * 2_000_000 + b"0]", {}),
        (gzip.compress(bytes(100 << 20), 1), {"Content-Encoding": "gzip"}),
    ):
        with pytest.raises(HTTPError, match=r"413|429"):
            urlopen(Request(f"http://{limited_server.rest}/v2/models/adder/infer", body, headers))


def test_rest_clients_that_stop_half_way_or_never_read(limited_server):
    body = json.dumps({"inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 1], "data": [1]}]}).encode()
    head = b"POST /v2/models/wide/infer HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n"
    with contextlib.ExitStack() as connections:
        for sent in [head % 4_000_000 + bytes(3_000_000), (head % len(body) + body) * 20] * 30:
            connection = connections.enter_context(socket.create_connection(limited_server.rest.split(":"), 10))
            with contextlib.suppress(ConnectionError):
                connection.sendall(sent)
        limited_server.check_other_client()


def test_a_server_with_no_available_bytes_still_serves_metrics(models):
    async def scrape_metrics():
        context = ServerContext(None, Limits(), "", memoryview(bytearray(16)), 0)
        context.engine = Engine([str(models / "adder.onnx")], "cpu", {}, Limits(), context.limiter)
        context.limiter.used_bytes.increase_by(context.limiter.max_bytes)
        server = HttpServer(context, make_metrics_handler(context))
        await server.start(Access(), port := find_free_port(), None, False)
        async with aiohttp.request("GET", f"http://127.0.0.1:{port}/metrics") as reply:
            text = await reply.text()
        await server.close()
        return text

    assert "matchfit_budget_used_bytes" in asyncio.run(scrape_metrics())


def test_results_count_while_a_stalled_worker_has_not_read_them(models):
    async def record_used_bytes():
        counters, samples = memoryview(bytearray(32)), []
        limiter = ServerContext(None, Limits(), "", counters, 0).limiter
        main, worker = Peer(limiter.used_bytes), Peer(make_counters(counters, 1)[0])
        main.target = Engine([str(models / "wide.onnx")], "cpu", {}, Limits(), limiter)
        for peer, connection in zip((main, worker), socket.socketpair(), strict=True):
            transport, _ = await asyncio.get_running_loop().connect_accepted_socket(lambda peer=peer: peer, connection)
        transport.pause_reading()
        step = asyncio.create_task(worker.proxy.step_with_state("wide", "", {"x": make_column(1)}, {}, True))
        while not main.sent_result_bytes:
            await asyncio.sleep(0.01)
        samples.append(limiter.used_bytes.get_total())
        transport.resume_reading()
        await step
        return *samples, limiter.used_bytes.get_total()

    stalled_bytes, final_bytes = asyncio.run(record_used_bytes())
    assert stalled_bytes >= 20e6  # A reply of 1 MB, as text.
    assert final_bytes == 0


def test_a_step_keeps_its_reservation_until_its_caller_has_the_result(models):
    """Otherwise other steps could reserve those bytes, and the reply would exceed the limit."""

    async def record_used_bytes():
        limiter = ServerContext(None, Limits(), "", memoryview(bytearray(16)), 0).limiter
        engine, samples = Engine([str(models / "wide.onnx")], "cpu", {}, Limits(), limiter), []
        step = asyncio.create_task(engine.step_with_state("wide", "", {"x": make_column(1)}, {}, False))
        await asyncio.sleep(0)
        while not step.done():
            samples.append(limiter.used_bytes.get_total())
            await asyncio.sleep(0)
        return samples, limiter.used_bytes.get_total()

    samples, final_bytes = asyncio.run(record_used_bytes())
    assert min(samples) > 1e6
    assert final_bytes == 0


@pytest.mark.parametrize("seed", range(5))
def test_large_reservations_leave_room_for_a_small_one_while_a_reply_counts_twice(seed):
    limiter = MemoryLimiter(LIMIT_MEBIBYTES << 20, make_counters(memoryview(bytearray(16)), 0)[0])
    for size in np.random.default_rng(seed).integers(200_000, 4_000_000, 500).tolist():
        with contextlib.suppress(RequestError):
            MemoryReservation(limiter).reserve_bytes(size)
    limiter.used_bytes.increase_by(4_000_000)
    MemoryReservation(limiter).reserve_bytes(50_000)
    assert 0 < limiter.available_bytes < 5e6
