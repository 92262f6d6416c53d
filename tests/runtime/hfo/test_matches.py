"""Our player against our server, over UDP."""

import json
import re
import signal
import socket
import time

import numpy as np
import onnx
import psutil
import pytest

from helpers import (
    BackgroundCommand,
    find_free_port,
    get_cli_error,
    run_cli,
    run_cli_json,
    start_hfo_server,
    start_policy_server,
    wait_until,
)
from matchfit.hfo.client.team import Team
from matchfit.hfo.game import world as w
from matchfit.hfo.game.task import Task
from matchfit.hfo.player import features as f
from matchfit.hfo.server.launcher import Server
from matchfit.policy.loader import shipped_agents
from runtime.hfo.relay import Relay

SINGLE_AGENT_FLAGS = "--offense-agents 1 --fullstate --seed 3"


def parse_summary(server):
    assert server.wait_for_exit() == 0
    return {name.strip(): float(n) for name, n in re.findall(r"([A-Za-z ]+)[:=] ([\d.]+)(?:,|$)", server.text, re.M)}


def test_an_embedded_match_repeats_exactly_from_its_seed():
    first, repeated, other = (
        run_cli_json("play", "pddpg-empty-goal", "--episodes", 20, "--seed", n) for n in (1, 1, 2)
    )
    assert first == repeated != other
    assert first["success_rate"] >= 0.9


def test_a_served_policy_and_the_server_agree_on_the_score():
    with (
        start_policy_server("hppo-keeper") as policies,
        start_hfo_server(f"{SINGLE_AGENT_FLAGS} --defense-npcs 1 --trials 40") as server,
    ):
        result, summary = (
            run_cli_json("play", f"{policies.url}/hppo-keeper", "--port", server.port),
            parse_summary(server),
        )
    assert (result["episodes"], result["outcomes"]["goal"]) == (summary["Trials"], summary["Goals"])
    assert result["mean_steps_to_success"] + 1 == pytest.approx(summary["AvgFramesPerGoal"], abs=0.1)
    assert result["success_rate"] > 0.7


def test_an_agent_scores_without_full_state():
    assert run_cli_json("play", "hppo-empty-goal", "--no-fullstate", "--episodes", 60)["success_rate"] >= 0.85


@pytest.mark.parametrize("fullstate", ["--fullstate", ""])
def test_an_agent_plays_in_real_time(fullstate):
    near_goal_flags = (
        "--offense-on-ball 1 --ball-x-min 0.7 --ball-x-max 0.7 --ball-y-min 0 --ball-y-max 0 --frames-per-trial 60"
    )
    with start_hfo_server(f"--offense-agents 1 --no-sync --trials 1 --seed 1 {near_goal_flags} {fullstate}") as server:
        start_time = time.monotonic()
        result = run_cli_json("play", "hppo-empty-goal", "--port", server.port)
        assert result["outcomes"] == {"goal": 1}
        assert time.monotonic() - start_time > 0.1 * parse_summary(server)["TotalFrames"]


def test_agents_join_on_both_sides_and_a_goalie_succeeds_by_saving(tmp_path):
    model = onnx.load(shipped_agents()["hppo-keeper"])
    del model.metadata_props[:]  # so that it does not say which side it is for
    onnx.save(model, tmp_path / "any.onnx")
    with start_hfo_server(f"{SINGLE_AGENT_FLAGS} --defense-agents 1 --agent-play-goalie --trials 5") as server:
        with BackgroundCommand("play", tmp_path / "any.onnx", "--port", server.port, "--goalie", "--json") as goalie:
            striker = run_cli_json("play", "hppo-keeper", "--port", server.port, timeout=60)
            assert goalie.wait_for_exit() == 0
        assert parse_summary(server)["Trials"] == 5
    assert json.loads(goalie.text)["success_rate"] + striker["success_rate"] == pytest.approx(1)


def test_first_observations_are_valid_and_each_cycle_takes_one_action():
    task, obs, cycles = Task(offense_agents=2, frames_per_trial=9, deterministic=True), np.zeros((2, 68), np.float32), 0
    with (
        Server(task, ["--fullstate", "--frames=20000"]) as server,
        Team(server.iterate_targets(), 10, is_expected=True) as team,
    ):
        dash = np.zeros(2, np.int64), np.array([[100, 0, 0, 0, 0, 0], [60, 0, 0, 0, 0, 0]], np.float32)
        while team.start_trial():
            step, outcome = 0, w.IN_GAME
            while outcome == w.IN_GAME:
                team.observe(obs)
                np.testing.assert_allclose((obs[:, f.STAMINA] + 1) * 4000, 8000 - step * np.array([55, 15]), atol=0.01)
                team.act(*dash)
                step, cycles, outcome = step + 1, cycles + 1, team.wait(np.zeros(2))
    assert cycles > 17_000


@pytest.mark.parametrize("fault", ["repeat", "delay"])
@pytest.mark.long
def test_repeated_and_late_datagrams_change_nothing(fault):
    results = []
    for faults in ({}, {fault: 0.2}):
        with start_hfo_server(f"{SINGLE_AGENT_FLAGS} --trials 8") as server, Relay(server.port, **faults) as relay:
            results.append(run_cli_json("play", "hppo-empty-goal", "--port", relay.port) | {"source": ""})
    assert relay.fault_count > 50
    assert results[0] == results[1]


def test_lost_datagrams_neither_stall_the_match_nor_falsify_the_score():
    drop_patterns = [rb"\(think\)", rb"\(dash", rb"\(fullstate [1-9]", rb".*GOAL"]
    with (
        start_hfo_server(f"{SINGLE_AGENT_FLAGS} --trials 6") as server,
        Relay(server.port, drop_patterns=drop_patterns) as relay,
    ):
        result, summary = run_cli_json("play", "hppo-empty-goal", "--port", relay.port), parse_summary(server)
    assert relay.fault_count == 4
    assert result["outcomes"] == {"goal": summary["Goals"] - 1, "unheard": 1}


def test_a_missing_server_gives_a_timeout_error():
    port = find_free_port(socket.SOCK_DGRAM)
    assert "no HFO server answers" in get_cli_error("play", "hppo-empty-goal", "--port", port, "--wait", 1, timeout=60)


def test_a_full_team_gives_a_one_line_error():
    with start_hfo_server(f"{SINGLE_AGENT_FLAGS} --defense-agents 1") as server:
        assert "the team is full" in get_cli_error("play", "hppo-keeper", "--port", server.port, "--agents", 2)


def test_an_incompatible_policy_is_rejected_with_both_line_ups():
    with start_hfo_server(f"{SINGLE_AGENT_FLAGS} --defense-npcs 1") as server:
        line = get_cli_error("play", "hppo-empty-goal", "--port", server.port)
    assert re.search(r"1 against 0 \(59 features\).*1 against 1 \(68 features\)", line)
    assert "is for 1 against 1" in get_cli_error(
        "play", "hppo-keeper", "--set", "offense_npcs=1", "--set", "defense_npcs=0"
    )
    assert "not an HFO policy" in get_cli_error("play", "arppo-four-rooms")


@pytest.mark.parametrize("killed_server", ["hfo", "policy"])
def test_a_killed_server_gives_a_one_line_error(killed_server):
    with (
        start_policy_server("hppo-empty-goal") as policies,
        start_hfo_server(SINGLE_AGENT_FLAGS) as server,
        BackgroundCommand("play", f"{policies.url}/hppo-empty-goal", "--port", server.port) as player,
    ):
        server.wait_for_output("EndOfTrial")
        (server if killed_server == "hfo" else policies).kill()
        assert player.wait_for_exit(30) == 1
    (line,) = (line for line in player.text.splitlines() if not line.startswith("Compiling "))
    assert ("stopped answering" if killed_server == "hfo" else "is unavailable") in line


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGTERM])
def test_the_server_ends_the_match_when_its_player_disconnects(signal_number):
    with (
        start_hfo_server(SINGLE_AGENT_FLAGS) as server,
        BackgroundCommand("play", "hppo-empty-goal", "--port", server.port) as player,
    ):
        server.wait_for_output(r"EndOfTrial: \d+ / 3")
        player.send_signal(signal_number)
        assert parse_summary(server)["Trials"] >= 3
        assert signal_number == signal.SIGKILL or (player.wait_for_exit() == 0 and "success" in player.text)


def test_a_killed_parent_leaves_no_children():
    with BackgroundCommand("play", "hppo-empty-goal", "--episodes", 1_000_000) as parent:
        children = wait_until(lambda: len(processes := psutil.Process(parent.pid).children(True)) > 1 and processes)
        parent.kill()
    wait_until(lambda: not any(item.is_running() and item.status() != "zombie" for item in children), 10)


def test_a_port_that_is_taken_is_rejected_and_reopens_when_free():
    with start_hfo_server(SINGLE_AGENT_FLAGS) as server:
        assert [connection.laddr.ip for connection in psutil.Process(server.pid).net_connections()] == ["127.0.0.1"]
        assert "cannot listen" in get_cli_error("hfo-server", "--offense-agents", 1, "--port", server.port)
    assert (
        "Trials             : 2"
        in run_cli("hfo-server", "--offense-npcs", 1, "--trials", 2, "--no-logging", "--port", server.port).stdout
    )


def test_flags_that_are_not_supported_are_named():
    scripted = "hfo-server", "--offense-npcs=1", "--trials=1", "--port=0", "--headless", "--no-logging"
    assert "helios is not supported" in get_cli_error(*scripted, "--offense-team", "helios")


def test_the_server_replies_to_queries():
    with (
        start_hfo_server(f"{SINGLE_AGENT_FLAGS} --defense-agents 1") as server,
        socket.socket(type=socket.SOCK_DGRAM) as player,
    ):
        player.settimeout(30)
        player.connect(("127.0.0.1", server.port))
        player.send(b"(init base_left (version 14))\0")
        wait_until(lambda: player.recv(8192).startswith(b"(think)"))
        player.send(b"(sense_body)(score)(say #)\0")
        replies = (message for message in iter(lambda: player.recv(8192), b"") if not message.startswith(b"(ok say"))
        assert [next(replies).split()[0] for _ in range(3)] == [b"(sense_body", b"(score", b"(error"]
