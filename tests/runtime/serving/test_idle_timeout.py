"""Only the time between steps counts as idle."""

import queue
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tritonclient.grpc as triton

import matchfit
from helpers import read_metric, start_policy_server, wait_until
from models import make_column, save_adder, save_slow_adder

pytestmark = pytest.mark.slow
IDLE_SECONDS = 0.5


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    directory = tmp_path_factory.mktemp("models")
    players, start_time = matchfit.load(save_slow_adder(directory / "slow.onnx")).start(), time.process_time()
    players.step(make_inputs(200_000))
    turns = int(200_000 * 3 * IDLE_SECONDS / (time.process_time() - start_time))
    with start_policy_server(
        directory / "slow.onnx",
        save_adder(directory / "adder.onnx"),
        "--idle-seconds",
        IDLE_SECONDS,
        "--metrics-port",
        0,
    ) as running:
        running.slow_inputs = make_inputs(turns)
        yield running


def make_inputs(turns):
    return {"x": make_column(1), "turns": np.array([turns])}


def to_triton_inputs(tensors):
    datatypes = {"x": "FP32", "turns": "INT64"}
    return [
        triton.InferInput(n, list(array.shape), datatypes[n]).set_data_from_numpy(array) for n, array in tensors.items()
    ]


def test_a_step_may_run_or_wait_for_longer_than_the_idle_limit(server):
    def run_episode(middle):
        with policy.start() as players:
            return [players.step(item)["y"].item() for item in (make_inputs(1), middle, make_inputs(1), make_inputs(1))]

    with matchfit.load(f"{server.url}/slow", timeout=100) as policy, ThreadPoolExecutor() as pool:
        assert list(pool.map(run_episode, [server.slow_inputs, make_inputs(1)])) == [[1, 2, 3, 4]] * 2


def test_a_slow_first_step_begins_a_sequence_that_then_expires(server):
    with triton.InferenceServerClient(server.address) as client:
        client.infer("slow", to_triton_inputs(server.slow_inputs), sequence_id=1, sequence_start=True)
        assert client.infer("slow", to_triton_inputs(make_inputs(1)), sequence_id=1).as_numpy("y") == 2
        wait_until(lambda: read_metric(server, "matchfit_memories") == 0, 20)
        with pytest.raises(triton.InferenceServerException, match="expired"):
            client.infer("slow", to_triton_inputs(make_inputs(1)), sequence_id=1)


def test_steps_behind_a_slow_one_on_a_stream_keep_their_sequence_alive(server):
    replies = queue.SimpleQueue()
    with triton.InferenceServerClient(server.address) as client:
        client.start_stream(lambda result, error: replies.put(error or result.as_numpy("y").item()))
        client.async_stream_infer("adder", to_triton_inputs({"x": make_column(1)}), sequence_id=2, sequence_start=True)
        client.async_stream_infer(
            "slow", to_triton_inputs(server.slow_inputs), sequence_id=3, sequence_start=True, sequence_end=True
        )
        for count in range(20):
            time.sleep(IDLE_SECONDS / 8)
            client.async_stream_infer(
                "adder", to_triton_inputs({"x": make_column(1)}), sequence_id=2, sequence_end=count == 19
            )
        assert [replies.get(timeout=100) for _ in range(22)] == [1, 1, *range(2, 22)]
