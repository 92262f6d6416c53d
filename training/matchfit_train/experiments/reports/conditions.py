"""The experimental conditions of a run: everything apart from its seed that can change its result."""

import hashlib
import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matchfit.policy import runs
from matchfit.policy.local import OnnxPolicy
from matchfit.tables import flatten_table

# Every other entry of run.json is a condition automatically, so that a new entry is never overlooked.
_SPECIAL_KEYS = ("format", "env", "algorithm", "preset", "seed", "settings", "env_settings", "budget", "origin")
_SHOWN_WHEN_ABSENT = ("origin", "servers", "encoder")


def get_conditions(directory: Path, record: dict[str, Any], rows: list[dict[str, float]]) -> dict[str, Any]:
    """Return the conditions by dotted key, as in `--set`. `record` is run.json, and `rows` are the metrics."""
    other_conditions = flatten_table({name: value for name, value in record.items() if name not in _SPECIAL_KEYS})
    other_conditions = {name: value for name, value in other_conditions.items() if value not in (None, [])}
    origin = record["origin"] if "origin" in record else _read_format_1_origin(directory)
    if origin:
        other_conditions["origin"] = _format_origin(origin)
    return (
        flatten_table(record["settings"])
        | flatten_table(record["env_settings"], "env.")
        | _get_duration_conditions(record, rows)
        | other_conditions
    )


def format_differences(tables: Sequence[dict[str, Any]]) -> list[list[str]]:
    """For each table of conditions, return `name=value` for the conditions that differ between the tables."""
    names = sorted({name for table in tables for name in table})
    differing = [name for name in names if any(table.get(name, ...) != tables[0].get(name, ...) for table in tables)]
    return [
        [f"{name}={table.get(name, 'none')}" for name in differing if name in table or name in _SHOWN_WHEN_ABSENT]
        for table in tables
    ]


def _get_duration_conditions(record: dict[str, Any], rows: list[dict[str, float]]) -> dict[str, Any]:
    """Return the run's limits, and its step count if it stopped early. Format 1 records no limits."""
    steps = round(max((row.get("step", 0) for row in rows), default=0))
    seconds = max((row.get("seconds", 0) for row in rows), default=0)
    if not record.get("budget"):
        return {"steps": steps}
    budget = {name: limit for name, limit in record["budget"].items() if limit is not None}
    if not budget:  # The run's length comes from its settings.
        return {"steps": steps}
    out_of_steps = steps >= budget.get("steps", math.inf)
    out_of_time = seconds >= 60 * budget.get("minutes", math.inf) - 0.01  # metrics.csv rounds to 0.01 s.
    if out_of_steps:
        return budget
    if out_of_time:
        return budget | ({"stopped_by": "minutes"} if "steps" in budget else {})
    return budget | {"stopped_at": steps}


def _read_format_1_origin(directory: Path) -> dict[str, Any] | None:
    """Read the initial agent's record, which format 1 stores only in checkpoints and the exported agent."""
    for checkpoint in ("last", "best"):
        if (path := runs.get_checkpoint_path(directory, checkpoint)).exists():
            return runs.read_checkpoint_header(path).get("origin")
    if (path := directory / runs.AGENT_FILENAME).exists():
        return OnnxPolicy.open(path, directory.name).metadata.get("origin")
    return None


def _format_origin(origin: Any) -> str:
    """Return a label such as `hppo-seed0-step15104-3fa2c1`, whose digest covers the agent's other conditions."""
    if not isinstance(origin, dict):
        return str(origin)
    digest = hashlib.sha256(json.dumps(origin, sort_keys=True).encode()).hexdigest()[:6]
    prefixes = {"algorithm": "", "seed": "seed", "steps": "step"}
    return "-".join([*(f"{prefix}{origin[key]}" for key, prefix in prefixes.items() if key in origin), digest])
