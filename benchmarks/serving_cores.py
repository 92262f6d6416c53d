"""The 50 MB model on one core and on two. Each server's affinity sets its defaults, as a CPU limit does."""

import os
import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from benchmarks.measure import compare_measurements, measure_call_rate
from benchmarks.serving_models import save_recurrent_policy
from tests.helpers import make_random_views, start_policy_server

import matchfit


def start_pinned_server(servers: ExitStack, model: Path, core_count: int) -> Any:
    cores = sorted(os.sched_getaffinity(0))[:core_count]
    return servers.enter_context(
        start_policy_server(model, "--device", "cpu", preexec_fn=lambda: os.sched_setaffinity(0, cores))
    )


def measure_stream(server: Any, name: str, batch_size: int) -> float:
    obs = make_random_views(np.random.default_rng(0), batch_size)
    with matchfit.load(f"{server.url}/{name}", timeout=60) as policy, policy.start(batch_size) as players:
        return measure_call_rate(lambda: players.step(obs), batch_size, seconds=1)


def run() -> None:
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        model = save_recurrent_policy(Path(scratch, "large.onnx"), width=3224, batch="batch")
        servers = {"One core": start_pinned_server(stack, model, 1), "Two cores": start_pinned_server(stack, model, 2)}
        for batch_size in (64, 640):
            trials = {name: partial(measure_stream, server, "large", batch_size) for name, server in servers.items()}
            compare_measurements(f"{batch_size} sequences on one stream", "steps/s", trials, 5)
