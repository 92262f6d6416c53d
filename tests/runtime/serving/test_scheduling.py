"""Deadlines and cancellation in the queue, and the use of several cores."""

import asyncio
import json
import socket
import time

import grpc
import numpy as np
import onnx
import pytest

import matchfit
from helpers import read_metric, start_policy_server, wait_until
from matchfit.policy.local import OnnxPolicy
from matchfit.rpc import codec
from matchfit.rpc import policy_pb2 as pb
from matchfit.rpc.policy_pb2_grpc import PoliciesStub
from matchfit.serving import batcher
from matchfit.serving.context import ServerContext
from matchfit.serving.engine import Engine
from matchfit.serving.limits import Limits
from models import make_column, save_graph, save_slow_adder
from runtime.serving.support import open_channel

BATCH_COUNT = 'matchfit_batch_rows_count{model="slow"}'


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """A server whose `slow_inputs` take about 0.24 s."""
    path = save_slow_adder(tmp_path_factory.mktemp("models") / "slow.onnx")
    players, start_time = matchfit.load(path).start(), time.process_time()
    players.step({"x": make_column(1), "turns": [50_000]})
    turns = int(50_000 * 0.24 / (time.process_time() - start_time))
    with start_policy_server(path, "--workers", 2, "--metrics-port", 0, "--http-port", 0) as running:
        running.path, running.slow_inputs = path, {"x": make_column(1), "turns": np.array([turns])}
        yield running


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["deadline", "cancel", "disconnect"])
def test_abandoned_requests_leave_the_queue(server, ending):
    codec.encode_tensors(server.slow_inputs, (request := pb.StepRequest(model="slow")).inputs)
    initial_count, channels = read_metric(server, BATCH_COUNT), [open_channel(server.address) for _ in range(10)]
    if ending == "disconnect":
        closers = [send_rest_request(server, sequence_id).close for sequence_id in range(1, 201)]
    else:
        timeout = 1 if ending == "deadline" else 100
        calls = [PoliciesStub(channel).Step.future(request, timeout) for channel in channels * 20]
        closers = [call.result if ending == "deadline" else call.cancel for call in calls]
    wait_until(lambda: ending == "deadline" or read_metric(server, "matchfit_queued_rows") > 100)
    for close in closers:
        try:
            close()
        except grpc.RpcError as error:
            assert error.code() == grpc.StatusCode.DEADLINE_EXCEEDED
    PoliciesStub(channels[0]).Step(request, timeout=100)
    wait_until(lambda: read_metric(server, "matchfit_queued_rows") == 0)
    assert read_metric(server, BATCH_COUNT) - initial_count < 150
    assert "Traceback" not in server.text


def send_rest_request(server, sequence_id):
    inputs = [
        {"name": name, "datatype": codec.DTYPES[array.dtype.name], "shape": array.shape, "data": array.tolist()}
        for name, array in server.slow_inputs.items()
    ]
    body = json.dumps({"inputs": inputs, "parameters": {"sequence_id": sequence_id, "sequence_start": True}})
    connection = socket.create_connection(server.rest.split(":"), 10)
    head = f"POST /v2/models/slow/infer HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n"
    connection.sendall((head + body).encode())
    return connection


@pytest.mark.parametrize(("cpu_count", "expected_order"), [(1, ["slow", "fast"]), (2, ["fast", "slow"])])
def test_batches_run_in_parallel_up_to_the_cpu_limit(server, monkeypatch, cpu_count, expected_order):
    async def run_steps():
        async def run_step(name, inputs):
            await engine.step_with_state("slow", "", inputs, {}, False)
            order.append(name)

        limiter, order = ServerContext(None, Limits(), "", memoryview(bytearray(16)), 0).limiter, []
        engine, fast_inputs = Engine([str(server.path)], "cpu", {}, Limits(), limiter), {"turns": np.array([1])}
        await asyncio.gather(run_step("slow", server.slow_inputs), run_step("fast", server.slow_inputs | fast_inputs))
        return order

    monkeypatch.setattr(batcher, "count_usable_cpus", lambda: cpu_count)
    assert asyncio.run(run_steps()) == expected_order


@pytest.mark.parametrize(("width", "expected_threads"), [(16, 1), (1024, 4)])
def test_only_a_large_model_uses_several_threads(tmp_path, width, expected_threads):
    graph = f"g (float[B, 64, {width}] x) => (float[B, 64, {width}] y) {{ a = MatMul(x, w)  y = MatMul(a, w) }}"
    model = onnx.load(save_graph(tmp_path / "model.onnx", graph))
    model.graph.initializer.append(onnx.numpy_helper.from_array(2 * np.eye(width, dtype=np.float32), "w"))
    policy = OnnxPolicy(model.SerializeToString(), "model", max_threads=4)
    assert policy.thread_count == expected_threads
    obs = np.random.default_rng(0).random((3, 64, width), np.float32)
    np.testing.assert_array_equal(policy.start(3).step(obs)["y"], 4 * obs)
