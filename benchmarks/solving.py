"""The time from process start to a solved task, for matchfit and each peer that is installed.

`python -m benchmarks.solving --help` lists the options. Each peer's script in peers/ has its settings.
"""

import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from typing import Any, NamedTuple

import click
from benchmarks.measure import PEERS, find_peer_python

ROOT = PEERS.parents[1]
SEEDS = (10, 11, 12)  # No setting was tuned on these seeds.
SCRIPTS = {
    "sb3": "stable_baselines3",
    "sbx": "sbx",
    "pufferlib": "pufferlib",
    "sample_factory": "sample_factory",
    "navix": "navix",
}  # Maps the prefix of each script's name to the module that it needs.


class Task(NamedTuple):
    env: str
    target: float  # A success rate if it is in (0, 1], and otherwise a mean return.
    limit: float  # In seconds.
    matchfit_arguments: tuple[str, ...]  # The algorithm, followed by settings in TOML.
    peers: str = ""  # Space-separated PEER:CONFIG entries.


UNSEEN = "benchmarks.unseen_tasks:"
TASKS = {
    "cartpole": Task("CartPole-v1", 475, 60, ("ppo",), "sb3:PPO sbx:PPO pufferlib:small sample_factory:mujoco"),
    "pendulum": Task("Pendulum-v1", -200, 120, ("ppo",), "sb3:PPO"),
    "lander": Task(
        "LunarLander-v3", 200, 240, ("ppo",), "sample_factory:mujoco pufferlib:small sbx:PPO sbx:DQN sb3:PPO"
    ),
    "doorkey": Task(
        "MiniGrid-DoorKey-8x8-v0", 0.95, 240, ("ppo",),
        "pufferlib:small sample_factory:mujoco navix:tuned sbx:PPO sb3:PPO",
    ),
    "fourrooms": Task(
        "matchfit/FourRooms-v1", 0.95, 240, ("arppo",),
        "pufferlib:small sample_factory:mujoco navix:tuned sbx:PPO sb3:PPO",
    ),
    "memory": Task(
        "MiniGrid-MemoryS11-v0", 0.95, 300, ("arppo",),
        "pufferlib:small sample_factory:mujoco navix:ppo sb3:RecurrentPPO",
    ),
    "hfo": Task(
        "matchfit/HFO-EmptyGoal-v0", 0.99, 240, ("hppo",), "pufferlib:small sample_factory:mujoco sbx:PPO sb3:PPO"
    ),
    "hfo-pddpg": Task("matchfit/HFO-EmptyGoal-v0", 0.99, 240, ("pddpg",)),
    "fourrooms-99": Task("matchfit/FourRooms-v1", 0.99, 400, ("arppo",)),
    "catch": Task(UNSEEN + "Catch-v0", 0.95, 180, ("ppo",)),
    "errand": Task(UNSEEN + "Errand-v0", 0.9, 180, ("hppo", "lstm=true")),
    **{
        f"courier-{scale}": Task(UNSEEN + "Courier-v0", 0.95, 180, ("hppo", f"env.scale={scale}"))
        for scale in (0.01, 100)
    },
    **{f"tank-{scale}": Task(UNSEEN + "Tank-v0", 0.95, 180, ("ppo", f"env.scale={scale}")) for scale in (0.01, 100)},
}  # fmt: skip


class Trainer(NamedTuple):
    name: str
    command: list[Any]  # ENV TARGET SEED LIMIT and `config` are appended.
    config: Sequence[str]


def run_trial(trainer: Trainer, task: Task, seed: int, limit: float, jax_cache: str | None) -> dict[str, Any]:
    """Run one seed. If `jax_cache` is None, JAX and numba start with empty compilation caches."""
    command = [*trainer.command, task.env, task.target, seed, limit, *trainer.config]
    with tempfile.TemporaryDirectory() as directory:
        variables = {
            "PYTHONPATH": os.pathsep.join(map(str, [ROOT, ROOT / "runtime", ROOT / "training"])),
            "JAX_COMPILATION_CACHE_DIR": jax_cache or directory,
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        } | ({} if jax_cache else {"NUMBA_CACHE_DIR": directory})
        process = subprocess.run(
            list(map(str, command)), cwd=directory, env=os.environ | variables, capture_output=True, text=True
        )
    if process.returncode:
        raise click.ClickException(f"{trainer.name} failed on {task.env}:\n{process.stderr[-2000:]}")
    return json.loads(process.stdout.splitlines()[-1])


def format_result(result: dict[str, Any], limit: float) -> str:
    seconds = f"{result['seconds']} s, {result['steps']:,} steps"
    if result["solved"]:
        return seconds + ("" if result.get("greedy", True) else ", sampling")
    return f"at {result['score']:.3g} after {seconds}" + (", its budget" if result["seconds"] < limit else "")


def measure_median_seconds(
    trainer: Trainer, task: Task, seeds: Sequence[int], limit: float, jax_cache: str | None
) -> float:
    """Print and return the median time. A timeout counts as infinite, and half the seeds timing out ends the loop."""
    results, seconds = [], []
    for seed in seeds:
        results.append(result := run_trial(trainer, task, seed, limit, jax_cache))
        seconds.append(result["seconds"] if result["solved"] else math.inf)
        if seconds.count(math.inf) >= len(seeds) / 2:
            break
    median = statistics.median(seconds)
    text = f"{median:.1f} s" if median < math.inf else f"not within {limit:.0f} s"
    print(
        f"  {trainer.name:28}{text:>18}   {'; '.join(format_result(result, limit) for result in results)}", flush=True
    )
    return median


def compare_trainers(
    task: Task, peers: list[Trainer], seeds: Sequence[int], timeout_factor: float, jax_cache: str | None
) -> None:
    print(f"{task.env.removeprefix(UNSEEN)} to {task.target}", flush=True)
    name = " ".join(["matchfit", *task.matchfit_arguments])
    matchfit = Trainer(name, [sys.executable, "-m", "benchmarks.matchfit_solve"], task.matchfit_arguments)
    matchfit_seconds = measure_median_seconds(matchfit, task, seeds, task.limit, jax_cache)
    best, best_name, limit = math.inf, "", task.limit
    for peer in peers:
        limit = min(task.limit, timeout_factor * min(matchfit_seconds, best))
        if (seconds := measure_median_seconds(peer, task, seeds, limit, jax_cache)) < best:
            best, best_name = seconds, peer.name
    if best_name:
        print(f"  matchfit ÷ {best_name}: {matchfit_seconds / best:.2f}\n", flush=True)
    elif peers and matchfit_seconds < math.inf:
        print(f"  matchfit ÷ the best peer: under {matchfit_seconds / limit:.2f}\n", flush=True)


def run(
    tasks: Sequence[str] = (),
    peers: Sequence[str] = (),
    seeds: Sequence[int] = SEEDS,
    timeout_factor: float = 3.0,
    cold: bool = False,
    greedy: bool = False,
) -> None:
    pythons = {peer: find_peer_python(SCRIPTS[peer]) for peer in peers or SCRIPTS if peer in SCRIPTS}
    if missing := [peer for peer, python in pythons.items() if not python]:
        print(f"Not installed: {', '.join(missing)}\n")
    flags = ["--greedy"] if greedy else []
    with tempfile.TemporaryDirectory() as jax_cache:
        for task in (TASKS[name] for name in tasks or TASKS):
            entries = [entry.split(":") for entry in task.peers.split()]
            trainers = [
                Trainer(f"{peer} {config}", [pythons[peer], PEERS / f"{peer}_solve.py", *flags], [config])
                for peer, config in entries
                if pythons.get(peer)
            ]
            compare_trainers(task, trainers, seeds, timeout_factor, None if cold else jax_cache)


@click.command(help=f"Time these tasks, or all: {', '.join(TASKS)}.")
@click.argument("tasks", nargs=-1, type=click.Choice(list(TASKS)), metavar="[TASK]...")
@click.option("--peer", "peers", multiple=True, type=click.Choice([*SCRIPTS, "none"]), help="Only these peers.")
@click.option("--seed", "seeds", multiple=True, type=int, default=SEEDS, show_default=True)
@click.option(
    "--patience",
    "timeout_factor",
    type=click.FloatRange(min=1),
    default=3.0,
    show_default=True,
    help="Stop a peer's run at this many times the task's best median so far, matchfit's included.",
)
@click.option("--cold", is_flag=True, help="Compile anew in each run, with empty caches for numba and JAX.")
@click.option("--greedy", is_flag=True, help="Do not let a peer pass a map by sampling its actions.")
def main(**options: Any) -> None:
    run(**options)


if __name__ == "__main__":
    main()
