"""Upstream's Python interface and `hfo-agent`, against our server."""

import subprocess
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from helpers import run_cli, run_cli_unchecked, start_hfo_server
from matchfit.errors import MatchfitError
from matchfit.hfo import api as hfo

STRIKER = """
    import sys
    from hfo import *

    env = HFOEnvironment()
    env.connectToServer(HIGH_LEVEL_FEATURE_SET, "no/such/folder", int(sys.argv[2]), "localhost", "base_left", False)
    status = IN_GAME
    while status != SERVER_DOWN:
        state = env.getState()
        env.act(MOVE if state[5] < 0 else SHOOT if state[6] < -0.65 else DRIBBLE)
        if status := env.step():
            print(env.statusToString(status))
    env.act(QUIT)
"""


def write_file(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(textwrap.dedent(text))
    return path


def connect_client(server, features=hfo.LOW_LEVEL_FEATURE_SET, **options):
    env = hfo.HFOEnvironment()
    env.connectToServer(features, server_port=server.port, **options)
    return env


@pytest.mark.parametrize("fullstate", ["--fullstate", ""])
def test_a_script_beats_the_goalie(tmp_path, fullstate):
    with start_hfo_server(f"--offense-agents 1 --defense-npcs 1 --trials 30 --seed 1 {fullstate}") as server:
        script = write_file(tmp_path / "agent.py", STRIKER)
        *outcomes, last = run_cli("hfo-agent", script, "--port", server.port).stdout.split()
        assert server.wait_for_exit() == 0
    assert (len(outcomes), last) == (30, "ServerDown")
    assert outcomes.count("Goal") >= 20
    assert f"Goals              : {outcomes.count('Goal')}" in server.text


def test_a_script_runs_as_under_python_but_with_our_interface(tmp_path):
    write_file(tmp_path / "hfo/__init__.py", "raise OSError('libhfo_c.so was never built')")
    write_file(tmp_path / "sibling.py", "WORD = 'sibling'")
    script = """
        import subprocess, sys, sibling, hfo_py
        from hfo.hfo import *
        child = subprocess.check_output([sys.executable, "-Pc", "import hfo_py; print(hfo_py.PASS)"], text=True)
        print(__name__, sibling.WORD, sys.argv[1:], hfo is hfo_py, np.__name__, child.strip())
        sys.exit(3)
    """
    result = run_cli_unchecked("hfo-agent", write_file(tmp_path / "agent.py", script), "--help", "a b")
    assert (result.stdout, result.returncode) == ("__main__ sibling ['--help', 'a b'] True numpy 10\n", 3)


def test_names_and_numbers_are_upstreams():
    env = hfo.HFOEnvironment()
    assert (hfo.KICK_TO, hfo.MOVE, hfo.CATCH, hfo.QUIT, hfo.REORIENT, hfo.NUM_HFO_ACTIONS) == (4, 8, 12, 14, 19, 20)
    assert [env.actionToString(value) for value in (4, 13, 15)] == ["KickTo", "No-op", "Reduce_Angle_To_Goal"]
    assert [env.statusToString(value) for value in (0, 2, 5)] == ["InGame", "CapturedByDefense", "ServerDown"]
    assert "Trials             : 1" in subprocess.check_output(
        [hfo.get_hfo_path(), "--headless", "--no-logging", "--port=0", "--offense-npcs=1", "--trials=1"], text=True
    )


def test_invalid_calls_raise_specific_errors():
    env = hfo.HFOEnvironment()
    with pytest.raises(AssertionError, match="Dash takes 2 parameters, not 1"):
        env.act(hfo.DASH, 100)
    with pytest.raises(ValueError, match="finite"):
        env.act(hfo.TURN, np.nan)
    with pytest.raises(ValueError, match="0 to 19"):
        env.act(20)
    with pytest.raises(MatchfitError, match="connectToServer"):
        env.step()


def test_an_action_repeats_until_the_trial_ends_and_three_cycles_then_pass(tmp_path):
    flags = "--offense-agents 1 --fullstate --frames-per-trial 9 --trials 2 --offense-on-ball 1"
    with start_hfo_server(flags) as server:
        env = connect_client(server, record_dir=str(tmp_path / "new"))
        assert (env.getStateSize(), env.getUnum(), env.playerOnBall().side) == (59, 11, hfo.NEUTRAL)
        env.act(hfo.DASH, 100, 0)
        assert [env.step(), env.step()] == [hfo.IN_GAME] * 2
        assert (env.getState()[7] + 1) * 4000 == pytest.approx(8000 - 2 * 55)
        assert (env.playerOnBall().side, env.playerOnBall().unum) == (hfo.LEFT, 11)
        assert [env.step() for _ in range(8)] == [hfo.IN_GAME] * 7 + [hfo.OUT_OF_TIME]
        assert [env.step() for _ in range(7)] == [hfo.IN_GAME] * 7
        assert env.getState(np.zeros(59, np.float32))[[7, 58]].tolist() == [1, -1]  # it has stood still
        assert [env.step() for _ in range(3)] == [hfo.OUT_OF_TIME, hfo.SERVER_DOWN, hfo.SERVER_DOWN]
    assert (tmp_path / "new/base_left-11.log").read_text().count("Dash(100.00,0.00)") == 10


def test_teammates_hear_each_other_and_one_who_quits_ends_the_match():
    def exchange_messages(server):
        env, heard = connect_client(server, hfo.HIGH_LEVEL_FEATURE_SET), []
        for text in (f"I am ({env.getUnum()})", '")(bye', "", "last"):
            env.say(text)
            env.step()
            heard.append(env.hear())
        sizes = env.getNumTeammates(), env.getNumOpponents(), env.getStateSize()
        env.act(hfo.QUIT if env.getUnum() == 7 else hfo.NOOP)
        return env.getUnum(), (heard, sizes, [env.step() for _ in range(3)][-1])

    with (
        start_hfo_server("--offense-agents 2 --defense-npcs 1 --fullstate --seed 1") as server,
        ThreadPoolExecutor() as pool,
    ):
        results = dict(pool.map(exchange_messages, [server] * 2))
    assert results[7] == (["I am (11)", "", "", "last"], (1, 1, 21), hfo.SERVER_DOWN)
    assert results[11] == (["I am (7)", "", "", "last"], (1, 1, 21), hfo.SERVER_DOWN)
