"""State in a table on the device. Without a GPU, the same code runs on ONNX Runtime's CPU provider."""

import asyncio

import numpy as np
import pytest

import matchfit
from helpers import make_random_views, start_policy_server
from matchfit.policy import device_runner, local
from matchfit.policy.devices import find_cuda_problem
from matchfit.policy.loader import shipped_agents
from matchfit.serving.context import ServerContext
from matchfit.serving.engine import Engine
from matchfit.serving.inference import InferRequest
from matchfit.serving.limits import Limits
from models import make_column, save_adder, save_graph, save_lookup

needs_gpu = [pytest.mark.gpu, pytest.mark.skipif(bool(find_cuda_problem()), reason="needs CUDA")]
LAYER_FIRST = """g (float[B, 1] x, float[2, B, 3] h0) => (float[B, 3] y, float[2, B, 3] hn)
    <int64[1] layers = {0}, float[2, 1, 3] decay = {0.1, 0.2, 0.3, 0.4, 0.5, 0.6}>
    { kept = Mul(h0, decay)  hn = Add(kept, x)  y = ReduceSum<keepdims = 0>(hn, layers) }"""


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def make_engine(request, monkeypatch):
    """Return a function that makes an engine whose models use a DeviceRunner."""
    if request.param == "cpu":
        open_session, runner_type = local.open_session, device_runner.DeviceRunner
        monkeypatch.setattr(local, "open_session", lambda model, weights, _, **kw: open_session(model, weights, "cpu"))
        monkeypatch.setattr(
            local, "DeviceRunner", lambda file, layout, _, *rest: runner_type(file, layout, "cpu", *rest)
        )
        monkeypatch.setattr(device_runner, "_BATCH_SIZES", (8, 32))

    def make_with_model(source):
        limiter = ServerContext(None, Limits(), "", memoryview(bytearray(16)), 0).limiter
        engine = Engine([str(source)], "cuda", {}, Limits(), limiter)
        (engine.name,) = engine.repository.models
        engine.runner = engine.repository.get_batcher(engine.name).policy.device_runner
        print(engine.name, "has CUDA graphs for the batch sizes", engine.runner.graph_batch_sizes)
        return engine

    return make_with_model


def make_observations(spec, random, batch_size):
    if spec.dtype == "uint8":
        return make_random_views(random, batch_size)
    return random.uniform(-1, 1, (batch_size, *spec.shape)).astype(spec.dtype)


def get_error(actual, expected):
    """Return the largest difference, relative to the largest value if that exceeds 1, as HFO's angles do."""
    return np.abs(actual - expected).max() / max(1, np.abs(expected).max())


@pytest.mark.parametrize("source", ["arppo-four-rooms", "hppo-keeper", "layer-first"])
def test_streams_that_share_batches_equal_the_cpu_over_500_steps(make_engine, tmp_path, source):
    source = save_graph(tmp_path / "model.onnx", LAYER_FIRST) if source == "layer-first" else source
    engine, reference = make_engine(source), matchfit.load(source)
    (spec,) = reference.signature.inputs
    compared = [output.name for output in reference.signature.outputs if output.name != "action"]

    async def run_stream(number, count):
        random, players, max_error = np.random.default_rng(number), reference.start(count), 0
        await engine.open_stream((0, number), engine.name, count)
        for _ in range(500):
            rows = random.permutation(count)[: random.integers(1, count + 1)]
            players.reset(is_first := np.isin(np.arange(count), rows[random.random(len(rows)) < 0.02]))
            inputs = {spec.name: make_observations(spec, random, len(rows))}
            report = {"last_action": random.integers(3, size=len(rows))} if source == "arppo-four-rooms" else {}
            if report:  # A near tie between two actions then cannot separate the two runs.
                players.took(report["last_action"], rows)
                report["last_action"][is_first[rows] | ~has_stepped[number][rows]] = 0
                has_stepped[number][rows] = True
            resets = np.flatnonzero(is_first).tolist()
            actual, _ = await engine.step_stream((0, number), inputs | report, rows.tolist(), resets, [])
            expected = players.step(inputs, rows)
            max_error = np.max([max_error, *(get_error(actual[name], expected[name]) for name in compared)])
            await asyncio.sleep(0.002 * (random.random() < 0.2))
        return max_error

    async def run_streams():
        return await asyncio.gather(*(run_stream(number, count) for number, count in enumerate(counts)))

    counts = 1, 5, 70
    has_stepped = [np.zeros(count, bool) for count in counts]
    errors = asyncio.run(run_streams())
    print("Largest differences from the CPU:", errors)
    assert np.max(errors) < 1e-4


def test_a_discarded_step_changes_nothing_and_a_full_table_falls_back_to_the_host(make_engine, monkeypatch, tmp_path):
    monkeypatch.setattr(device_runner, "_MAX_TABLE_BYTES", 3 * 2 * 8)  # Three sequences of two floats.
    engine = make_engine(save_adder(tmp_path / "adder.onnx"))
    batcher = engine.repository.get_batcher("adder")

    async def add_values(sequence_id, *values, **flags):
        request = InferRequest("adder", "", {"x": make_column(*values)}, [], sequence_id, **flags)
        return (await engine.run_inference(request))["y"].ravel().tolist()

    async def run_sequences():
        for expected, start in (([1, 2], True), ([2, 4], False), ([3, 6], False)):
            results = await asyncio.gather(*(add_values(key, 1, 2, sequence_start=start) for key in (1, 2)))
            assert results == [expected] * 2
            on_device, on_host = (sequence.state for sequence in engine.sequences.local_sequences.values())
            assert device_runner.SLOT in on_device and device_runner.SLOT not in on_host
            await batcher.submit_step({"x": make_column(100, 100)}, on_device, 2)
        del on_device
        assert await add_values(1, 0, 0, sequence_end=True) == [3, 6]
        await asyncio.sleep(0.05)  # The last batch still refers to the ended sequence's slots.
        assert await add_values(3, 7, 8, 9, sequence_start=True) == [7, 8, 9]
        assert device_runner.SLOT in engine.sequences.local_sequences["adder", 3].state

    asyncio.run(run_sequences())


def test_a_stateless_model_is_padded_and_split(make_engine, tmp_path):
    engine, indices = make_engine(save_lookup(tmp_path / "lookup.onnx")), np.arange(5000) % 3
    for size in (1, 9, 5000):
        outputs = asyncio.run(engine.run_inference(InferRequest("lookup", "", {"i": indices[:size]}, [])))
        np.testing.assert_array_equal(outputs["y"], 10 * (1 + indices[:size]))


@pytest.mark.parametrize("device", [pytest.param(name, marks=needs_gpu) for name in ("cuda", "auto")])
def test_a_server_on_the_gpu_serves_every_shipped_agent(device):
    with start_policy_server("--device", device, "--workers", 2) as server:
        print(server.text)
        assert "stays in host memory" not in server.text and "because" not in server.text
        for name in shipped_agents():
            reference, random = matchfit.load(name), np.random.default_rng(0)
            for suffix in ("", "?carry"):
                served, players = matchfit.load(f"{server.url}/{name}{suffix}").start(3), reference.start(3)
                for _ in range(5):
                    inputs = {spec.name: make_observations(spec, random, 3) for spec in reference.signature.inputs}
                    actual, expected = served.step(inputs), players.step(inputs)
                    for output in expected:  # `params` is in degrees and in units of power, up to 180.
                        np.testing.assert_allclose(actual[output], expected[output], 1e-4, 1e-3, err_msg=name)
