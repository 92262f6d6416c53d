"""The commands in the manual run as written."""

import re
import runpy
import shlex
import shutil
import subprocess
import sys

import pytest

import matchfit
from helpers import ROOT, run_cli, run_cli_json, start_hfo_server, start_policy_server

SHORT_RUN_FLAGS = ("--steps", 1, "--set", "eval_episodes=2")


def read_commands(page, heading):
    """Return the arguments of each `matchfit` command in the first shell block after `heading`."""
    block = re.search(rf"^#+ {heading}\n.*?```sh\n(.*?)```", (ROOT / page).read_text(), re.S | re.M)[1]
    lines = (shlex.split(line, comments=True) for line in block.replace("\\\n", "").splitlines())
    return [words[1:] for words in lines if words[:1] == ["matchfit"]]


def test_the_reference_is_current():
    for path, text in runpy.run_path(str(ROOT / "docs/write_reference.py"))["render_pages"]().items():
        assert path.read_text(encoding="utf-8") == text, "run make docs"


@pytest.mark.slow
def test_readme_commands_query_a_served_agent_then_train_and_export(tmp_path):
    serving, playing, training, exporting = read_commands("README.md", "matchfit")
    with start_policy_server(*serving[1:-1]) as server:
        playing = [word.replace("127.0.0.1:50051", server.address) for word in playing]
        assert run_cli_json(*playing, "--episodes", 10, cwd=tmp_path)["success_rate"] > 0.5
    run_cli(*training, *SHORT_RUN_FLAGS, cwd=tmp_path)
    run_cli(*exporting, cwd=tmp_path)
    assert matchfit.load(tmp_path / exporting[-1]).metadata["algorithm"] == "hppo"


@pytest.mark.slow
@pytest.mark.long
def test_quick_start_trains_and_serves_a_recurrent_golf_agent(tmp_path):
    shutil.copy(ROOT / "docs/examples/golf.py", tmp_path)
    training, evaluating, serving = read_commands("docs/quickstart.md", "Train on your own environment")
    run_cli(*training, cwd=tmp_path)
    assert run_cli_json(*evaluating, cwd=tmp_path)["success_rate"] > 0.8
    with start_policy_server(*serving[1:], cwd=tmp_path) as server:
        assert [tensor["name"] for tensor in run_cli_json("inspect", f"{server.url}/golf")["state"]] == ["h_in", "c_in"]


@pytest.mark.slow
@pytest.mark.parametrize(("page", "heading"), [("docs/training.md", "Training"), ("docs/training.md", "Settings")])
def test_a_pages_commands_run(page, heading, tmp_path):
    commands = read_commands(page, heading)
    assert commands
    for command in commands:
        run_cli(*command, cwd=tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("page", "heading"),
    [
        ("docs/quickstart.md", "Train and play a team"),
        ("docs/teams.md", "Opponents, teams and defenders"),
        pytest.param("docs/teams.md", "One agent for every line-up", marks=pytest.mark.long),
        pytest.param("docs/teams.md", "The league", marks=pytest.mark.long),
    ],
)
def test_the_commands_for_teams_run_with_a_short_budget(page, heading, tmp_path):
    commands = read_commands(page, heading)
    assert commands
    for command in commands:
        run_cli(*command, *(SHORT_RUN_FLAGS if command[0] == "train" else ()), cwd=tmp_path)


@pytest.mark.slow
@pytest.mark.long
def test_paper_commands_run_with_a_short_budget(tmp_path):
    commands = read_commands("docs/papers.md", "Reproducing the papers")
    for command in commands:
        run_cli(*command, *(SHORT_RUN_FLAGS if command[0] == "train" else ()), cwd=tmp_path)
    assert (tmp_path / "report/index.html").read_text().count("(paper)") >= 2


@pytest.mark.slow
@pytest.mark.long
def test_quick_start_hfo_script_scores_on_its_server():
    serving, playing = read_commands("docs/quickstart.md", "Run your existing HFO agent")
    with start_hfo_server(" ".join(serving[1:-1]), port=0) as server:
        run_cli(*playing, "--port", server.port, cwd=ROOT)
        assert server.wait_for_exit(60) == 0
    assert int(re.search(r"Goals +: (\d+)", server.text)[1]) > 50


@pytest.mark.slow
@pytest.mark.parametrize(
    ("topic", "pattern"),
    [
        ("algorithms", r"mpdqn .* parameterized"),
        ("envs", "matchfit/Goal-v0"),
        ("agents", "arppo-memory +arppo +MiniGrid"),
    ],
)
def test_list_prints_its_topic(topic, pattern):
    assert re.search(f"^{pattern}", run_cli("list", topic).stdout, re.M)


@pytest.mark.slow
@pytest.mark.parametrize(("example", "run_name"), [("plug_in.py", "klppo"), ("reinforce.py", "reinforce")])
@pytest.mark.long
def test_an_example_algorithm_learns(example, run_name, tmp_path):
    subprocess.run([sys.executable, ROOT / "docs/examples" / example], cwd=tmp_path, check=True)
    assert run_cli_json("evaluate", tmp_path / "runs" / run_name, "--episodes", 10)["mean_return"] > 100
