"""Training against policies, and the league, in which each side trains against snapshots of the other.

It follows Vinyals et al. (2019). In HFO, the other side is an ordinary run in a subdirectory of the first.
"""

import threading
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from matchfit.envs.adapters.base import EnvAdapter
from matchfit.envs.adapters.hfo import HFOAdapter
from matchfit.errors import MatchfitError
from matchfit.policy import runs
from matchfit.policy.base import Policy
from matchfit.policy.loader import load
from matchfit.system.files import write_atomically
from matchfit_train.run.stopping import StopCriteria
from matchfit_train.run.training_run import RowCallback, TrainingRun

LEAGUE = "league"
OPPONENT_DIRECTORY = "rival"
_MAX_SNAPSHOTS = 5


class Opponents:
    """The policies that a run plays against: those that the user named, followed by any snapshots of the other side."""

    def __init__(self, against: Sequence[str], directory: Path, stack: ExitStack) -> None:
        self.is_league = LEAGUE in against
        self.policies: list[Policy] = [stack.enter_context(load(source)) for source in against if source != LEAGUE]
        self.names = [f"{policy.name}@{policy.version}" for policy in self.policies] + [LEAGUE] * self.is_league
        self._fixed_count = len(self.policies)
        self._snapshot_paths = [
            directory / "pool" / f"{index}.onnx" for index in range(_MAX_SNAPSHOTS * self.is_league)
        ]
        self.policies += [load(path) for path in self._snapshot_paths if path.exists()]

    def attach_to(self, adapter: EnvAdapter, scripted_fraction: float) -> None:
        if self.is_league and adapter.domain != "turn_based":
            get_opponent_env_settings(adapter)
        if self.names:
            adapter.set_opponents(self.policies, self._fixed_count + len(self._snapshot_paths), scripted_fraction)

    def add_snapshot(self, model: bytes, run: TrainingRun) -> None:
        """Add an agent to the pool of `run`. In a full pool it replaces the snapshot with the lowest win rate."""
        index = len(self.policies) - self._fixed_count
        if index == len(self._snapshot_paths):
            assert run.trainer.vector_env
            win_rates = run.trainer.vector_env.get_win_rates()
            index = int(win_rates[self._fixed_count :].argmin())
        path = self._snapshot_paths[index]
        path.parent.mkdir(exist_ok=True)
        write_atomically(path, model)
        self.policies[self._fixed_count + index : self._fixed_count + index + 1] = [load(path)]
        if (
            best_path := run.directory / runs.AGENT_FILENAME
        ).exists():  # Its score was measured against the previous pool.
            run.selector.set_baseline(load(best_path))


def get_opponent_env_settings(adapter: EnvAdapter) -> dict[str, Any]:
    """Return the environment's settings for a run that trains the other side."""
    if not isinstance(adapter, HFOAdapter) or not adapter.task.has_opponents:
        raise MatchfitError(
            "a league needs a PettingZoo game, or an HFO line-up with agents on one side and NPCs on the other, "
            f"unlike {adapter.factory.name}; try matchfit/HFO-Keeper-v0"
        )
    return adapter.get_opponent_settings()


def train_self_play(
    run: TrainingRun,
    opponents: Opponents,
    stop_criteria: StopCriteria,
    stop_event: threading.Event,
    report_row: RowCallback,
) -> None:
    """Train against the run's own snapshots, which are taken at each evaluation. This suits a symmetric game."""
    while not run.train(stop_criteria, stop_event, report_row, stop_after_evaluation=True):
        opponents.add_snapshot(run.export_agent().model, run)


def train_alternating(
    sides: Sequence[tuple[TrainingRun, Opponents]],
    stop_criteria: StopCriteria,
    stop_event: threading.Event,
    report_row: RowCallback,
) -> None:
    """Train each side until its next evaluation and then add it to the other's pool. The first side decides the end."""
    (first, first_opponents), (second, second_opponents) = sides
    is_done = False
    while not is_done:
        if second.steps < first.steps:
            second_opponents.add_snapshot(first.export_agent().model, second)
            second.train(StopCriteria(steps=first.steps), stop_event, lambda *_: True)
            first_opponents.add_snapshot(second.export_agent().model, first)
        is_done = first.train(stop_criteria, stop_event, report_row, stop_after_evaluation=True)
