"""Compatibility of `hfo-server` with existing agents and launch scripts, and the reachability of started servers."""

import os
import re
import shutil
import socket
import subprocess
import sys

import psutil
import pytest

from helpers import get_cli_error, run_cli, start_hfo_server, wait_until
from matchfit.envs.kernels.compilation import COMPILING_MESSAGE
from matchfit.hfo.game.task import Task
from matchfit.hfo.server.launcher import Server

# Like upstream's launcher: it listens on every interface, and answers a newcomer from another port.
FAKE_UPSTREAM = """
import socket, sys
port = int(sys.argv[1].partition("=")[2])
first, second = socket.socket(type=socket.SOCK_DGRAM), socket.socket(type=socket.SOCK_DGRAM)
first.bind(("0.0.0.0", port))
print(f"Waiting for player-controlled agent: server_port={port}, server_addr=x, team_name=t, play_goalie=False")
message, client = first.recvfrom(99)
second.sendto(b"first " + message, client)
second.sendto(b"second " + second.recv(99), client)
"""
PROBE = """
import socket, sys
from pathlib import Path
from matchfit import MatchfitError
from matchfit.hfo.game.task import Task
from matchfit.hfo.server.launcher import Server

try:
    server = Server(Task(), [], Path(sys.argv[1]))
except MatchfitError as error:
    print(error)
    sys.exit()
with server, socket.socket(type=socket.SOCK_DGRAM) as player:
    port = next(server.iterate_targets()).port
    player.settimeout(1)
    try:
        player.sendto(b"remote", ("10.9.8.7", port))
        print(player.recv(99).decode())
    except TimeoutError:
        player.settimeout(30)
        for message in (b"near", b"again"):
            player.sendto(message, ("127.0.0.1", port))
            print(player.recv(99).decode())
"""


@pytest.fixture
def probe(tmp_path):
    """Start the fake server in a private network namespace with a second interface, and return its replies."""
    network = ["unshare", "--net", "--map-root-user", "sh", "-ec"]
    set_up = "ip link set lo up; ip link add v0 type veth; ip addr add 10.9.8.7/24 dev v0; ip link set v0 up"
    if not (shutil.which("unshare") and shutil.which("ip")) or subprocess.run([*network, set_up]).returncode:
        pytest.skip("needs unshare, ip and the right to make a network namespace")
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/rcssserver").touch()
    (tmp_path / "bin/HFO").write_text(FAKE_UPSTREAM)

    def run_probe(settings="", before=":"):
        script = f'{set_up}; {before}; unset MATCHFIT_TRUSTED_NETWORK; {settings} "$@"'
        command = [*network, script, "sh", sys.executable, "-c", PROBE, tmp_path]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()

    return run_probe


@pytest.mark.parametrize("settings", ["", "MATCHFIT_TRUSTED_NETWORK=1"])
def test_upstreams_server_is_reached_from_loopback_alone(probe, settings):
    assert probe(settings) == ["first near", "second again"]


def test_without_a_namespace_upstream_starts_only_on_a_trusted_or_closed_network(probe):
    without_unshare = "PATH=/nowhere"
    (refusal,) = probe(without_unshare)
    assert "--trusted-network" in refusal
    assert probe(f"{without_unshare} MATCHFIT_TRUSTED_NETWORK=1") == ["first remote"]
    assert probe(without_unshare, before="ip link set v0 down") == ["first remote"]  # which is now this machine


def test_our_own_embedded_server_ignores_the_address_that_the_images_set(monkeypatch):
    monkeypatch.setenv("MATCHFIT_LISTEN", "127.0.0.2")
    with Server(Task()) as server:
        port = next(server.iterate_targets()).port
        sockets = [connection for child in psutil.Process().children(True) for connection in child.net_connections()]
    assert [connection.laddr.ip for connection in sockets if connection.laddr.port == port] == ["127.0.0.1"]


@pytest.mark.parametrize("limit", ["--trials 2", "--frames 7"])
def test_the_end_of_the_match_is_announced_in_a_separate_cycle(limit):
    """Upstream's binding reads one status per cycle, and would otherwise wait for five seconds."""
    status_times = []
    with (
        start_hfo_server(f"--offense-agents 1 --frames-per-trial 4 {limit}") as server,
        socket.socket(type=socket.SOCK_DGRAM) as player,
    ):
        player.settimeout(30)
        player.sendto(b"(init base_left (version 14))\0", address := ("127.0.0.1", server.port))
        while b"HFO_FINISHED" not in (message := player.recv(8192)):
            status_times += re.findall(rb"\(hear (\d+) referee", message)
            if message.startswith(b"(think)"):
                player.sendto(b"(done)\0", address)
    assert int(message.split()[1]) == int(status_times[-1]) + 1


def test_the_server_accepts_the_flags_of_existing_launch_scripts(tmp_path):
    flags = (
        "--headless --frames-per-trial 50 --untouched-time -1 --offense-agents 0 --defense-agent=0 --offense-npc 2 "
        "--defense-npcs=1 --port 0 --offense-on-ball 12 --seed 4000000000 --ball-x-min 0.000000 --ball-x-max 0.200000 "
        "--log-dir logs --full --verbose --no-log --trials 3 --defense-team=base --message-size 10"
    )
    result = run_cli("hfo-server", *flags.split(), cwd=tmp_path)
    assert (
        len(re.findall(r"^EndOfTrial: \d / \d \d+ (GOAL-\d+|CAPTURED_BY_DEFENSE-\d|OUT_OF_\w+)$", result.stdout, re.M))
        == 3
    )
    assert result.stderr.strip() in ("", COMPILING_MESSAGE) and not list(tmp_path.iterdir())
    assert "--offense" in get_cli_error("hfo-server", "--offense", 1)


def test_an_init_sent_before_the_server_is_ready_gets_a_reply():
    with socket.socket(type=socket.SOCK_DGRAM) as player, Server(Task()) as server:
        children = psutil.Process().children
        (bound, *_) = wait_until(
            lambda: [connection for child in children(True) for connection in child.net_connections("udp")]
        )
        assert not server.output
        player.settimeout(120)
        player.sendto(b"(init base_left (version 14))\0", tuple(bound.laddr))
        assert player.recv(8192).startswith(b"(init l 11")


LAST_STEP = """
import sys, time, hfo
env = hfo.HFOEnvironment()
env.connectToServer(hfo.LOW_LEVEL_FEATURE_SET, "bin/teams/base/config/formations-dt", int(sys.argv[1]))
status, longest = hfo.IN_GAME, 0
while status != hfo.SERVER_DOWN:
    began = time.monotonic()
    env.act(hfo.NOOP)
    status = env.step()
    longest = max(longest, time.monotonic() - began)
print("longest", longest)
"""


@pytest.mark.upstream
@pytest.mark.skipif("HFO_ROOT" not in os.environ, reason="needs HFO_ROOT")
def test_the_bindings_step_after_the_last_trial_ends_at_once():
    with start_hfo_server("--offense-agents 1 --trials 2 --fullstate") as server:
        command = [sys.executable, "-c", LAST_STEP, str(server.port)]
        output = subprocess.check_output(command, cwd=os.environ["HFO_ROOT"], text=True, timeout=60)
    assert float(re.search(r"longest (\S+)", output)[1]) < 2
