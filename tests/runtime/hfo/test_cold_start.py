"""A server that has to compile its kernels."""

import os
import socket
import subprocess

import numpy as np
import pytest

from helpers import COMMAND, find_free_port
from matchfit.envs.kernels.compilation import COMPILING_MESSAGE
from matchfit.envs.kernels.rng import make_rng_states
from matchfit.hfo import simulator
from matchfit.hfo.client.connection import JoinTarget
from matchfit.hfo.client.player import Player, compile_kernels
from matchfit.hfo.game import world as w
from matchfit.hfo.game.task import Task
from matchfit.hfo.server import scripted_players


@pytest.mark.slow
@pytest.mark.long
def test_an_agent_joins_a_server_that_is_still_compiling(tmp_path):
    compile_kernels(fullstate=True)
    port = find_free_port(socket.SOCK_DGRAM)
    command = [*COMMAND, "hfo-server", f"--port={port}", "--offense-agents=1", "--fullstate"]
    env = os.environ | {"MATCHFIT_CACHE": str(tmp_path / "cache")}
    with subprocess.Popen(command, cwd=tmp_path, env=env, stderr=subprocess.PIPE, text=True) as server:
        try:
            assert server.stderr.readline().strip() == COMPILING_MESSAGE
            player = Player(JoinTarget("127.0.0.1", port, "base_left"), timeout=5)
            assert not list(tmp_path.rglob("vision.write_see*.nbc"))
            assert player.start_trial()
            player.close()
            assert server.wait(60) == 0
        finally:
            server.kill()
    assert not list(tmp_path.rglob("scripted_players.*.nbc"))  # The line-up has no scripted player.


@pytest.mark.parametrize(("attackers", "defenders"), [(1, 0), (3, 3)])
def test_a_servers_scripted_players_act_as_the_simulators(attackers, defenders):
    task = Task(0, attackers, 0, defenders)
    objects, *state = task.make_objects(), np.zeros(1, w.TRIAL), task.make_rules(), make_rng_states([3])
    for _ in range(20):
        simulator.start_trial(objects, *state)
        outcome = w.IN_GAME
        while outcome == w.IN_GAME:
            actual = objects.copy()
            for plan in scripted_players.select_kernels(actual):
                plan(actual)
            outcome = simulator.play_cycle(objects, *state, np.zeros(0, int), np.zeros((0, 3)))
            fields = ["planned_type", "planned_power", "planned_degrees", "dash_count"]
            assert actual[fields].tolist() == objects[fields].tolist()
