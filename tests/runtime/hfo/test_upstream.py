"""Against an installed upstream HFO. Its server listens on every interface, so run these with only loopback."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from helpers import run_cli, run_cli_json, start_hfo_server
from matchfit.hfo.game.task import Task
from matchfit.hfo.server.launcher import Server

ROOT = Path(os.environ.get("HFO_ROOT", ""))
BINDING = {"PYTHONPATH": str(ROOT)}
pytestmark = [pytest.mark.upstream, pytest.mark.skipif("HFO_ROOT" not in os.environ, reason="needs HFO_ROOT")]


@pytest.mark.parametrize("flags", [[], ["--no-fullstate"], ["--client", "hfo-py"]])
def test_an_agent_scores_on_upstream(flags):
    result = run_cli("play", "hppo-empty-goal", "--hfo-root", ROOT, "--episodes", 30, "--json", *flags, env=BINDING)
    goals = json.loads(result.stdout)["outcomes"]["goal"]
    assert goals >= 26
    assert f"Goals              : {goals}" in result.stderr


def test_two_agents_wait_for_upstreams_launcher(tmp_path):
    train = "train", "hppo", "--env", "matchfit/HFO-v0", "--set", "env.offense_agents=2", "--steps", 1
    run_cli(*train, "--out", tmp_path / "run")
    with Server(Task(offense_agents=2), ["--fullstate", "--trials=2"], ROOT) as server:
        port = next(server.iterate_targets()).port
        assert run_cli_json("play", tmp_path / "run", "--port", port, "--agents", 2)["episodes"] == 2


def test_the_binding_plays_on_our_server():
    assert (
        run_cli_json("play", "hppo-keeper", "--client", "hfo-py", "--episodes", 30, env=BINDING)["success_rate"] > 0.7
    )


@pytest.mark.parametrize("fullstate", ["--fullstate", ""])
@pytest.mark.parametrize(
    "agent",
    [
        "example/low_level_random_agent",
        "example/high_level_random_agent",
        "example/high_level_custom_agent.py --port {port}",
        "bin/teams/base/sample_player -t base_left -p {port} --config_dir bin/teams/base/config/formations-dt",
    ],
)
def test_upstreams_agents_finish_matches_on_our_server(agent, fullstate):
    match = f"--offense-agents 1 --defense-npcs 1 --trials 10 --seed 1 {fullstate}"
    with (
        start_hfo_server(match, port=0 if "{port}" in agent else 6000) as server,
        ExitStack() as stack,
    ):  # some know only 6000
        program, *flags = agent.format(port=server.port).split()
        command = [sys.executable] * program.endswith(".py") + [ROOT / program, *flags]
        stack.callback(stack.enter_context(subprocess.Popen(command, cwd=ROOT, env=os.environ | BINDING)).kill)
        assert server.wait_for_exit(60) == 0
    assert "Trials             : 10" in server.text
    assert "random" in agent or "Goals              : 0" not in server.text
