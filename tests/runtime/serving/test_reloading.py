"""Reloading, unloading and retiring the versions of a model."""

import time

import numpy as np
import onnx
import psutil
import pytest

import matchfit
from helpers import start_policy_server, wait_until
from models import save_adder, save_graph
from runtime.serving.support import add_to_sequence, add_values, get_error_status, open_channel

pytestmark = pytest.mark.slow


def save_wide_adder(path, gain):
    """Save an adder whose state has another name and size than `save_adder`'s."""
    graph = f"""g (float[B, 1] x, float[B, 3] h_in) => (float[B, 1] y, float[B, 3] h_out)
        <int64[1] axes = {{1}}, float gain = {{{gain}}}>
        {{ h_out = Add(h_in, x)  total = ReduceMax(h_out, axes)  y = Mul(total, gain) }}"""
    return save_graph(path, graph)


def save_large_adder(path, gain, mebibytes):
    graph = """g (float[B, 1] x, float[B, 1] sum_in) => (float[B, 1] y, float[B, 1] sum_out)
        { sum_out = Add(sum_in, x)  i = Cast<to = 7>(x)  gain = Gather(gains, i)  y = Mul(sum_out, gain) }"""
    model = onnx.load(save_graph(path.with_suffix(".partial"), graph))
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.full(mebibytes << 18, gain, np.float32), "gains"))
    onnx.save(model, path)
    return path


def wait_for_loads(server, count):
    wait_until(lambda: server.text.count("Loaded adder") >= count)


def start_both_kinds(server, count):
    return [matchfit.load(f"{server.url}/adder", carry=carry).start(count) for carry in (False, True)]


@pytest.mark.parametrize("save_new_version", [save_adder, save_wide_adder])
def test_episodes_finish_on_their_version_and_a_bad_file_changes_nothing(tmp_path, save_new_version):
    with (
        start_policy_server(path := save_adder(tmp_path / "adder.onnx")) as server,
        open_channel(server.address) as channel,
    ):
        clients = start_both_kinds(server, 2)
        assert [add_values(players, 1, 1) for players in clients] == [[1, 1]] * 2
        assert add_to_sequence(channel, 1, 1, sequence_start=True) == 1
        save_new_version(path, gain=100)
        wait_for_loads(server, 2)
        for players in clients:
            players.reset([False, True])
            assert add_values(players, 1, 1) == [2, 100]
        assert [add_to_sequence(channel, 1, 1, sequence_start=start) for start in (False, True)] == [2, 100]
        path.write_bytes(path.read_bytes()[:50])
        server.wait_for_output("remains in service")
        for players in clients:
            assert add_values(players, 1, 1) == [3, 200]
            players.reset()
            assert add_values(players, 1, 1) == [100, 100]


def test_episodes_outlive_an_unloaded_model_and_new_ones_use_its_replacement(tmp_path):
    with start_policy_server((path := save_adder(tmp_path / "adder.onnx")).parent) as server:
        clients, step_count = start_both_kinds(server, 2), 1
        assert [add_values(players, 1, 1) for players in clients] == [[1, 1]] * 2
        save_adder(tmp_path / "other.onnx", gain=2)
        path.unlink()
        while "Unloaded adder" not in server.text:
            step_count += 1
            assert [add_values(players, 1, rows=[0]) for players in clients] == [[step_count]] * 2
        assert add_values(matchfit.load(f"{server.url}/other").start(), 1) == [2]
        for players in clients:
            players.reset([False, True])
            assert get_error_status(lambda players=players: add_values(players, 1, 1)) == "NOT_FOUND"
        save_wide_adder(path, gain=100)
        wait_for_loads(server, 2)
        assert [add_values(players, 1, 1) for players in clients] == [[step_count + 1, 100]] * 2


def test_retired_versions_are_bounded_and_an_evicted_one_is_an_error(tmp_path):
    path = save_large_adder(tmp_path / "adder.onnx", 1, 32)
    with start_policy_server(path, "--max-megabytes", 64, "--workers", 1) as server:
        initial_bytes, episodes = psutil.Process(server.pid).memory_info().rss, []
        for gain in range(2, 8):
            episodes.append(clients := start_both_kinds(server, 1))
            assert [add_values(players, 1) for players in clients] == [[gain - 1]] * 2
            save_large_adder(path, gain, 32)
            wait_for_loads(server, gain)
        time.sleep(0.1)
        assert psutil.Process(server.pid).memory_info().rss - initial_bytes < 3 * 32 << 20
        assert [add_values(players, 1) for players in episodes[-1]] == [[12]] * 2
        for players in episodes[0]:
            assert get_error_status(lambda players=players: add_values(players, 1)) == "FAILED_PRECONDITION"
            players.reset()
            assert add_values(players, 1) == [7]
