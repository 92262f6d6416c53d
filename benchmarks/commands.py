"""The wall time and peak memory of complete commands."""

import os
import shutil
import sys
import tempfile
from pathlib import Path

from benchmarks.measure import print_command_cost
from tests.helpers import COMMAND, start_policy_server

from matchfit.hfo.game.task import Task
from matchfit.hfo.server.launcher import Server

EXAMPLES = Path(__file__).parents[1] / "docs" / "examples"
_SWEEP = 'algorithms = ["hppo"]\nenvs = ["matchfit/HFO-EmptyGoal-v0"]\nsteps = 20_000\nseeds = '


class CommandTimer:
    """Times commands in a temporary directory, with the examples on the import path."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory

    def time_python(self, title: str, arguments: list[str], rounds: int = 1, **variables: str) -> None:
        env = os.environ | {"PYTHONPATH": str(EXAMPLES)} | variables
        print_command_cost(title, [sys.executable], [sys.executable, *arguments], rounds, cwd=self.directory, env=env)

    def time_matchfit(self, line: str, rounds: int = 1, cold: bool = False) -> None:
        variables = {"MATCHFIT_CACHE": tempfile.mkdtemp(dir=self.directory)} if cold else {}
        self.time_python(line + ", nothing compiled" * cold, [*COMMAND[1:], *line.split()], rounds, **variables)


def time_shipped_agents(timer: CommandTimer) -> None:
    timer.time_matchfit("--help", 3)
    timer.time_matchfit("inspect arppo-four-rooms", 3)
    with start_policy_server() as server:
        for agent in ("hppo-keeper", "arppo-four-rooms"):
            timer.time_matchfit(f"evaluate {agent}", cold=True)
            for flags in (agent, f"{agent} --episodes 10000", f"{server.url}/{agent}", f"{agent} --replay a.html"):
                timer.time_matchfit(f"evaluate {flags}")
        timer.time_matchfit("play hppo-keeper --episodes 1", cold=True)
        for flags in ("--episodes 1", "", "--episodes 1000", "--no-fullstate", "--log-dir logs"):
            timer.time_matchfit(f"play hppo-keeper {flags}")
        timer.time_matchfit(f"play {server.url}/hppo-keeper")
    for trials in (10, 100):
        timer.time_matchfit(f"play hppo-2v2 --against hppo-defence-2v2 --episodes {trials}")


def time_hfo_script(timer: CommandTimer) -> None:
    for trials in (100, 1000):
        with Server(Task(defense_npcs=1), ["--fullstate", f"--trials={trials}"]) as server:
            arguments = ["hfo-agent", str(EXAMPLES / "striker.py"), f"--port={next(server.iterate_targets()).port}"]
            timer.time_python(f"hfo-agent striker.py, {trials} trials", [*COMMAND[1:], *arguments])


def time_custom_tasks(timer: CommandTimer) -> None:
    for algorithm, env in (("hppo", "golf:Golf-v0"), ("ppo", "CartPole-v1"), ("pddpg", "matchfit/Platform-v0")):
        for steps in (10_000, 100_000):
            timer.time_matchfit(f"train {algorithm} --env {env} --steps {steps} --out {algorithm}-{steps}")
        for episodes in (100, 1000):
            timer.time_matchfit(f"evaluate {algorithm}-100000 --env {env} --episodes {episodes}")
    timer.time_matchfit("export hppo-100000 -o agent.onnx")


def time_sb3_export(timer: CommandTimer) -> None:
    from stable_baselines3 import PPO

    for width in (64, 640):
        PPO("MlpPolicy", "CartPole-v1", policy_kwargs={"net_arch": [width, width]}).save(timer.directory / "model.zip")
        timer.time_python(
            f"export_sb3.py, layers of {width}", [str(EXAMPLES / "export_sb3.py"), "model.zip", "sb3.onnx"]
        )


def time_experiments(timer: CommandTimer) -> None:
    for count in (2, 20):
        (timer.directory / f"{count}-seeds.toml").write_text(f"{_SWEEP}{list(range(count))}")
        timer.time_matchfit(f"sweep {count}-seeds.toml")
    for count in (10, 100):
        for i in range(count):
            shutil.copytree(timer.directory / "hppo-100000", timer.directory / f"{count}-runs/{i}")
        timer.time_matchfit(f"report {count}-runs")


def run() -> None:
    with tempfile.TemporaryDirectory() as directory:
        for time_section in (
            time_shipped_agents,
            time_hfo_script,
            time_custom_tasks,
            time_sb3_export,
            time_experiments,
        ):
            time_section(CommandTimer(Path(directory)))
