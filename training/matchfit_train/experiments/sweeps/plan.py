"""Parses a sweep file into jobs. docs/experiments.md describes the format."""

import math
import re
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

from matchfit.envs.adapters import make_adapter
from matchfit.envs.adapters.base import EnvAdapter
from matchfit.errors import MatchfitError, suggest_name
from matchfit.policy import runs
from matchfit.tables import flatten_table
from matchfit_train.config.run_config import RunConfig, UnusedSettingError, read_toml, split_settings
from matchfit_train.run.migration import read_config
from matchfit_train.run.stopping import StopCriteria

MAX_RUNS = 10_000
_KEYS = ("algorithms", "envs", "seeds", "preset", "steps", "minutes", "set", "vary")


@dataclass(frozen=True)
class Job:
    name: str  # The name of the run directory.
    config: RunConfig
    stop_criteria: StopCriteria
    settings: dict[str, Any]  # The settings that the sweep file specifies.

    @property
    def thread_count(self) -> int:
        """A sweep uses the cores by running jobs in parallel, so a job's automatic thread count is 1."""
        return self.config.settings["threads"] or 1

    def get_config(self, directory: Path) -> RunConfig:
        """Return the job's configuration. An existing run in `directory` keeps the defaults that it started with."""
        if not (directory / runs.RECORD_FILENAME).exists():
            return self.config
        overrides = {name: value for name, value in self.config.settings.items() if name in self.settings}
        return replace(self.config, settings=read_config(directory).settings | overrides)


def read_plan(path: Path) -> list[Job]:
    """Return the validated jobs, ordered by seed so that an interrupted sweep covers its conditions evenly."""
    plan = read_toml(path)
    try:
        return _make_jobs(plan)
    except MatchfitError as error:
        raise MatchfitError(f"{path}: {error}") from error


def _make_jobs(plan: dict[str, Any]) -> list[Job]:
    for key in plan:
        if key not in _KEYS:
            raise MatchfitError(f"there is no key {key!r}; {suggest_name(key, _KEYS)}")
    fixed, varied = _get_table(plan, "set"), flatten_table(_get_table(plan, "vary"))
    seeds = _validate_list("seeds", plan.get("seeds", [0]), int)
    if not all(0 <= seed < 1 << 60 for seed in seeds):
        raise MatchfitError(f"seeds must be integers in [0, 2^60), got {seeds}")
    axes = [
        seeds,
        _validate_list("envs", plan.get("envs"), str),
        _validate_list("algorithms", plan.get("algorithms"), str),
    ]
    axes += [_validate_list(f"vary.{key}", values, None) for key, values in varied.items()]
    if (count := math.prod(map(len, axes))) > MAX_RUNS:
        raise MatchfitError(f"it describes {count} runs, and a sweep holds at most {MAX_RUNS}; split it")
    stop_criteria = StopCriteria.from_arguments(plan.get("steps"), plan.get("minutes"))
    jobs: dict[str, Job] = {}
    adapters: dict[str, EnvAdapter] = {}
    unused_errors: dict[str, UnusedSettingError] = {}
    for seed, env, algorithm, *values in product(*axes):
        varied_values = dict(zip(varied, values, strict=True))
        run_settings, env_settings = split_settings(fixed | varied_values)
        if (task_key := repr((env, env_settings))) not in adapters:
            adapters[task_key] = make_adapter(env, env_settings)
        while True:  # A setting in [set] applies only to the runs that support it.
            try:
                config = RunConfig.resolve(
                    algorithm, adapters[task_key], plan.get("preset", "default"), seed, run_settings
                )
                break
            except UnusedSettingError as error:
                if error.name in varied_values:
                    raise
                unused_errors[error.name] = error
                del run_settings[error.name]
        parts = [
            algorithm,
            env.removeprefix("matchfit/"),
            *(f"{key}={value}" for key, value in varied_values.items()),
            f"seed={seed}",
        ]
        name = re.sub(r"[^\w=.+-]+", "-", "_".join(parts))
        if name.lower() in jobs:
            raise MatchfitError(f"two runs would share the directory {name}; list each value once")
        jobs[name.lower()] = Job(name, config, stop_criteria, run_settings | {"env": env_settings})
    for name, unused_error in unused_errors.items():
        if not any(name in job.settings for job in jobs.values()):
            raise unused_error
    return list(jobs.values())


def _get_table(plan: dict[str, Any], key: str) -> dict[str, Any]:
    if not isinstance(table := plan.get(key, {}), dict):
        raise MatchfitError(f"{key} must be a table; write [{key}] above its settings")
    return table


def _validate_list(key: str, values: Any, item_type: type | None) -> list[Any]:
    values = values if isinstance(values, list) else [] if values is None else [values]
    if not values or (item_type and any(type(value) is not item_type for value in values)):
        item_name = "integers" if item_type is int else "strings" if item_type else "values"
        raise MatchfitError(f"{key} must be a non-empty list of {item_name}, got {values}")
    return values
