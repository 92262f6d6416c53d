"""After SIGTERM, running episodes finish and new ones go to another replica."""

import queue

import pytest
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

import matchfit
from helpers import get_cli_error, run_cli, start_policy_server, wait_until
from matchfit.policy.remote import MemoryLost
from matchfit.rpc import codec, inference_pb2
from matchfit.rpc import policy_pb2 as pb
from matchfit.rpc.policy_pb2_grpc import PoliciesStub
from models import make_column, save_adder
from runtime.serving.support import (
    STREAM_INFER,
    add_to_sequence,
    add_values,
    get_error_status,
    is_listening,
    make_infer_request,
    open_channel,
    read_float_output,
    run_state_store,
)

pytestmark = pytest.mark.slow


@pytest.fixture
def model(tmp_path):
    return save_adder(tmp_path / "adder.onnx")


def begin_drain(server):
    server.terminate()
    server.wait_for_output("Draining")


def test_goaway_sends_new_calls_to_the_other_replica_while_a_stream_finishes(model, tmp_path):
    (tmp_path / "other").mkdir()
    other_model, request = save_adder(tmp_path / "other/adder.onnx", gain=100), pb.StepRequest(model="adder")
    codec.encode_tensors({"x": make_column(1)}, request.inputs)
    with (
        start_policy_server(model, "--drain-seconds", 100, "--workers", 2) as first,
        start_policy_server(other_model, "--workers", 1) as second,
        open_channel(f"ipv4:{first.address},{second.address}") as channel,
    ):

        def step_once():
            return codec.decode_tensors(PoliciesStub(channel).Step(request, timeout=30).outputs)["y"]

        assert step_once() == 1
        updates = HealthStub(channel).Watch(HealthCheckRequest(), timeout=60)
        assert next(updates).status == HealthCheckResponse.SERVING
        players = matchfit.load(f"{first.url}/adder").start()
        assert add_values(players, 1) == [1]
        begin_drain(first)
        assert next(updates).status == HealthCheckResponse.NOT_SERVING
        wait_until(lambda: not is_listening(first.port))
        assert add_values(players, 1) == [2]
        assert [step_once() for _ in range(20)] == [100] * 20
        assert updates.is_active()  # A watch that ended would be retried in a loop.
        players.close()
        assert first.wait_for_exit(20) == 0


def test_new_episodes_move_to_a_new_server_while_other_rows_finish_on_the_old_one(model):
    with start_policy_server(model, "--drain-seconds", 100) as old:
        players = matchfit.load(f"{old.url}/adder", retries=1).start(2)
        assert add_values(players, 1, 1) == [1, 1]
        begin_drain(old)
        assert add_values(players, 1, 1) == [2, 2]
        players.reset([True, False])
        assert get_error_status(lambda: add_values(players, 1, 1)) == "UNAVAILABLE"
        with start_policy_server(save_adder(model.with_name("copy") / "adder.onnx", gain=100), port=old.port):
            assert add_values(players, 1, 1) == [100, 3]
            assert add_values(players, 1, 2, rows=[1, 0]) == [4, 300]
            players.reset([False, True])
            assert old.wait_for_exit(20) == 0
            assert add_values(players, 1, 1) == [400, 100]


def test_the_port_stays_open_for_a_sequence_that_only_this_server_holds(model):
    with start_policy_server(model, "--drain-seconds", 100) as server, open_channel(server.address) as channel:
        policy = matchfit.load(f"{server.url}/adder", retries=0)
        assert add_to_sequence(channel, 1, 1, sequence_start=True) == 1
        run_cli("doctor", "--probe", server.address)
        begin_drain(server)
        assert "shutting down" in get_cli_error("doctor", "--probe", server.address)
        assert get_error_status(lambda: add_values(policy.start(), 1)) == "UNAVAILABLE"
        assert get_error_status(lambda: add_to_sequence(channel, 1, 2, sequence_start=True)) == "UNAVAILABLE"
        assert add_to_sequence(channel, 1, 1, sequence_end=True) == 2
        assert server.wait_for_exit(20) == 0


def test_a_triton_stream_finishes_its_stored_sequence_and_starts_no_other(model):
    def step_sequence(**parameters):
        requests.put(make_infer_request("adder", {"x": make_column(1)}, **parameters).SerializeToString())
        reply = inference_pb2.ModelStreamInferResponse.FromString(next(replies))
        return reply.error_message or read_float_output(reply.infer_response).item()

    with (
        run_state_store() as store,
        start_policy_server(model, "--drain-seconds", 100, "--state-store", store.url) as server,
        open_channel(server.address) as channel,
    ):
        replies = channel.stream_stream(STREAM_INFER)(iter((requests := queue.SimpleQueue()).get, None), 60)
        assert step_sequence(sequence_id=1, sequence_start=True) == 1
        begin_drain(server)
        wait_until(lambda: not is_listening(server.port))
        assert "shutting down" in step_sequence(sequence_id=2, sequence_start=True)
        assert step_sequence(sequence_id=1, sequence_end=True) == 2
        requests.put(None)
        assert server.wait_for_exit(20) == 0


def test_an_episode_that_outlasts_the_drain_is_an_error(model):
    with start_policy_server(model, "--drain-seconds", 0.2) as server:
        players = matchfit.load(f"{server.url}/adder").start()
        assert add_values(players, 1) == [1]
        begin_drain(server)
        assert server.wait_for_exit(20) == 0
        with pytest.raises(MemoryLost):
            add_values(players, 1)
        assert "Traceback" not in server.text
