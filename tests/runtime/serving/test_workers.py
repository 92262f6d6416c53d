"""Several processes on one port behave as one server."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from urllib.request import urlopen

import psutil
import pytest

import matchfit
from helpers import read_metric, start_policy_server, wait_until
from matchfit.policy.remote import MemoryLost
from models import save_adder
from runtime.serving.support import add_to_sequence, add_values, get_error_status, is_listening, open_channel

pytestmark = pytest.mark.slow


def list_workers(server):
    """Return the server's processes that listen on its gRPC port."""
    main = psutil.Process(server.pid)
    children = [child for child in main.children() if child.status() != psutil.STATUS_ZOMBIE]
    return [process for process in (main, *children) if count_sockets(process, server.port, "LISTEN")]


def count_sockets(process, port, status):
    return sum(item.status == status and item.laddr.port == port for item in process.net_connections())


@pytest.fixture
def server(tmp_path):
    flags = "--workers", 3, "--http-port", 0, "--metrics-port", 0, "--max-calls", 30
    with start_policy_server(save_adder(tmp_path / "adder.onnx"), *flags) as running:
        yield running


def test_sequences_metrics_limits_and_reloads_are_shared(server, tmp_path):
    channels = [open_channel(server.address) for _ in range(40)]
    assert add_to_sequence(channels[0], 0, 1, sequence_start=True) == 0
    with ThreadPoolExecutor(8) as pool:
        assert sorted(pool.map(lambda channel: add_to_sequence(channel, 1, 1), channels)) == list(range(1, 41))
    assert [count_sockets(worker, server.port, "ESTABLISHED") > 0 for worker in list_workers(server)] == [True] * 3
    tensor = {"name": "x", "datatype": "FP32", "shape": [1, 1], "data": [1]}
    body = json.dumps({"inputs": [tensor], "parameters": {"sequence_id": 1}}).encode()
    for expected in range(41, 61):
        assert json.load(urlopen(f"http://{server.rest}/v2/models/adder/infer", body))["outputs"][0]["data"] == [
            expected
        ]
    assert read_metric(server, 'matchfit_batch_rows_sum{model="adder"}') == 61
    for channel in channels:
        assert get_error_status(lambda channel=channel: add_to_sequence(channel, 1, 2)) == "INVALID_ARGUMENT"
    wait_until(lambda: read_metric(server, 'matchfit_refusals_total{status="INVALID_ARGUMENT"}') == 40)

    save_adder(tmp_path / "adder.onnx", gain=100)
    wait_until(lambda: server.text.count("Loaded adder") == 2)
    clients = [matchfit.load(f"{server.url}/adder").start() for _ in range(31)]
    assert [add_values(players, 1) for players in clients[:30]] == [[100]] * 30
    assert get_error_status(lambda: add_values(clients[30], 1)) == "RESOURCE_EXHAUSTED"


def test_a_killed_worker_is_replaced_and_loses_only_its_own_streams(server):
    clients = [matchfit.load(f"{server.url}/adder").start() for _ in range(25)]
    assert [add_values(players, 1) for players in clients] == [[1]] * 25
    assert add_to_sequence(open_channel(server.address), 1, 1, sequence_start=True) == 1
    worker = max(list_workers(server)[1:], key=lambda process: count_sockets(process, server.port, "ESTABLISHED"))
    worker.kill()
    server.wait_for_output("is being restarted")
    wait_until(lambda: len(list_workers(server)) == 3)
    survivor_count = 0
    for players in clients:
        try:
            assert add_values(players, 1) == [2]
            survivor_count += 1
        except MemoryLost:
            pass
    assert 0 < survivor_count < 25
    assert read_metric(server, "matchfit_memories") == survivor_count + 1
    assert add_to_sequence(open_channel(server.address), 1, 1) == 2


def test_workers_exit_when_the_main_process_is_killed(server):
    workers = list_workers(server)[1:]
    server.kill()
    wait_until(lambda: not is_listening(server.port), 10)
    wait_until(lambda: all(not item.is_running() or item.status() == psutil.STATUS_ZOMBIE for item in workers), 10)


def test_the_default_follows_the_cpu_limit(tmp_path):
    def limit_cpus():
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])

    with start_policy_server(save_adder(tmp_path / "adder.onnx"), preexec_fn=limit_cpus) as server:
        assert len(list_workers(server)) == 1
