"""Learning curves, and the ratings of a league's snapshots."""

import io
import math
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, PercentFormatter

from matchfit_train.experiments.reports.groups import Group, compute_confidence_interval
from matchfit_train.experiments.reports.ratings import DEFENSE, OFFENSE, Rating
from matchfit_train.experiments.reports.tables import Row

SOFTWARE = "matchfit report"  # Stored in each PNG's metadata.
_AXES = {"step": "frames", "seconds": "seconds"}
_SUCCESS = {"eval/success_rate": "greedy success", "rollout/success_rate": "training success, last 100 episodes"}
_RETURN = {"eval/mean_reward": "greedy return", "rollout/ep_rew_mean": "training return, last 100 episodes"}
_LENGTH = {"rollout/ep_len_mean": "episode length"}
_MAX_LEGEND_ENTRIES = 40  # The number of distinct line styles.
_SIDE_COLORS = {OFFENSE: "tab:red", DEFENSE: "tab:blue"}
_LEAGUE_COLUMNS = 4


def plot_learning_curves(groups: Sequence[Group]) -> bytes:
    """Plot success, or the return if the task has none, in evaluation and in training, and the episode length."""
    scores = [_SUCCESS if group.has_success else _RETURN for group in groups]
    metrics = {metric: name for table in (*scores, _LENGTH) for metric, name in table.items()}
    figure = Figure(figsize=(11, 3 * len(metrics)), dpi=90)
    figure.subplots_adjust(left=0.08, right=0.98, bottom=0.08, top=0.93, wspace=0.06, hspace=0.08)
    figure.suptitle(groups[0].env, parse_math=False)
    axes_grid = figure.subplots(len(metrics), len(_AXES), sharex="col", sharey="row")
    for row, (y, y_name) in zip(axes_grid, metrics.items(), strict=True):
        row[0].set_ylabel(y_name)
        if y in _SUCCESS:
            row[0].set_ylim(-0.02, 1.02)
            row[0].yaxis.set_major_formatter(PercentFormatter(1))
        for axes, x in zip(row, _AXES, strict=True):
            axes.grid(alpha=0.25)
            for index, group in enumerate(groups):
                _plot_group(axes, [run.get_series(x, y) for run in group.runs], _get_line_style(index))
    for axes, x_name in zip(axes_grid[-1], _AXES.values(), strict=True):
        axes.set_xlabel(x_name)
    axes_grid[-1, 0].xaxis.set_major_formatter(EngFormatter(sep=""))
    _add_legend(figure, groups[:_MAX_LEGEND_ENTRIES])
    return _encode_png(figure)


def plot_league_ratings(rows: Sequence[Row]) -> bytes:
    """Plot one run's rows from `rate_snapshots`, with a panel for each line-up."""
    line_ups = list(dict.fromkeys(row["line_up"] for row in rows))
    column_count = min(len(line_ups), _LEAGUE_COLUMNS)
    row_count = math.ceil(len(line_ups) / column_count)
    figure = Figure(figsize=(12, 0.6 + 2.7 * row_count), dpi=90, layout="constrained")
    figure.supxlabel("frames", fontsize="medium")
    figure.supylabel("Elo rating", fontsize="medium")
    for index, line_up in enumerate(line_ups, 1):
        axes = figure.add_subplot(row_count, column_count, index)
        axes.set_title(line_up, parse_math=False)
        axes.grid(alpha=0.25)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        for side, color in _SIDE_COLORS.items():
            _plot_ratings(axes, [row for row in rows if (row["line_up"], row["side"]) == (line_up, side)], color)
    lines = [Line2D([], [], color=color) for color in _SIDE_COLORS.values()]
    figure.legend(lines, list(_SIDE_COLORS), loc="outside upper right", ncols=2, frameon=False)
    return _encode_png(figure)


def _plot_ratings(axes: Axes, rows: Sequence[Row], color: str) -> None:
    """Plot the snapshots as a curve with a band, and each fixed opponent as a labeled horizontal line."""
    points = [[row[key] for key in ("step", *Rating._fields)] for row in rows if row["step"] is not None]
    steps, ratings, lows, highs = np.array(points, float).reshape(-1, 4).T
    axes.plot(steps, ratings, color=color, marker=".", markersize=3)
    axes.fill_between(steps, lows, highs, color=color, alpha=0.15, linewidth=0)
    for row in rows:
        if row["step"] is None:
            axes.axhline(row["rating"], color=color, linestyle="--", linewidth=0.8)
            style: dict[str, Any] = {"color": color, "fontsize": "x-small", "ha": "right", "va": "bottom"}
            axes.text(0.99, row["rating"], row["team"], transform=axes.get_yaxis_transform(), parse_math=False, **style)


def _encode_png(figure: Figure) -> bytes:
    png = io.BytesIO()
    figure.savefig(png, format="png", bbox_inches="tight", metadata={"Software": SOFTWARE})
    return png.getvalue()


def _get_line_style(index: int) -> dict[str, Any]:
    return {"color": colormaps["tab10"](index % 10), "linestyle": ("-", "--", ":", "-.")[index // 10 % 4]}


def _plot_group(axes: Axes, series: list[np.ndarray], style: dict[str, Any]) -> None:
    """Plot the mean over the runs' common x range, with a confidence band or else a thin line per run."""
    series = [points for points in series if points.size]
    if not series:
        return
    start = max(x[0] for x, _ in series)
    end = min(x[-1] for x, _ in series)
    grid = np.linspace(start, end, 200 if start <= end else 0)
    samples = np.array([np.interp(grid, x, y) for x, y in series])
    axes.plot(grid, samples.mean(0), marker="o" if start == end else "", **style)
    if band := compute_confidence_interval(samples):
        axes.fill_between(grid, *band, color=style["color"], alpha=0.12, linewidth=0)
    if not band or start >= end:
        for x, y in series:
            axes.plot(x, y, linewidth=0.7, alpha=0.5, marker="." if len(x) == 1 else "", **style)


def _add_legend(figure: Figure, groups: Sequence[Group]) -> None:
    """Put the legend below the axes, so that long labels hide no curve."""
    lines = [Line2D([], [], **_get_line_style(index)) for index in range(len(groups))]
    labels = [textwrap.fill(group.label, 140, max_lines=3) for group in groups]
    legend = figure.legend(lines, labels, loc="upper left", bbox_to_anchor=(0.07, 0), fontsize="small", frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)
