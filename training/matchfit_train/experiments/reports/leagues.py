"""The ratings of a league's snapshots, from the results that training recorded."""

import json
import re
from collections import defaultdict
from pathlib import Path

from matchfit.errors import MatchfitError
from matchfit_train.experiments.reports.ratings import DEFENSE, OFFENSE, Result, Team, fit_ratings
from matchfit_train.experiments.reports.tables import Row

RESULTS_FILENAME = "league.jsonl"
HEADER = b"run,line_up,team,side,step,rating,"
MAX_TEAMS = 4000  # In one line-up. The fit's memory is quadratic in their number.
_SCRIPTED_NAMES = ("base", "varied", "graded")
_MAX_COUNT = 1 << 62


def rate_snapshots(run_name: str, directory: Path) -> list[Row]:
    """Return a row for each line-up and team of the run's league, or none if it had no league.

    A row's `step` is None unless the team is a snapshot. The first row of a line-up is the team with the rating 0.
    """
    path = directory / RESULTS_FILENAME
    rows = []
    for line_up, results in sorted(_read_results(path).items()) if path.exists() else ():
        teams = {Team(result.attack, OFFENSE) for result in results}
        teams |= {Team(result.defense, DEFENSE) for result in results}
        if len(teams) > MAX_TEAMS:
            raise MatchfitError(f"{path} has {len(teams)} teams at {line_up}, but a report rates at most {MAX_TEAMS}")
        ordered_teams = sorted(teams, key=_get_sort_key)
        ratings = fit_ratings(results, anchor=ordered_teams[0])
        rows += [
            {"run": run_name, "line_up": line_up, "team": team.name, "side": team.side, "step": _parse_step(team)}
            | ratings[team]._asdict()
            for team in ordered_teams
            if team in ratings
        ]
    return rows


def _parse_step(team: Team) -> int | None:
    match = re.fullmatch(r"step-([0-9]{1,19})", team.name)
    return int(match[1]) if match else None


def _get_sort_key(team: Team) -> tuple[int, int, str, str]:
    """Order the scripted teams first, then other fixed opponents, and then the snapshots by step."""
    if team.name in _SCRIPTED_NAMES:
        return 0, _SCRIPTED_NAMES.index(team.name), team.side, team.name
    step = _parse_step(team)
    return 1, -1 if step is None else step, team.side, team.name


def _read_results(path: Path) -> dict[str, list[Result]]:
    """Return the results by line-up. The learner of a line is the snapshot of that line's step."""
    results = defaultdict(list)
    for line_number, line in enumerate(path.read_bytes().splitlines(), 1):
        try:
            record = json.loads(line)
            learner = f"step-{_validate_count(record['step'], _MAX_COUNT)}"
            for entry in record["results"]:
                trials = _validate_count(entry["trials"], _MAX_COUNT)
                wins, opponent = _validate_count(entry["wins"], trials), str(entry["opponent"])
                by_side = {
                    OFFENSE: Result(learner, opponent, wins, trials),
                    DEFENSE: Result(opponent, learner, trials - wins, trials),
                }
                if trials:
                    results[str(entry["line_up"])].append(by_side[entry["side"]])
        except (KeyError, TypeError, ValueError) as error:
            raise MatchfitError(f"line {line_number} of {path} is damaged ({error!r}); correct or remove it") from error
    return results


def _validate_count(value: object, maximum: int) -> int:
    if type(value) is not int or not 0 <= value <= maximum:
        raise ValueError(f"expected an integer in [0, {maximum}], got {value!r}")
    return value
