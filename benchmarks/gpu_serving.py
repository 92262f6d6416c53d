"""The 50 MB model on the GPU, beside one CPU core: agreement over 500 steps, and throughput."""

import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
from benchmarks.measure import compare_measurements
from benchmarks.serving_cores import measure_stream, start_pinned_server
from benchmarks.serving_models import save_recurrent_policy
from tests.helpers import make_random_views, start_policy_server

import matchfit
from matchfit.policy.devices import find_cuda_problem


def measure_difference(url: str, model: Path, batch_size: int = 8) -> float:
    random, differences = np.random.default_rng(0), []
    with matchfit.load(url) as policy, policy.start(batch_size) as served:
        local = matchfit.load(model).start(batch_size)
        for _ in range(500):
            obs, is_done = make_random_views(random, batch_size), random.random(batch_size) < 0.01
            differences.append(np.abs(served.step(obs)["logits"] - local.step(obs)["logits"]).max())
            served.reset(is_done)
            local.reset(is_done)
    return float(np.max(differences))


def run() -> None:
    if problem := find_cuda_problem():
        return print(f"Skipped, because {problem}")
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        model = save_recurrent_policy(Path(scratch, "large.onnx"), width=3224, batch="batch")
        servers = {"One CPU core": start_pinned_server(stack, model, 1)}
        gpu = servers["GPU"] = stack.enter_context(start_policy_server(model, "--device", "cuda"))
        print(gpu.text, end="")
        print(f"Largest difference from the CPU in 500 steps: {measure_difference(f'{gpu.url}/large', model):.1e}")
        for batch_size, rounds in ((4096, 5), (1, 1)):
            trials = {name: partial(measure_stream, server, "large", batch_size) for name, server in servers.items()}
            compare_measurements(f"{batch_size} sequences on one stream", "steps/s", trials, rounds)
