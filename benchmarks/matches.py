"""Frames a second of whole matches over UDP, from kick-off, with the same policy on every side."""

import time
from functools import partial
from pathlib import Path

from benchmarks.measure import HFO_ROOT, compare_measurements, run_in_new_process

import matchfit
from matchfit.evaluation.loop import play_episodes
from matchfit.evaluation.match import start_embedded_match
from matchfit.hfo.client.binding import find_binding


def measure_frame_rate(agent: str, hfo_root: Path | None, client: str, trials: int) -> float:
    policy, extra_frames = matchfit.load(agent), 4 if client == "hfo-py" else 1
    with start_embedded_match(policy, {}, ["--fullstate", "--seed=5"], hfo_root, client) as eval_env:
        start_time = time.perf_counter()
        frames = sum(episode.steps + extra_frames for episode in play_episodes(policy, eval_env, trials))
        return frames / (time.perf_counter() - start_time)


def run() -> None:
    for agent in ("hppo-empty-goal", "hppo-keeper"):
        play, binding = partial(run_in_new_process, measure_frame_rate, agent), find_binding()
        contenders = {
            "our server, our player, 50 trials": partial(play, None, "matchfit", 50),
            "our server, our player, 500 trials": partial(play, None, "matchfit", 500),
            "upstream's server, our player": partial(play, HFO_ROOT, "matchfit", 50) if HFO_ROOT else None,
            "upstream's server, its binding": partial(play, HFO_ROOT, "hfo-py", 50) if HFO_ROOT and binding else None,
        }
        compare_measurements(agent, "frames/s", contenders)
