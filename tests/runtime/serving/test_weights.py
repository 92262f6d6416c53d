"""Models that keep their weights in other files."""

import shutil
import time
from contextlib import ExitStack

import numpy as np
import onnx
import pytest

import matchfit
from helpers import start_policy_server, wait_until
from matchfit.errors import MatchfitError
from models import save_graph

SIZE = 300_000


def save_weighted_model(directory, value, location, size_threshold=0):
    """Save a model that outputs both ends of a large table and of a small one, which are filled with `value`."""
    (directory / location).parent.mkdir(parents=True, exist_ok=True)
    graph = """g (int64[B, 2] i) => (float[B, 4] y) {
        ends = Gather(large, i)  others = Gather(small, i)  y = Concat<axis = 1>(ends, others) }"""
    model = onnx.load(path := save_graph(directory / "agent.onnx", graph))
    for name, size in (("large", SIZE), ("small", 2)):
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.full(size, value, np.float32), name))
    onnx.save(model, path, save_as_external_data=True, location=location, size_threshold=size_threshold)
    return path


def read_weights(players):
    return set(players.step([[0, -1]])["y"].ravel().tolist())


@pytest.mark.parametrize(("location", "mode"), [("agent.onnx.data", "wb"), ("parts/unusual.bin", "r+b")])
def test_the_old_weights_serve_until_the_new_ones_are_complete(tmp_path, location, mode):
    path, new = save_weighted_model(tmp_path / "old", 1, location), save_weighted_model(tmp_path / "new", 2, location)
    content = (new.parent / location).read_bytes()
    with start_policy_server(path) as server, matchfit.load(f"{server.url}/agent") as policy:
        players = policy.start()
        with (path.parent / location).open(mode, buffering=0) as file:
            file.write(content[:5000])
            shutil.copy(new, path)
            deadline = time.monotonic() + 2
            while time.monotonic() < deadline:
                assert read_weights(players) == {1}
                time.sleep(0.02)
            file.write(content[5000:])
        assert wait_until(lambda: read_weights(players) - {1}, 20) == read_weights(players) == {2}


def test_new_weights_alone_are_noticed(tmp_path):
    path, new = save_weighted_model(tmp_path / "old", 1, "w.bin"), save_weighted_model(tmp_path / "new", 2, "w.bin")
    with start_policy_server(path) as server, matchfit.load(f"{server.url}/agent") as policy:
        players = policy.start()
        shutil.copy(new.with_name("w.bin"), path.parent)
        wait_until(lambda: read_weights(players) == {2}, 20)


def test_a_graph_and_its_weights_that_arrive_far_apart_are_never_mixed(tmp_path):
    """The small table is in the graph's file. One model gets the new graph first, and the other the new weights."""
    new = save_weighted_model(tmp_path / "new", 2, "w.bin", size_threshold=1024).parent
    orders = {"graph_first": ("agent.onnx", "w.bin"), "weights_first": ("w.bin", "agent.onnx")}
    with ExitStack() as stack:
        servers, players = {}, {}
        for name in orders:
            servers[name] = stack.enter_context(
                start_policy_server(save_weighted_model(tmp_path / name, 1, "w.bin", 1024))
            )
            players[name] = matchfit.load(f"{servers[name].url}/agent").start()
        for name, (first, _) in orders.items():
            shutil.copy(new / first, tmp_path / name)
        for name, (_, second) in orders.items():
            wait_until(lambda name=name: "Waiting" in servers[name].text or read_weights(players[name]) != {1}, 20)
            assert read_weights(players[name]) == {1}
            assert f"until {tmp_path / name / second} has changed" in servers[name].text
            shutil.copy(new / second, tmp_path / name)
        for name in orders:
            assert (
                wait_until(lambda name=name: read_weights(players[name]) - {1}, 20)
                == read_weights(players[name])
                == {2}
            )


def test_a_loaded_policy_keeps_its_weights_and_its_version_covers_them(tmp_path):
    path, new = save_weighted_model(tmp_path / "old", 1, "w.bin"), save_weighted_model(tmp_path / "new", 2, "w.bin")
    policy = matchfit.load(path)
    shutil.copy(new.with_name("w.bin"), path.parent)
    assert read_weights(policy.start()) == {1}
    assert matchfit.load(path).version != policy.version


def test_weights_that_are_truncated_missing_or_outside_the_directory_are_named(tmp_path):
    path = save_weighted_model(tmp_path / "model", 1, "w.bin")
    outside = path.with_name("w.bin").rename(tmp_path / "outside.bin")
    with pytest.raises(MatchfitError, match=r"w\.bin, which is missing"):
        matchfit.load(path)
    path.with_name("w.bin").write_bytes(bytes(10))
    with pytest.raises(MatchfitError, match=r"w\.bin has 10 bytes"):
        matchfit.load(path)
    path.with_name("w.bin").unlink()
    path.with_name("w.bin").symlink_to(outside)
    with pytest.raises(MatchfitError, match="outside its directory"):
        matchfit.load(path)
