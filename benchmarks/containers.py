"""The CPU image, read-only: whole commands with the engine's start included, and steps through a published port."""

import subprocess
import time
from functools import partial

import numpy as np
from benchmarks.measure import compare_measurements, print_command_cost
from benchmarks.serving import AGENT, measure_latency, measure_throughput, open_players
from tests.containers import CPU, ENGINE, LOCKED_DOWN, RUN, run_container
from tests.helpers import find_free_port


def run() -> None:
    if not ENGINE or subprocess.run([*ENGINE, "image", "inspect", CPU], capture_output=True).returncode:
        return print(f"There is no {CPU}; run make images IMAGES=cpu")
    for verb, counts in {"play hppo-keeper": (1, 100, 1000), f"evaluate {AGENT}": (1000, 10_000)}.items():
        for line in (f"{verb} --episodes {count}" for count in counts):
            print_command_cost(line, [*RUN, *LOCKED_DOWN, "--entrypoint=python", CPU], ["matchfit", *line.split()])
    port, start_time = find_free_port(), time.perf_counter()
    with run_container("-p", f"127.0.0.1:{port}:50051", CPU, "serve", AGENT, "--no-auth", ready_text="Serving at"):
        print(f"Serving after {time.perf_counter() - start_time:.1f} s")
        stepper = partial(open_players, f"grpc://127.0.0.1:{port}/{AGENT}")
        print(f"One player: a median of {np.median([measure_latency(stepper) for _ in range(5)]):.0f} µs")
        compare_measurements(
            "One stream", "steps/s", {f"{n} sequences": partial(measure_throughput, stepper, n) for n in (64, 640)}
        )
