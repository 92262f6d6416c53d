"""Ten minutes of 10,000 sequences, while other clients connect and are killed, and one exceeds a limit."""

import multiprocessing
import time

import numpy as np
import psutil
from tests.helpers import make_random_views, start_policy_server

import matchfit
from matchfit.errors import RequestError

AGENT, SECONDS, STREAMS, ROWS, CHECKED_ROWS = "arppo-four-rooms", 600, 100, 100, 4


def step_until_killed(url: str) -> None:
    players, obs = matchfit.load(url).start(500), make_random_views(np.random.default_rng(), 500)
    while True:
        players.step(obs)


def measure_rejection_seconds(url: str) -> float:
    with matchfit.load(url) as policy:
        obs, start_time = np.zeros((60_000, 7, 7, 3), np.uint8), time.perf_counter()
        try:
            policy.start(len(obs)).step(obs[:1], [0])
        except RequestError as error:
            assert error.status == "RESOURCE_EXHAUSTED"
            return time.perf_counter() - start_time
    raise AssertionError("the overload was not refused")


def run() -> None:
    random, spawn, local = np.random.default_rng(0), multiprocessing.get_context("spawn"), matchfit.load(AGENT)
    sizes, rejection_seconds, steps, max_error = [], [], 0, 0.0
    with start_policy_server(AGENT) as server, matchfit.load(url := f"{server.url}/{AGENT}") as policy:
        streams = [(policy.start(ROWS), local.start(CHECKED_ROWS)) for _ in range(STREAMS)]
        start_time = time.monotonic()
        while time.monotonic() - start_time < SECONDS:
            (transient_client := spawn.Process(target=step_until_killed, args=(url,), daemon=True)).start()
            deadline = time.monotonic() + random.uniform(1, 4)
            while time.monotonic() < deadline:
                for players, reference in streams:
                    obs, done = make_random_views(random, ROWS), random.random(ROWS) < 0.01
                    difference = (
                        players.step(obs)["logits"][:CHECKED_ROWS] - reference.step(obs[:CHECKED_ROWS])["logits"]
                    )
                    max_error, steps = float(np.maximum(max_error, abs(difference).max())), steps + ROWS
                    players.reset(done)
                    reference.reset(done[:CHECKED_ROWS])
            rejection_seconds.append(measure_rejection_seconds(url))
            transient_client.kill()
            transient_client.join()
            processes = psutil.Process(server.pid), *psutil.Process(server.pid).children()
            sizes.append(sum(process.memory_info().rss for process in processes) / 1e6)
    print(
        f"{steps:,} steps, {steps * CHECKED_ROWS // ROWS:,} of them checked: at most {max_error:.1g} from a local run"
    )
    print(f"{len(sizes)} clients killed; overload refused in at most {1e3 * max(rejection_seconds):.0f} ms")
    print("Peak MB in each tenth of the run:", *(f"{max(part):.0f}" for part in np.array_split(sizes, 10)))
    assert max_error < 1e-3
