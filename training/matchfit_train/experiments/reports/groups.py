"""Finds runs, and groups those that differ only in their seed."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import stdtrit

from matchfit.errors import MatchfitError
from matchfit.policy import runs
from matchfit_train.experiments.reports.conditions import format_differences, get_conditions
from matchfit_train.run.checkpoints import is_periodic_checkpoint
from matchfit_train.run.metrics import read_metrics

MIN_SEEDS_FOR_INTERVAL = 5  # A smaller group lists the value of each seed instead.

# Each report column is the last value of a metric.
COLUMN_METRICS = {
    "frames": "step",
    "seconds": "seconds",
    "frames_to_converge": "rollout/converged_at",
    "training_success": "rollout/success_rate",
    "greedy_success": "eval/success_rate",
    "last30_steps_mean": "rollout/last30_len_mean",
    "last30_steps_std": "rollout/last30_len_std",
    "training_return": "rollout/ep_rew_mean",
    "greedy_return": "eval/mean_reward",
}


@dataclass
class Run:
    name: str
    group_key: tuple[str, str, str]  # (environment, algorithm, preset)
    seed: int
    conditions: dict[str, Any]  # Everything else that can change the result.
    rows: list[dict[str, float]]
    directory: Path

    def get_last_value(self, metric: str) -> float | None:
        return next((row[metric] for row in reversed(self.rows) if metric in row), None)

    def get_series(self, x: str, y: str) -> np.ndarray:
        """Return the metrics `x` and `y` as an array [2, points]."""
        return np.array([(row[x], row[y]) for row in self.rows if x in row and y in row]).reshape(-1, 2).T


@dataclass
class Group:
    env: str
    label: str
    runs: list[Run]  # Sorted by seed.

    def get_values(self, column: str) -> list[float]:
        return [value for run in self.runs if (value := run.get_last_value(COLUMN_METRICS[column])) is not None]

    @property
    def has_success(self) -> bool:
        """Whether the task reports success."""
        return bool(self.get_values("training_success") or self.get_values("greedy_success"))


def compute_confidence_interval(samples: Any) -> tuple[Any, Any] | None:
    """Return the 95% Student's t interval of the mean over axis 0, or None for too few samples.

    The interval is clipped to the range of the samples, so it contains only valid values of any metric.
    """
    samples = np.asarray(samples)
    count = len(samples)
    if count < MIN_SEEDS_FOR_INTERVAL:
        return None
    mean = samples.mean(0)
    half_width = stdtrit(count - 1, 0.975) * samples.std(0, ddof=1) / math.sqrt(count)
    return np.maximum(mean - half_width, samples.min(0)), np.minimum(mean + half_width, samples.max(0))


def find_runs(directories: Iterable[Path]) -> tuple[list[Run], list[str]]:
    """Return the runs in or under `directories`, and an error message for each unreadable run."""
    names: dict[Path, str] = {}
    for directory in directories:
        records = sorted(
            path for path in directory.rglob(runs.RECORD_FILENAME) if not is_periodic_checkpoint(path.parent)
        )
        if not records:
            raise MatchfitError(f"there is no run in or under {directory}; give run directories or a sweep's directory")
        for record in records:
            names.setdefault(
                record.parent.resolve(), str(directory.resolve().name / record.parent.relative_to(directory))
            )
    name_counts = Counter(names.values())
    all_runs = []
    problems = []
    for path, name in names.items():
        try:
            all_runs.append(_read_run(path, name if name_counts[name] == 1 else str(path)))
        except MatchfitError as error:
            problems.append(str(error))
    return all_runs, problems


def _read_run(directory: Path, name: str) -> Run:
    record = runs.read_run(directory)
    rows = [{metric: value for metric, value in row.items() if math.isfinite(value)} for row in read_metrics(directory)]
    try:
        group_key = str(record["env"]), str(record["algorithm"]), str(record["preset"])
        return Run(name, group_key, int(record["seed"]), get_conditions(directory, record, rows), rows, directory)
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise MatchfitError(
            f"{directory / runs.RECORD_FILENAME} is damaged ({error!r}); restore it from a copy"
        ) from error


def group_runs(all_runs: Sequence[Run]) -> list[Group]:
    """Group the runs. A label has the algorithm, and the conditions that distinguish its groups on that task."""
    runs_by_key: dict[tuple[str, str, str], dict[str, list[Run]]] = defaultdict(lambda: defaultdict(list))
    identity_counts: Counter[tuple] = Counter()
    for run in all_runs:
        identity = run.group_key, run.seed, json.dumps(run.conditions, sort_keys=True)
        identity_counts[identity] += 1  # A repeated seed is not an independent sample.
        repeat = {"repeat": identity_counts[identity]} if identity_counts[identity] > 1 else {}
        runs_by_key[run.group_key][json.dumps(run.conditions | repeat, sort_keys=True)].append(run)
    groups = []
    for (env, algorithm, preset), variants in sorted(runs_by_key.items()):
        title = algorithm if preset == "default" else f"{algorithm} ({preset})"
        differences = format_differences([json.loads(text) for text in variants])
        for differing_conditions, members in zip(differences, variants.values(), strict=True):
            groups.append(
                Group(env, " ".join([title, *differing_conditions]), sorted(members, key=lambda run: run.seed))
            )
    return groups
