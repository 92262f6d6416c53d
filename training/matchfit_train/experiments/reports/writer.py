"""A report's files: one page, a plot for each environment, and tables."""

import base64
import re
from collections.abc import Sequence
from html import escape
from itertools import groupby
from operator import itemgetter, methodcaller
from pathlib import Path

from matchfit.errors import MatchfitError
from matchfit.policy.runs import AGENT_FILENAME, validate_outside_runs
from matchfit.system.files import validate_replaceable, write_atomically
from matchfit_train.experiments.reports import leagues, matchups, plots, tables
from matchfit_train.experiments.reports.groups import MIN_SEEDS_FOR_INTERVAL, Group, find_runs, group_runs

_PAGE_NAME = "index.html"
_PAGE_MARKER = '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="generator" content="matchfit report">'
_HEAD = f"""{_PAGE_MARKER}<title>matchfit report</title>
<meta name="viewport" content="width=device-width, initial-scale=1">
<style>body{{font:15px/1.4 system-ui,sans-serif;max-width:76rem;margin:auto;padding:1rem}}img{{max-width:100%}}
table{{display:block;overflow-x:auto;border-collapse:collapse;margin:1rem 0;font-variant-numeric:tabular-nums}}
td,th{{padding:.25rem .6rem;border-bottom:1px solid #ccc;text-align:right;vertical-align:top}}
:is(td,th):first-child{{text-align:left}}small{{color:#555}}</style>
<h1>Report</h1>
<p>A group's runs differ only in their seed. Under each mean is every seed's value, which the plots show as thin lines,
or for {MIN_SEEDS_FOR_INTERVAL} seeds or more a 95% interval, which they show as a band. A run has converged when its
success over 100 training episodes first reaches 95%. Frames to converge are the mean of the runs that did. Greedy
metrics are from a run's last evaluation.</p>
"""
_LEAGUE_CAPTION = """<p>Each snapshot's rating and its 95% interval, from the trials of training. Dashed lines are fixed
opponents. Each line-up has its own scale.</p>"""


def write_report(directories: Sequence[Path], output_directory: Path, agents: Sequence[str] = ()) -> list[str]:
    """Write the report, and return a message for each skipped item. `agents` are rated beside the runs."""
    all_runs, problems = find_runs(directories)
    if not all_runs and not agents:
        raise MatchfitError(
            problems[0] if problems else "there is nothing to report on; give run directories or --agent"
        )
    players = {
        run.name: str(run.directory)
        for run in all_runs
        if "HFO" in run.group_key[0] and (run.directory / AGENT_FILENAME).exists()
    }
    players |= {agent: agent for agent in agents}
    matches, match_problems = matchups.play_matchups(players) if players else ([], [])
    if not all_runs and not matches:
        raise MatchfitError(
            match_problems[0]
            if match_problems
            else "these agents have no opponents to be rated against; give HFO agents that attack or defend"
        )
    problems += match_problems
    league_ratings = []
    for run in all_runs:
        try:
            league_ratings += leagues.rate_snapshots(run.name, run.directory)
        except MatchfitError as error:
            problems.append(str(error))
    files = _render_files(group_runs(all_runs), matches, league_ratings, problems)
    _validate_output_paths(output_directory, list(files))
    output_directory.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        write_atomically(output_directory / name, content)
    return problems


def _render_files(
    groups: Sequence[Group], matches: list[tables.Row], league_ratings: list[tables.Row], problems: Sequence[str]
) -> dict[str, bytes]:
    files = {}
    page = [_HEAD, *(f"<p>Skipped: {escape(line)}</p>" for line in problems)]
    for number, (env, members) in enumerate(groupby(groups, lambda group: group.env), 1):
        env_groups = list(members)
        png = plots.plot_learning_curves(env_groups)
        files[f"{number}-{re.sub(r'[^A-Za-z0-9]+', '-', env)[:100]}.png"] = png
        page.append(f"<h2>{escape(env)}</h2>{tables.format_summary_html(env_groups)}")
        page.append(_embed_png(png, "Learning curves"))
    if matches:
        ratings = matchups.rate_teams(matches)
        page.append(matchups.format_html(matches, ratings))
        files["matches.csv"] = tables.format_csv(matches)
        files["ratings.csv"] = tables.format_csv(ratings)
    for number, (run_name, rows) in enumerate(groupby(league_ratings, itemgetter("run")), 1):
        png = files[f"league-{number}.png"] = plots.plot_league_ratings(list(rows))
        page.append(f"<h2>The league of {escape(run_name)}</h2>{_LEAGUE_CAPTION}{_embed_png(png, 'Ratings')}")
    if league_ratings:
        files["league.csv"] = tables.format_csv(league_ratings)
    if groups:
        page.append(f"<h2>Runs</h2>{tables.format_runs_html(groups)}")
        files["runs.csv"] = tables.format_csv(tables.make_run_rows(groups))
        files["summary.csv"] = tables.format_csv([tables.make_summary_row(group) for group in groups])
    files[_PAGE_NAME] = "\n".join([*page, "</html>"]).encode()
    return files


def _embed_png(png: bytes, description: str) -> str:
    return f'<img alt="{description}" src="data:image/png;base64,{base64.b64encode(png).decode()}">'


def _validate_output_paths(output_directory: Path, names: Sequence[str]) -> None:
    """Raise MatchfitError unless each of `names` is a new file or belongs to a previous report."""
    for path in (*output_directory.parents, output_directory, *(output_directory / name for name in names)):
        validate_outside_runs(path)
    prefixes = {_PAGE_NAME: _PAGE_MARKER.encode(), "runs.csv": tables.RUNS_HEADER, "summary.csv": tables.SUMMARY_HEADER}
    optional = {"matches.csv": matchups.HEADER, "ratings.csv": matchups.RATINGS_HEADER, "league.csv": leagues.HEADER}
    prefixes |= {name: prefix for name, prefix in optional.items() if name in names}

    def is_previous_plot(png: bytes) -> bool:
        """Return whether the PNG has matchfit's metadata or is embedded in the existing page."""
        page = output_directory / _PAGE_NAME
        return plots.SOFTWARE.encode() in png or (
            page.is_file() and b',%b"' % base64.b64encode(png) in page.read_bytes()
        )

    for name, prefix in prefixes.items():
        validate_replaceable(output_directory / name, "a report's file", methodcaller("startswith", prefix))
    for name in names:
        if name not in prefixes:
            validate_replaceable(output_directory / name, "a report's plot", is_previous_plot)
