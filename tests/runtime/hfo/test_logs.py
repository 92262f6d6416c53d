"""Game logs and trial logs."""

import re
import resource
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from helpers import BackgroundCommand, get_cli_error, run_cli, run_cli_json, run_cli_unchecked, start_hfo_server
from matchfit.hfo import api as hfo
from matchfit.hfo.client.team import Team
from matchfit.hfo.game.task import Task
from matchfit.hfo.log_files import open_rotated_file
from matchfit.hfo.server.launcher import Server

SCRIPTED = "hfo-server", "--port=0", "--offense-npcs=2", "--defense-npcs=2", "--seed=1"
NUMBER = r" -?\d[\d.e-]*"
PLAYER = rf" \(\(([lr] \d+)\) 0 (0|0x\w+)((?:{NUMBER}){{6}}) \(v h \d+\) \(s(?:{NUMBER}){{4}}\) \(c((?: \d+){{11}})\)\)"


def parse_show_lines(path):
    """Yield each cycle's time and ball, and its players' names, states, poses and command counts."""
    lines = path.read_text().splitlines()
    assert lines[0] == "ULG5"
    for line in lines[1:]:
        if line.startswith("(show"):
            time, ball, players = re.fullmatch(rf"\(show (\d+) \(\(b\)((?:{NUMBER}){{4}})\)(.*)\)", line).groups()
            assert re.fullmatch(f"(?:{PLAYER}){{22}}", players)
            yield int(time), np.array(ball.split(), float), re.findall(PLAYER, players)


def test_a_match_is_logged_by_default_under_upstreams_names(tmp_path):
    output = run_cli(*SCRIPTED, "--trials=6", cwd=tmp_path).stdout
    ends = re.findall(r"EndOfTrial: (\d+) / (\d+) (\d+) (\S+)", output)
    (game,) = (tmp_path / "log").glob("*.rcg")
    assert re.fullmatch(rf"\d{{14}}-base_left_{ends[-1][0]}-vs-base_right_0.rcg", game.name)
    cycles = list(parse_show_lines(game))
    assert [time for time, _, _ in cycles] == list(range(1, int(ends[-1][2]) + 1))
    present = {name: int(state, 16) & 9 for name, state, _, _ in cycles[0][2] if state != "0"}
    assert present == {"l 7": 1, "l 11": 1, "r 1": 9, "r 2": 1}
    goals = [int(time) for _, _, time, status in ends if "GOAL" in status]
    assert goals and all(cycles[time - 1][1][0] > 52.5 for time in goals)
    assert f"(team {goals[-1]} base_left base_right {len(goals)} 0)" in game.read_text()
    trials = [line.split("\t") for line in (tmp_path / "log/incomplete.hfo").read_text().splitlines() if line[0] != "#"]
    assert [(number, last, status) for number, _, last, _, status in trials] == [fields[1:] for fields in ends]


def test_the_game_log_matches_the_players_states_and_commands(tmp_path):
    received_states, dash = [], (np.zeros(1, np.int64), np.array([[100, 0, 0, 0, 0, 0]], np.float32))
    flags = ["--fullstate", "--frames=12", f"--log-dir={tmp_path}"]
    with Server(Task(), flags) as server, Team(server.iterate_targets(), 10, is_expected=True) as team:
        team.start_trial()
        while not received_states or team.wait(np.zeros(1)) is not None:
            received_states.append([team.get_scene()[0][1][name] for name in ("x", "y", "vx", "vy")])
            team.act(*dash)
        server.get_summary()
    (game,) = tmp_path.glob("*.rcg")
    player_states = [players[10] for _, _, players in parse_show_lines(game)]
    np.testing.assert_allclose([np.array(pose.split()[:4], float) for _, _, pose, _ in player_states], received_states)
    assert [int(counts.split()[1]) for *_, counts in player_states] == list(range(12))


def test_logs_do_not_modify_other_programs_files(tmp_path):
    foreign_files = {tmp_path / "incomplete.rcg": "a game", tmp_path / "incomplete.hfo": "# Offense: 1"}
    for path, text in foreign_files.items():
        path.write_text(text)
    for trials in (3, 1):
        assert "incomplete-2.hfo" in run_cli(*SCRIPTED, f"--trials={trials}", "--log-dir", tmp_path).stderr
    assert {path: path.read_text() for path in foreign_files} == foreign_files
    assert len(list(tmp_path.glob("*-vs-*.rcg"))) == 2
    assert (tmp_path / "incomplete-2.hfo").read_text().count("\t") == 4


def test_each_run_keeps_its_trial_log_and_the_latest_has_upstreams_name(tmp_path):
    run_cli(*SCRIPTED, "--trials=3", cwd=tmp_path)
    run_cli("play", "hppo-empty-goal", "--episodes=2", "--log-dir=log", cwd=tmp_path)
    run_cli(*SCRIPTED, "--trials=1", cwd=tmp_path)
    trial_counts = {path.name: path.read_text().count("\t") // 4 for path in tmp_path.glob("log/*.hfo")}
    assert sorted(trial_counts.values()) == [1, 2, 3]
    assert trial_counts["incomplete.hfo"] == 1
    assert len(list(tmp_path.glob("log/*-vs-*.rcg"))) == 3


def test_concurrent_writers_lose_no_log(tmp_path):
    def write_log(index):
        with open_rotated_file(tmp_path / "incomplete.hfo", b"#")[1] as file:
            file.write(b"#%d" % index)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(write_log, range(200)))
    assert sorted(int(path.read_text()[1:]) for path in tmp_path.iterdir()) == list(range(200))


def test_an_agents_record_keeps_the_previous_one_and_has_the_requested_turn(tmp_path):
    for degrees in (10, 20):
        with start_hfo_server("--offense-agents 1 --fullstate") as server:
            env = hfo.HFOEnvironment()
            env.connectToServer(server_port=server.port, record_dir=str(tmp_path))
            for action in ((hfo.DASH, 100, 0), (hfo.TURN, degrees), (hfo.QUIT,)):
                env.act(*action)
                env.step()
            del env
    turns = [re.findall(r"Turn\((.*)\)", path.read_text()) for path in sorted(tmp_path.iterdir())]
    assert turns == [["10.00"], ["20.00"]]


def test_record_logs_the_features_and_actions_of_scripted_players(tmp_path):
    run_cli(*SCRIPTED, "--trials=1", "--no-logging", "--record", "--deterministic", cwd=tmp_path)
    records = {path.stem: path.read_text() for path in (tmp_path / "log").iterdir()}
    assert set(records) == {"base_left-7", "base_left-11", "base_right-1", "base_right-2"}
    record = records["base_left-11"]
    states = np.array([values.split() for values in re.findall("StateFeatures (.*)", record)], float)
    body_degrees = np.degrees(np.arctan2(states[:, 5], states[:, 6]))
    turns = np.array(re.findall(r"(\d+) 8 M player_agent.cpp: Turn\((.*)\)", record), float)
    cycle, degrees = max(turns[abs(turns[:, 1]) < 55], key=lambda turn: abs(turn[1]))  # larger ones may be clipped
    assert states.shape[1] == 86 and abs(degrees) > 5
    assert (body_degrees[int(cycle)] - body_degrees[int(cycle) - 1]) % 360 == pytest.approx(degrees % 360, abs=0.1)
    assert re.findall(r"GameStatus (\d)", record)[-1] != "0"


def test_concurrent_servers_share_a_log_directory(tmp_path):
    with BackgroundCommand("hfo-server", "--port=0", "--offense-agents=1", "--log-dir", tmp_path) as waiting:
        waiting.wait_for_output("Waiting for player")
        run_cli(*SCRIPTED, "--trials=1", "--log-dir", tmp_path)
        waiting.terminate()
        assert waiting.wait_for_exit() == 0
    assert sorted(path.suffix for path in tmp_path.iterdir()) == [".hfo", ".hfo", ".rcg"]


def test_hfo_logging_alone_lists_the_trials(tmp_path):
    run_cli(*SCRIPTED, "--trials=1", "--no-logging", "--hfo-logging", cwd=tmp_path)
    assert [path.name for path in (tmp_path / "log").iterdir()] == ["incomplete.hfo"]


def test_a_directory_that_cannot_be_written_stops_only_logs_that_were_asked_for(tmp_path):
    (tmp_path / "log").write_text("a file")
    assert "there will be none" in run_cli(*SCRIPTED, "--trials=1", cwd=tmp_path).stderr
    assert "cannot write logs" in get_cli_error(*SCRIPTED, "--trials=1", "--log-dir=log/inside", cwd=tmp_path)


def test_a_full_disk_ends_the_log_and_not_the_match(tmp_path):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

    run_cli(*SCRIPTED, "--trials=1", cwd=tmp_path)  # so that the kernels are cached
    result = run_cli_unchecked(*SCRIPTED, "--trials=5", cwd=tmp_path, preexec_fn=limit_file_size)
    assert (result.returncode, result.stderr.count("the match continues")) == (0, 1)
    assert "Trials             : 5" in result.stdout


@pytest.mark.parametrize("logged", [False, True])
def test_an_embedded_match_is_logged_only_when_asked(logged, tmp_path):
    result = run_cli_json("play", "hppo-empty-goal", "--episodes=3", *["--log-dir=a b"] * logged, cwd=tmp_path)
    games = [path.name.partition("-")[2] for path in tmp_path.rglob("*.rcg")]
    assert games == [f"base_left_{result['outcomes']['goal']}-vs-base_right_0.rcg"] * logged


@pytest.mark.skipif(not shutil.which("rcgverconv"), reason="needs librcsc's tools on PATH")
def test_librcsc_reads_a_game_log_and_writes_the_same_match(tmp_path):
    run_cli(*SCRIPTED, "--trials=4", "--log-dir", tmp_path)
    (game,) = tmp_path.glob("*.rcg")
    copy = tmp_path / "copy.rcg"
    read = subprocess.run(["rcgverconv", game, "-v", "4", "-o", copy], capture_output=True, text=True, check=True)
    assert not re.search("error|illegal|unknown", read.stderr, re.I)
    balls = re.findall(rf"\(show \d+ \(\(b\)((?:{NUMBER}){{4}})", copy.read_text())
    expected = [ball for _, ball, _ in parse_show_lines(game)]
    np.testing.assert_allclose([np.array(ball.split(), float) for ball in balls], expected, atol=1e-3)
