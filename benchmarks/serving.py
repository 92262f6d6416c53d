"""Latency and throughput of recurrent policies beside Triton, with the clients and the servers on one machine."""

import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from benchmarks.measure import compare_measurements, measure_call_rate
from benchmarks.serving_models import save_recurrent_policy
from benchmarks.triton import measure_h2load, open_sequences, retry_after_crash, run_triton_server
from tests.helpers import make_random_views, start_policy_server

import matchfit
from matchfit.policy.loader import shipped_agents

AGENT, ROUNDS = "arppo-four-rooms", 5
# Takes the observations, and yields a function that steps each row's sequence and returns the logits.
Stepper = Callable[[np.ndarray], AbstractContextManager[Callable[[], np.ndarray]]]


@contextmanager
def open_players(source: str, obs: np.ndarray) -> Iterator[Callable[[], np.ndarray]]:
    with matchfit.load(source) as policy, policy.start(len(obs)) as players:
        players.step(obs)
        yield lambda: players.step(obs)["logits"]


@contextmanager
def open_separate_streams(source: str, obs: np.ndarray) -> Iterator[Callable[[], np.ndarray]]:
    def step() -> np.ndarray:
        for row, players in enumerate(clients):
            players.send(obs[row : row + 1])
        return np.concatenate([players.receive()["logits"] for players in clients])

    with matchfit.load(source) as policy:
        clients: list[Any] = [policy.start() for _ in obs]
        step()
        yield step


def make_observations(batch_size: int) -> np.ndarray:
    return make_random_views(np.random.default_rng(0), batch_size)


def measure_latency(stepper: Stepper, model: str = AGENT, step_count: int = 100) -> float:
    """Return one player's median latency in µs, over six connections, since each may reach another worker."""
    obs, durations = make_observations(1), []
    with open_players(model, obs) as step_locally:
        expected = step_locally()
    for _ in range(6):
        with stepper(obs) as step:
            np.testing.assert_allclose(step(), expected, atol=1e-4)
            durations.append(np.median(np.diff([(step(), time.perf_counter())[1] for _ in range(step_count)])))
    return 1e6 * float(np.mean(durations))


def measure_throughput(stepper: Stepper, batch_size: int, seconds: float = 0.4) -> float:
    with stepper(make_observations(batch_size)) as step:
        return measure_call_rate(step, batch_size, seconds)


def start_server(name: str, servers: ExitStack, server: AbstractContextManager) -> Any:
    earlier, start_time = set(psutil.Process().children(recursive=True)), time.perf_counter()
    if running := servers.enter_context(server):
        seconds, processes = time.perf_counter() - start_time, set(psutil.Process().children(recursive=True)) - earlier
        print(f"{name} is ready in {seconds:.1f} s, with {sum(p.memory_info().rss for p in processes) / 1e6:.0f} MB")
    return running


def compare_servers(model: Path, batch_sizes: list[int]) -> None:
    print(f"\n{model.stem}, {model.stat().st_size / 1e6:.1f} MB")
    with ExitStack() as stack:
        servers = {"matchfit": start_server("matchfit", stack, start_policy_server(model, "--http-port", 0))}
        if triton := start_server("Triton", stack, run_triton_server(model)):
            servers["Triton"] = triton
        url = f"{servers['matchfit'].url}/{model.stem}"
        native = {
            "in process": partial(open_players, str(model)),
            "matchfit, one stream": partial(open_players, url),
            "matchfit, state carried": partial(open_players, url + "?carry"),
        }

        def make_trials(client: str, protocols: list[str], measure: Callable[[Any, str], float]) -> dict[str, Any]:
            trials = {}
            for protocol in protocols:
                for name, server in servers.items():
                    trial = partial(measure, server, protocol)
                    trials[f"{client}, {protocol}: {name}"] = (
                        partial(retry_after_crash, server, trial) if server is triton else trial
                    )
            return trials

        def compare_steppers(title: str, unit: str, measure: Callable, steppers: dict, protocols: list[str]) -> None:
            trials = {name: partial(measure, stepper) for name, stepper in steppers.items()}
            trials |= make_trials(
                "Triton's client",
                protocols,
                lambda server, protocol: measure(partial(open_sequences, server, model.stem, protocol)),
            )
            compare_measurements(title, unit, trials, ROUNDS)

        latency = partial(measure_latency, model=str(model), step_count=10 if model.stem == "large" else 50)
        compare_steppers("One player's latency", "µs", latency, native, ["stream", "unary", "REST"])
        native["matchfit, a stream for each sequence"] = partial(open_separate_streams, url)
        for batch_size in batch_sizes:
            throughput = partial(measure_throughput, batch_size=batch_size)
            compare_steppers(f"{batch_size} sequences from one thread", "steps/s", throughput, native, ["stream"])
        if not shutil.which("h2load"):
            return print("h2load is not installed")
        obs = make_observations(64)
        trials = make_trials("h2load", ["unary", "REST"], lambda server, p: measure_h2load(server, model.stem, p, obs))
        compare_measurements("64 concurrent callers", "steps/s", trials, ROUNDS)


def run() -> None:
    compare_servers(shipped_agents()[AGENT], [64, 640])
    with tempfile.TemporaryDirectory() as scratch:
        compare_servers(save_recurrent_policy(Path(scratch, "large.onnx"), width=3224, batch="batch"), [64])
        compare_servers(save_recurrent_policy(Path(scratch, "fixed-batch.onnx"), width=256, batch=1), [64])
