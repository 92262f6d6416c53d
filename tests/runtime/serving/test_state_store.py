"""Sequences in a real Valkey or Redis server, behind several replicas."""

import itertools
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import grpc
import pytest
import redis

from helpers import get_cli_error, start_policy_server
from models import save_adder
from runtime.serving.support import add_to_sequence, get_error_status, open_channel, run_state_store

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_adder(tmp_path_factory.mktemp("models") / "adder.onnx")


@pytest.fixture(scope="module")
def store():
    with run_state_store() as running:
        yield running


@pytest.fixture(scope="module")
def replicas(model, store):
    """A channel to each of two replicas."""
    with ExitStack() as stack:
        servers = [stack.enter_context(start_policy_server(model, "--state-store", store.url)) for _ in range(2)]
        yield [stack.enter_context(open_channel(server.address)) for server in servers]


def test_any_replica_takes_any_step_of_a_reused_id(replicas):
    channels = itertools.cycle(replicas)
    for _ in range(3):
        totals = [add_to_sequence(next(channels), 1, "reused", sequence_start=index == 0) for index in range(5)]
        assert totals == [1, 2, 3, 4, 5]
    assert add_to_sequence(next(channels), 1, "reused", sequence_end=True) == 6
    assert get_error_status(lambda: add_to_sequence(next(channels), 1, "reused")) == "INVALID_ARGUMENT"


def test_concurrent_steps_are_applied_once_or_rejected(replicas):
    def try_step(channel):
        try:
            return add_to_sequence(channel, 1, "contended")
        except grpc.RpcError as error:
            assert error.code() == grpc.StatusCode.ABORTED
            return None

    add_to_sequence(replicas[0], 0, "contended", sequence_start=True)
    with ThreadPoolExecutor(8) as pool:
        totals = sorted(filter(None, pool.map(try_step, replicas * 150)))
    assert totals == list(range(1, len(totals) + 1)) and 0 < len(totals) < 300
    assert add_to_sequence(replicas[1], 0, "contended") == len(totals)


@pytest.mark.parametrize("is_stored", [True, False])
def test_a_numbered_step_can_be_retried_but_not_skipped(replicas, server, is_stored):
    channels = itertools.cycle(replicas if is_stored else [open_channel(server.address)])

    def step(index, **flags):
        return add_to_sequence(next(channels), 1, "numbered", sequence_step=index, **flags)

    assert [step(0, sequence_start=True), step(1), step(1), step(2), step(2)] == [1, 2, 2, 3, 3]
    assert [get_error_status(lambda index=index: step(index)) for index in (1, 4)] == ["ABORTED"] * 2
    assert step(3, sequence_end=True) == 4
    assert not is_stored or step(3, sequence_end=True) == 4


def test_an_episode_outlives_its_replica_and_then_expires(model, store, replicas):
    with start_policy_server(model, "--state-store", store.url, "--workers", 1) as server:
        assert add_to_sequence(open_channel(server.address), 1, "orphan", sequence_start=True) == 1
    with start_policy_server(model, "--state-store", store.url, "--idle-seconds", 0.2, "--workers", 1) as server:
        assert add_to_sequence(open_channel(server.address), 1, "orphan") == 2
    time.sleep(0.3)
    assert get_error_status(lambda: add_to_sequence(replicas[0], 1, "orphan")) == "INVALID_ARGUMENT"


def test_a_full_or_stalled_store_is_an_error_and_keeps_the_state(store, replicas):
    def step():
        return add_to_sequence(replicas[0], 1, "stalled")

    add_to_sequence(replicas[0], 1, "stalled", sequence_start=True)
    with redis.Redis(port=store.port) as client:
        client.config_set("maxmemory", 1)
        full_status = get_error_status(step)
        client.config_set("maxmemory", 0)
    store.send_signal(signal.SIGSTOP)
    try:
        assert (full_status, get_error_status(step)) == ("RESOURCE_EXHAUSTED", "UNAVAILABLE")
    finally:
        store.send_signal(signal.SIGCONT)
    assert step() == 2


def test_a_store_that_is_down_or_restarted_never_resets_a_sequence(model):
    with ExitStack() as stack:
        with run_state_store("--requirepass", "sesame") as store:
            env = {"MATCHFIT_STATE_STORE": store.url, "MATCHFIT_STATE_STORE_PASSWORD": "sesame"}
            server = stack.enter_context(start_policy_server(model, "--workers", 1, env=env))
            channel = stack.enter_context(open_channel(server.address))
            assert add_to_sequence(channel, 1, 1, sequence_start=True) == 1
        for start in (False, True):
            status = get_error_status(lambda start=start: add_to_sequence(channel, 1, 1, sequence_start=start))
            assert status == "UNAVAILABLE"
        with run_state_store("--requirepass", "sesame", port=store.port):
            assert get_error_status(lambda: add_to_sequence(channel, 1, 1)) == "INVALID_ARGUMENT"
            assert add_to_sequence(channel, 5, 1, sequence_start=True) == 5
        assert "sesame" not in server.text


def test_an_invalid_store_address_is_one_line_without_its_password(model):
    message = get_cli_error("serve", model, "--state-store", "http://:sesame@127.0.0.1:1")
    assert "redis://HOST:PORT" in message and "sesame" not in message
