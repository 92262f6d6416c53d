"""One player through upstream's Python binding, with the interface of `Team`."""

import importlib
import importlib.util
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from matchfit.errors import MatchfitError
from matchfit.hfo.client.connection import JoinTarget
from matchfit.hfo.game import world as w
from matchfit.hfo.player.action_dispatch import MARK_PLAYER, NAMES, PARAMETERS, PASS
from matchfit.policy.base import Closeable

_FORMATIONS = "bin/teams/base/config/formations-dt"


def find_binding() -> str | None:
    return next((name for name in ("hfo", "hfo_py") if importlib.util.find_spec(name)), None)


class BindingPlayer(Closeable):
    """The binding idles for three cycles after each trial, so it counts three steps fewer than `Player` does."""

    def __init__(self, target: JoinTarget, hfo_root: Path | None, high_level: bool = False) -> None:
        if not (name := find_binding()):
            raise MatchfitError("upstream's binding (hfo or hfo_py) is not installed; leave out --client hfo-py")
        self.hfo: Any = importlib.import_module(name)
        package = Path(str(self.hfo.__file__)).parent
        roots = [Path(root) for root in (hfo_root, os.environ.get("HFO_ROOT"), package, package.parent) if root]
        if not (formations := [root / _FORMATIONS for root in roots if (root / _FORMATIONS).is_dir()]):
            raise MatchfitError(f"the binding needs upstream's {_FORMATIONS}; set HFO_ROOT to its installation")
        self.target, self.env = target, self.hfo.HFOEnvironment()
        with _redirect_stdout():
            features = self.hfo.HIGH_LEVEL_FEATURE_SET if high_level else self.hfo.LOW_LEVEL_FEATURE_SET
            self.env.connectToServer(
                features, str(formations[0]), target.port, target.host, target.team, target.is_goalie
            )
            self.env.act(self.hfo.NOOP)  # its first observation is stale
            self._is_finished = self.env.step() == self.hfo.SERVER_DOWN
        self.sides = [target.side]
        team_size, opponent_count = 1 + self.env.getNumTeammates(), self.env.getNumOpponents()
        self.attackers, self.defenders = (
            (team_size, opponent_count) if target.side == w.OFFENSE else (opponent_count, team_size)
        )

    def start_trial(self) -> bool:
        return not self._is_finished

    def observe(self, out: np.ndarray, feature_set: int = 0, first_player: int = 0) -> None:
        self.env.getState(out[0])

    def act(
        self, action_indices: np.ndarray, params: np.ndarray, action_table: np.ndarray | None, first_player: int = 0
    ) -> None:
        if action_table is None:
            self.env.act(int(action_indices[0]), *params[0][np.equal(w.PARAM_ACTIONS, action_indices[0])])
            return
        action, column, _ = action_table[action_indices[0]].tolist()
        if action in (PASS, MARK_PLAYER):
            raise MatchfitError("pass and mark_player need positions that the binding lacks; leave out --client hfo-py")
        self.env.act(action, *params[0, column : column + len(PARAMETERS[NAMES[action]])])

    def wait(self, rewards: np.ndarray) -> int | None:
        rewards[:] = np.nan  # The reward needs positions, which the binding does not provide.
        with _redirect_stdout():
            status = self.env.step()
        self._is_finished = status == self.hfo.SERVER_DOWN
        return None if self._is_finished else status

    def get_scene(self) -> tuple[np.ndarray, list[int]]:
        raise MatchfitError("the binding provides no player positions; leave out --replay or --client hfo-py")

    def close(self) -> None:
        with _redirect_stdout():
            if not self._is_finished:
                self.env.act(self.hfo.QUIT)
                self.env.step()
            self._is_finished, self.env = True, None


@contextmanager
def _redirect_stdout() -> Iterator[None]:
    """Redirect the binding's output to standard error, because standard output carries the results."""
    sys.stdout.flush()
    saved_stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        os.dup2(saved_stdout, 1)
        os.close(saved_stdout)
