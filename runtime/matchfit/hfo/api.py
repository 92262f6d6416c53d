"""Upstream HFO's Python interface, under upstream's names. docs/hfo-agents.md lists the differences.

`matchfit hfo-agent` provides this module to a script as `hfo` and `hfo_py`.
"""

import atexit
import os
import shutil
import sys
import tempfile
from functools import cache
from pathlib import Path

import numpy as np

from matchfit.hfo import upstream_scripts
from matchfit.hfo.client.environment import ACTION_STRINGS, STATUS_STRINGS, HFOEnvironment, Player

NUM_FEATURE_SETS = 2
LOW_LEVEL_FEATURE_SET, HIGH_LEVEL_FEATURE_SET = range(NUM_FEATURE_SETS)

NUM_HFO_ACTIONS = len(ACTION_STRINGS)
(
    DASH, TURN, TACKLE, KICK, KICK_TO, MOVE_TO, DRIBBLE_TO, INTERCEPT, MOVE, SHOOT, PASS, DRIBBLE, CATCH, NOOP, QUIT,
    REDUCE_ANGLE_TO_GOAL, MARK_PLAYER, DEFEND_GOAL, GO_TO_BALL, REORIENT,
) = range(NUM_HFO_ACTIONS)  # fmt: skip

NUM_GAME_STATUS_STATES = len(STATUS_STRINGS)
IN_GAME, GOAL, CAPTURED_BY_DEFENSE, OUT_OF_BOUNDS, OUT_OF_TIME, SERVER_DOWN = range(NUM_GAME_STATUS_STATES)

RIGHT, NEUTRAL, LEFT = -1, 0, 1

hfo = sys.modules[__name__]

# Upstream's `from hfo import *` also imports `hfo`, `np` and `os`, and scripts depend on that.
__all__ = ["HFOEnvironment", "Player", "get_config_path", "get_hfo_path", "get_viewer_path", "hfo", "np", "os"]
__all__ += [name for name in dir() if name.isupper()]


def get_hfo_path() -> str:
    """Return the path of a program that starts matchfit's server and accepts the flags of upstream's `bin/HFO`."""
    if upstream_scripts.INTERPRETER_VARIABLE in os.environ:  # Under `hfo-agent` the path may outlive this process.
        return str(upstream_scripts.BIN_DIRECTORY / "HFO")
    return _write_program("HFO", upstream_scripts.make_launcher_script())


def get_viewer_path() -> str:
    """Return the path of a program that prints how to watch a match."""
    return _write_program(
        "soccerwindow2", "#!/bin/sh\necho 'matchfit has no soccerwindow2; start the server with --watch' >&2\n"
    )


def get_config_path() -> str:
    """Return a directory to pass as `config_dir`. Nothing is read from it."""
    return str(Path(__file__).parent)


@cache
def _write_program(name: str, script: str) -> str:
    directory = tempfile.mkdtemp(prefix="matchfit-")
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    path = Path(directory, name)
    path.write_text(script)
    path.chmod(0o700)
    return str(path)
