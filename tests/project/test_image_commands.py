"""Every documented command runs in its image, with a read-only file system and no network.

A command can write only to the directory of the output that it names. IMAGES lists the images to test.
"""

import os
import re
import shlex
import shutil
from contextlib import ExitStack
from itertools import pairwise

import pytest

from containers import CPU, READ_ONLY, RUN, get_output, run_container
from helpers import ROOT
from matchfit.policy.loader import shipped_agents
from models import save_graph

pytestmark = [pytest.mark.images, pytest.mark.timeout(3600)]
IMAGES = os.environ.get("IMAGES", "cpu").split()
PAGES = [path.relative_to(ROOT).as_posix() for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))]

# Commands that the docs give in prose or as an option.
INLINE_COMMANDS = """
matchfit evaluate hppo-keeper --set env.senses=sight
matchfit evaluate hppo-2v2 --set opponents=varied
matchfit evaluate arppo-memory --stock --sample
matchfit hfo-server --offense-npcs 1 --log-dir log
matchfit inspect hppo-keeper
matchfit list envs
matchfit doctor
"""
# Templates, and commands that need what no image holds: upstream HFO, a Ray cluster or a GPU.
EXCLUDED = re.compile(r"\bNAME\b|--hfo-root|--ray-address|--device cuda")
TRAINING_VERBS = ("train", "sweep", "report", "export")
OUTPUT_FLAGS = {"--out", "-o", "--replay", "--log-dir", "--launcher"}
# Flags that shorten a command. The last value of a flag counts.
SHORT_FLAGS = {
    "train": "--steps 1 --set eval_episodes=2",
    "evaluate": "--episodes 2",
    "play": "--episodes 1",
    "hfo-server": "--trials 1",
}
LINEUPS = {"hppo-keeper": "--offense-agents 1 --defense-npcs 1", "hppo-2v2": "--offense-agents 2 --defense-npcs 2"}
ANY_LINEUP = "--offense-agents 1 --offense-npcs 1 --defense-npcs 3"
PLAN = 'algorithms = ["ppo"]\nenvs = ["CartPole-v1"]\nseeds = [0, 1]\nsteps = 1\n'


def parse_commands(script):
    """Return the arguments of each matchfit command in a shell script, including those given to `docker run`."""
    lines = re.split(r"\n|&&", script.replace("\\\n", ""))
    matches = [re.match(r"\s*(?:matchfit|docker run .* matchfit:\w+) (.*)", line) for line in lines]
    commands = [shlex.split(match[1], comments=True) for match in matches if match]
    return [command for command in commands if not EXCLUDED.search(" ".join(command))]


def read_commands(page):
    return parse_commands("\n".join(re.findall(r"```sh\n(.*?)```", (ROOT / page).read_text(), re.S)))


COMMANDS = {page: commands for page in PAGES if (commands := read_commands(page))}
COMMANDS["inline"] = parse_commands(INLINE_COMMANDS)


@pytest.fixture
def directory(tmp_path):
    """A working directory with the files that the docs' commands name."""
    shutil.copytree(ROOT / "docs/examples", tmp_path / "docs/examples")
    shutil.copy(ROOT / "docs/examples/golf.py", tmp_path)
    (tmp_path / "my_agent.py").write_text("import hfo\nhfo.HFOEnvironment().connectToServer()\n")
    (tmp_path / "plan.toml").write_text(PLAN)
    for name in ("runs", "models"):
        (tmp_path / name).mkdir()
        (tmp_path / name).chmod(0o777)
    shutil.copy(shipped_agents()["hppo-keeper"], tmp_path / "agent.onnx")
    graph = (
        "g (float[B, 4] obs) => (int64[B] action) { rank = ArgMax<axis = 1, keepdims = 0>(obs) action = Sign(rank) }"
    )
    save_graph(tmp_path / "cartpole.onnx", graph)
    tmp_path.chmod(0o777)
    return tmp_path


def get_image(command):
    return "train" if command[0] in TRAINING_VERBS or command[:2] == ["list", "settings"] else "cpu"


def run_command(command, directory, stack, network):
    """Run one command. Return the network of the HFO server that it leaves running in `stack`, if it ends with &."""
    verb, is_background = command[0], command[-1] == "&"
    outputs = [value for flag, value in pairwise(command) if flag in OUTPUT_FLAGS] or ["report"] * (verb == "report")
    mode = "ro" if all(path.startswith("runs/") for path in outputs) else "rw"
    flags = ["-v", f"{directory}:/work:{mode}", "-v", f"{directory}/runs:/work/runs:{'rw' if outputs else 'ro'}"]
    flags += ["-v", f"{directory}/agent.onnx:/agent.onnx:ro"]
    flags += ["-w", "/work", "-e", "MATCHFIT_TOKEN=token", "-e", "MATCHFIT_TRUSTED_NETWORK=1"]
    arguments = [f"matchfit:{get_image(command)}", *command[: len(command) - is_background]]
    arguments += SHORT_FLAGS.get(verb, "").split()
    if verb == "play" and "--port" in command:
        server = f"hfo-server --fullstate --no-logging --trials 1 {LINEUPS.get(command[1], ANY_LINEUP)}".split()
        network = "container:" + stack.enter_context(
            run_container("--network=none", CPU, *server, ready_text="Waiting for")
        )
    flags.append(f"--network={network or 'none'}")
    if verb == "serve" or (verb == "hfo-server" and "--offense-agents" in command):
        name = stack.enter_context(
            run_container(*flags, *arguments, ready_text="Serving at" if verb == "serve" else "Waiting for")
        )
        return f"container:{name}" if is_background else None
    log = get_output(*RUN, *READ_ONLY, *flags, *arguments)
    assert not re.search("Traceback|MPLCONFIGDIR", log), log
    return None


@pytest.mark.parametrize("page", COMMANDS)
def test_the_documented_commands_run_read_only(page, directory):
    def is_runnable(command):
        needs_run = get_image(command) == "cpu" and any(re.match(r"runs/\w", argument) for argument in command)
        return get_image(command) in IMAGES and (not needs_run or "train" in IMAGES)

    commands = list(filter(is_runnable, COMMANDS[page]))
    if not commands:
        pytest.skip("IMAGES does not list train")
    with ExitStack() as stack:
        network = None
        for command in commands:
            print("matchfit", *command)
            if not (network := run_command(command, directory, stack, network)):
                stack.close()
