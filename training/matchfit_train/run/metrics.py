"""A run's metrics, as metrics.csv and as TensorBoard events."""

import csv
import io
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from matchfit.errors import MatchfitError
from matchfit.policy import runs
from matchfit.system.files import write_atomically

MetricsRow = dict[str, Any]

# Every metrics.csv starts with these columns. Any other metric adds a column when it first appears.
_FIXED_COLUMNS = (
    "step", "seconds", "time/fps",
    "rollout/success_rate", "rollout/ep_len_mean", "rollout/ep_rew_mean", "rollout/last30_len_mean",
    "rollout/last30_len_std", "rollout/converged_at", "rollout/exploration_rate",
    "eval/episodes", "eval/success_rate", "eval/mean_steps_to_success", "eval/mean_reward",
    "train/policy_gradient_loss", "train/value_loss", "train/entropy_loss", "train/approx_kl",
    "train/critic_loss", "train/actor_loss",
)  # fmt: skip
_INFO_KEY = re.compile(r"[^\x00-\x1f]{1,100}")
_MAX_INFO_KEYS = 32


def average_infos(infos: list[dict[str, float]]) -> MetricsRow:
    """Return the mean of each key of the episodes' last `info`, as `info/KEY`."""
    keys = [key for key in dict.fromkeys(key for info in infos for key in info) if _INFO_KEY.fullmatch(key)]
    return {f"info/{key}": np.mean([info[key] for info in infos if key in info]) for key in keys[:_MAX_INFO_KEYS]}


def read_metrics(directory: Path) -> list[dict[str, float]]:
    """Return the rows of metrics.csv without their empty cells. A last line that a crash truncated is skipped."""
    path = directory / runs.METRICS_FILENAME
    text = path.read_text(encoding="utf-8-sig") if path.exists() else ""
    try:
        rows = csv.DictReader(io.StringIO(text[: text.rfind("\n") + 1]))
        return [{name: float(cell) for name, cell in (row | {"step": row["step"]}).items() if cell} for row in rows]
    except (ValueError, TypeError, KeyError) as error:
        raise MatchfitError(f"{path} is damaged ({error}); restore it from a copy") from error


class MetricsWriter:
    """Appends rows to both files. Existing rows after `step` describe training that a crash lost, and are removed."""

    def __init__(self, directory: Path, step: int) -> None:
        self._table_path = directory / runs.METRICS_FILENAME
        self._events_path = directory / "events.out.tfevents.0.matchfit"
        rows = [row for row in read_metrics(directory) if row["step"] <= step]
        if step and not self._table_path.exists() and self._events_path.exists():  # The events are the only copy.
            self._events_path.rename(self._events_path.with_name(f"events.out.tfevents.0.before-{step}"))
        self._rewrite_table(rows)
        write_atomically(self._events_path, b"".join(map(_encode_event, rows)))

    def write_row(self, row: MetricsRow) -> None:
        if row.keys() <= set(self._columns):
            with self._table_path.open("a", encoding="utf-8") as table:
                table.write(_format_csv([self._format_cells(row)]))
        else:
            self._rewrite_table([*read_metrics(self._table_path.parent), row])
        with self._events_path.open("ab") as events:
            events.write(_encode_event(row))

    def _rewrite_table(self, rows: list[MetricsRow]) -> None:
        self._columns = list(dict.fromkeys([*_FIXED_COLUMNS, *(name for row in rows for name in row)]))
        write_atomically(self._table_path, _format_csv([self._columns, *map(self._format_cells, rows)]))

    def _format_cells(self, row: MetricsRow) -> list[str]:
        return ["" if row.get(name) is None else f"{row[name]:.12g}" for name in self._columns]


def _format_csv(lines: Iterable[list[str]]) -> str:
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(lines)
    return text.getvalue()


def _encode_event(row: MetricsRow) -> bytes:
    scalars = {name: value for name, value in row.items() if name not in ("step", "seconds") and value is not None}
    summary = Summary(value=[Summary.Value(tag=name, simple_value=value) for name, value in scalars.items()])
    event = Event(wall_time=row["seconds"], step=int(row["step"]), summary=summary)
    RecordWriter(record := io.BytesIO()).write(event.SerializeToString())
    return record.getvalue()
