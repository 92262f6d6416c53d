"""Existing launch scripts: the flag values that they pass to `bin/HFO`, and running them under `hfo-agent`."""

import os
import re
import socket
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from helpers import find_free_port, get_cli_error, run_cli, run_cli_unchecked, start_hfo_server
from matchfit.hfo import api as hfo

AGENT = """
    #!/usr/bin/env python
    import sys, hfo
    env = hfo.HFOEnvironment()
    env.connectToServer(hfo.LOW_LEVEL_FEATURE_SET, "../bin/teams/base/config/formations-dt", int(sys.argv[1]))
    while env.step() != hfo.SERVER_DOWN:
        pass
"""
SCRIPTED_MATCH = "--headless --no-logging --port 0 --offense-npcs 1 --trials 1"


def write_script(path, text, mode=0o644):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(text).lstrip())
    path.chmod(mode)
    return path


def connect_client(server, **options):
    env = hfo.HFOEnvironment()
    env.connectToServer(hfo.HIGH_LEVEL_FEATURE_SET, server_port=server.port, **options)
    return env


@pytest.mark.parametrize("message_size", [10_000, -1])
def test_a_large_or_negative_message_size_allows_a_long_message(message_size):
    def exchange_message(server):
        env = connect_client(server)
        heard = []
        for length in (6000, 8170):  # the second would not fit in a `hear` datagram
            env.say("x" * length)
            env.step()
            heard.append(env.hear())
        return heard

    flags = f"--offense-agents 2 --fullstate --seed 1 --message-size {message_size}"
    with start_hfo_server(flags) as server, ThreadPoolExecutor() as pool:
        assert list(pool.map(exchange_message, [server] * 2)) == [["x" * 6000, ""]] * 2


def test_large_integers_are_accepted_and_message_size_is_sent_as_an_integer():
    flags = "--offense-agents 1 --message-size 2000000 --frames 99999999999 --untouched-time -2147483648"
    with start_hfo_server(flags) as server, socket.socket(type=socket.SOCK_DGRAM) as player:
        player.settimeout(30)
        player.sendto(b"(init base_left (version 14))\0", ("127.0.0.1", server.port))
        player.recv(8192)
        assert b"(say_msg_size 2000000)" in player.recv(8192)


@pytest.mark.parametrize(
    ("flags", "expected_position"),
    [
        ("--ball-x-min 0.6 --ball-y-min 0.9", (0.6 * 52.5, 0.9 * 34)),
        ("--ball-x-min -3 --ball-x-max -1 --ball-y-min 2 --ball-y-max 5", (0, 34)),
    ],
)
def test_ball_ranges_are_clamped_as_on_upstream(flags, expected_position, tmp_path):
    log_flag = f"--log-dir=~/{os.path.relpath(tmp_path / 'log', Path.home())}"
    run_cli("hfo-server", "--port=0", "--offense-npcs=1", "--frames=1", log_flag, *flags.split(), cwd=tmp_path)
    (game_log,) = tmp_path.glob("log/*.rcg")
    position = re.search(r"\(show 1 \(\(b\) (\S+) (\S+)", game_log.read_text()).groups()
    np.testing.assert_allclose(np.array(position, float), expected_position)


def test_a_team_flag_names_a_side_that_has_only_agents():
    with start_hfo_server("--offense-agents 2 --offense-team helios --seed 1 --frames 60") as server:
        assert "team_name=HELIOS_left" in server.text

        def has_seen_teammate(_):
            env = connect_client(server, team_name="HELIOS_left")
            env.act(hfo.TURN, 40)
            return any([env.getState()[15] > 0 for _ in iter(env.step, hfo.SERVER_DOWN)])  # noqa: C419

        with ThreadPoolExecutor() as pool:
            assert all(pool.map(has_seen_teammate, range(2)))


def test_a_shell_script_starts_the_server_and_a_python_agent(tmp_path):
    write_script(tmp_path / "project/agent.py", AGENT, 0o755)
    write_script(tmp_path / "project/hfo/__init__.py", "raise OSError('libhfo_c.so was never built')")
    script = """
        #!/bin/bash
        export PYTHONPATH=../HFO
        ../HFO/bin/HFO --offense-agents=1 --trials 2 --frames-per-trial 5 --headless --port $1 &
        ./agent.py $1 || kill $!
        wait
        exit 3
    """
    write_script(tmp_path / "project/launch.sh", script)
    arguments = "hfo-agent", "--launcher", "../HFO/bin/HFO", "./launch.sh", find_free_port(socket.SOCK_DGRAM)
    result = run_cli_unchecked(*arguments, cwd=tmp_path / "project", env={"PATH": os.defpath})
    assert (result.returncode, result.stderr.count("Traceback")) == (3, 0), result.stderr
    assert "Out of Time        : 2" in result.stdout


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("no_shebang.sh", f"$(python3 -c 'import hfo_py; print(hfo_py.get_hfo_path())') {SCRIPTED_MATCH}"),
        ("no_suffix", f"#!/usr/bin/env sh\npython bin/HFO {SCRIPTED_MATCH}"),
        ("launch.py", f"import os; os.system('./bin/HFO {SCRIPTED_MATCH}')"),
    ],
)
def test_other_ways_to_call_the_launcher(name, text, tmp_path):
    write_script(tmp_path / name, text)
    assert "Trials             : 1" in run_cli("hfo-agent", "--launcher=bin/HFO", name, cwd=tmp_path).stdout


def test_the_launcher_replaces_no_other_file_and_is_not_taken_for_upstream(tmp_path):
    script, launcher = write_script(tmp_path / "empty.sh", ""), write_script(tmp_path / "bin/HFO", "upstream's")
    assert "rename it" in get_cli_error("hfo-agent", "--launcher", launcher, script)
    assert launcher.read_text() == "upstream's"
    launcher.rename(tmp_path / "bin/rcssserver")
    for _ in range(2):
        run_cli("hfo-agent", "--launcher", launcher, script)
    assert "not upstream's" in get_cli_error("play", "hppo-keeper", "--hfo-root", tmp_path)


def test_the_installations_sitecustomize_still_runs(tmp_path):
    write_script(tmp_path / "site/sitecustomize.py", "print('customized')")
    environment = {"PYTHONPATH": str(tmp_path / "site"), "PYTHONUNBUFFERED": "1"}
    result = run_cli("hfo-agent", write_script(tmp_path / "empty.py", ""), env=environment)
    assert result.stdout.split() == ["customized"] * 2  # once for the command, and once for the script
