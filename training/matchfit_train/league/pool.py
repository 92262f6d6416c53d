"""A league's snapshots, and prioritized fictitious self-play among them (Vinyals et al., 2019)."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from matchfit.hfo.game.world import DEFENSE, OFFENSE
from matchfit.system.files import write_atomically
from matchfit_train.league.env import SCRIPTED, MixedLineUpEnv
from matchfit_train.league.line_ups import LEARNER
from matchfit_train.networks.base import Network
from matchfit_train.run.checkpoints import read_checkpoint, write_checkpoint

RESULTS_FILENAME = "league.jsonl"
SNAPSHOT_SIDES = (DEFENSE, OFFENSE) * 3  # The side that each slot for a snapshot plays.

_SNAPSHOT_COUNT = 64  # Over the schedule.
_SWAP_INTERVAL = 96  # In steps of one environment. The slots take turns to receive another snapshot.
_PRIORITY_EXPONENT = 2
_RESULT_DECAY = 0.5  # Old results lose this much weight at each snapshot, because the learner has changed.
_SIDE_NAMES = {OFFENSE: "offense", DEFENSE: "defense"}


@dataclass(frozen=True)
class PoolSettings:
    directory: Path
    seed: int
    schedule_steps: int
    scripted_name: str  # The `opponents` setting of the scripted matches.
    fixed_names: Sequence[str]  # Of the slots that follow those for snapshots.


class SnapshotPool:
    """Keeps every snapshot in the run directory, loads them into `networks` in turn, and records the results."""

    def __init__(self, env: MixedLineUpEnv, networks: Sequence[Network], settings: PoolSettings) -> None:
        self._env, self._networks, self._settings = env, networks, settings
        self._snapshot_steps: list[int] = []
        self._loaded = [0] * len(networks)  # Each slot's index into `_snapshot_steps`.
        self._scores = np.zeros((0, 2, 2))  # [snapshot, whether it attacks, (the learner's wins, trials)]
        self._swap_count = 0
        self._unwritten: defaultdict[str, list[int]] = defaultdict(lambda: [0, 0])  # Wins and trials, by JSON key.
        self._lines: list[str] = []

    def update_opponents(self, agent: Network, steps: int) -> None:
        """Call this before each rollout. It takes a snapshot of `agent` or changes a slot when either is due."""
        interval = max(1, self._settings.schedule_steps // _SNAPSHOT_COUNT)
        if not self._snapshot_steps or steps // interval > self._snapshot_steps[-1] // interval:
            self._collect_results()
            self._add_snapshot(agent, steps)
        if self._networks and steps // (_SWAP_INTERVAL * self._env.num_envs) > self._swap_count:
            self._collect_results()
            self._swap_count += 1
            slot = self._swap_count % len(self._networks)
            rng = np.random.default_rng([self._settings.seed, self._swap_count])
            wins, trials = self._scores[:, int(SNAPSHOT_SIDES[slot] == OFFENSE)].T
            self._load_snapshot(slot, int(rng.choice(len(wins), p=compute_priorities(wins, trials))))

    def state_dict(self) -> dict[str, Any]:
        return {
            "snapshot_steps": self._snapshot_steps,
            "loaded": self._loaded,
            "scores": self._scores,
            "swap_count": self._swap_count,
            "unwritten": dict(self._unwritten),
            "lines": np.frombuffer("".join(self._lines).encode(), np.uint8),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._snapshot_steps, self._swap_count = state["snapshot_steps"], state["swap_count"]
        self._scores = state["scores"].copy()
        self._unwritten.update(state["unwritten"])
        self._lines = state["lines"].tobytes().decode().splitlines(keepends=True)
        for slot, index in enumerate(state["loaded"] if self._snapshot_steps else ()):
            self._load_snapshot(slot, index)

    def _add_snapshot(self, agent: Network, steps: int) -> None:
        self._snapshot_steps.append(steps)
        self._scores = np.concatenate([_RESULT_DECAY * self._scores, np.zeros((1, 2, 2))])
        if self._networks:
            self._get_path(steps).parent.mkdir(exist_ok=True)
            write_checkpoint(self._get_path(steps), {"steps": steps}, agent.state_dict())
        if len(self._snapshot_steps) == 1:
            for slot in range(len(self._networks)):
                self._load_snapshot(slot, 0)
            return
        results = [
            json.loads(key) | {"wins": wins, "trials": trials} for key, (wins, trials) in self._unwritten.items()
        ]
        self._lines.append(json.dumps({"step": steps, "results": results}) + "\n")
        self._unwritten.clear()
        write_atomically(self._settings.directory / RESULTS_FILENAME, "".join(self._lines))

    def _load_snapshot(self, slot: int, index: int) -> None:
        self._loaded[slot] = index
        self._networks[slot].load_state_dict(read_checkpoint(self._get_path(self._snapshot_steps[index]))[1])

    def _collect_results(self) -> None:
        for (slot, side, line_up), (wins, trials) in self._env.pop_results().items():
            if slot == LEARNER or not trials:
                continue
            if slot == SCRIPTED:
                name = self._settings.scripted_name
            elif slot < len(self._networks):
                name = f"step-{self._snapshot_steps[self._loaded[slot]]}"
                self._scores[self._loaded[slot], int(side == DEFENSE)] += wins, trials
            else:
                name = self._settings.fixed_names[slot - len(self._networks)]
            totals = self._unwritten[json.dumps({"opponent": name, "side": _SIDE_NAMES[side], "line_up": line_up})]
            totals[:] = totals[0] + wins, totals[1] + trials

    def _get_path(self, steps: int) -> Path:
        return self._settings.directory / "pool" / f"step-{steps}.safetensors"


def compute_priorities(wins: np.ndarray, trials: np.ndarray) -> np.ndarray:
    """Return probabilities proportional to (1 − the learner's win rate)^p, the f_hard of Vinyals et al. (2019).

    The estimate adds one win and one loss, so a snapshot whose results have decayed is tried again.
    """
    priorities = (1 - (wins + 1) / (trials + 2)) ** _PRIORITY_EXPONENT
    return priorities / priorities.sum()
