"""A report's tables: a row for each run and for each group, as CSV and as HTML."""

import csv
import io
import re
from collections.abc import Sequence
from html import escape
from statistics import fmean
from typing import Any

from matchfit_train.experiments.reports.groups import COLUMN_METRICS, Group, compute_confidence_interval

Row = dict[str, Any]

# The prefixes that identify the CSV files of a previous report.
RUNS_HEADER = b"run,env,group,seed,frames,seconds,frames_to_converge,"
SUMMARY_HEADER = b"env,group,runs,converged,frames,"
_MISSING = "–"


def make_run_rows(groups: Sequence[Group]) -> list[Row]:
    return [
        {"run": run.name, "env": group.env, "group": group.label, "seed": run.seed}
        | {column: run.get_last_value(metric) for column, metric in COLUMN_METRICS.items()}
        for group in groups
        for run in group.runs
    ]


def make_summary_row(group: Group) -> Row:
    row: Row = {"env": group.env, "group": group.label, "runs": len(group.runs)}
    row["converged"] = len(group.get_values("frames_to_converge")) if group.has_success else None
    for column in COLUMN_METRICS:
        values = group.get_values(column)
        row[column] = fmean(values) if values else None
        row[f"{column}_low"], row[f"{column}_high"] = compute_confidence_interval(values) or (None, None)
    return row


def format_csv(rows: Sequence[Row]) -> bytes:
    """Format `rows` as CSV. Text that a spreadsheet would evaluate as a formula is prefixed with an apostrophe."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(rows[0])
    for row in rows:
        writer.writerow("'" + cell if _is_formula(cell) else cell for cell in row.values())
    return text.getvalue().encode()


def _is_formula(cell: Any) -> bool:
    return isinstance(cell, str) and bool(re.match(r"\s*[-=+@]|[\t\r]", cell))


def format_runs_html(groups: Sequence[Group]) -> str:
    rows = make_run_rows(groups)
    return format_table(
        [
            {key: _format_number(key, cell) if key in COLUMN_METRICS else cell for key, cell in row.items()}
            for row in rows
        ]
    )


def format_summary_html(groups: Sequence[Group]) -> str:
    rows = []
    for group in groups:
        converged = f"{len(group.get_values('frames_to_converge'))} of {len(group.runs)}"
        row = {"group": group.label, "runs": len(group.runs), "converged": converged if group.has_success else _MISSING}
        rows.append(row | {column: _format_mean_and_spread(group, column) for column in COLUMN_METRICS})
    return format_table(rows)


def _format_mean_and_spread(group: Group, column: str) -> str:
    """Return the mean, and on a second line its confidence interval or each seed's value."""
    values = group.get_values(column)
    if not values:
        return _MISSING
    mean = _format_number(column, fmean(values))
    if len(values) == len(group.runs) and min(values) == max(values):
        return mean
    if bounds := compute_confidence_interval(values):
        return f"{mean}\n{_format_number(column, bounds[0])} to {_format_number(column, bounds[1])}"
    return f"{mean}\n" + "; ".join(
        _format_number(column, run.get_last_value(COLUMN_METRICS[column])) for run in group.runs
    )


def _format_number(column: str, value: float | None) -> str:
    if value is None:
        return _MISSING
    if "success" in column:
        return f"{value:.1%}"
    if "return" in column:  # Returns can have any magnitude.
        return f"{value:.4g}" if abs(value) < 1000 else f"{value:,.0f}"
    return f"{value:,.1f}" if "steps" in column else f"{value:,.0f}"


def format_table(rows: Sequence[Row]) -> str:
    """Format `rows` as an HTML table, omitting empty columns."""
    columns = [name for name in rows[0] if any(row[name] != _MISSING for row in rows)]
    head = "".join(f"<th>{name.replace('_', ' ')}</th>" for name in columns)
    lines = ["".join(_format_cell(str(row[name])) for name in columns) for row in rows]
    return f"<table>{''.join(f'<tr>{line}</tr>' for line in [head, *lines])}</table>"


def _format_cell(text: str) -> str:
    first, _, rest = escape(text).partition("\n")
    return f"<td>{first}<br><small>{rest}</small></td>" if rest else f"<td>{first}</td>"
