"""Ratings of agents, scripted teams and a league's snapshots."""

import json

import numpy as np
import pytest

import matchfit_train
from helpers import get_cli_error, run_cli
from matchfit.errors import MatchfitError
from matchfit_train.experiments.reports import leagues, matchups
from matchfit_train.experiments.reports.ratings import DEFENSE, OFFENSE, Result, Team, fit_ratings
from matchfit_train.experiments.reports.writer import write_report
from training.experiments.test_reports import make_run, read_csv_rows

ANCHOR = Team("0", DEFENSE)


def get_goal_probability(attack, defense):
    return 1 / (1 + 10 ** ((defense - attack) / 400))


def test_a_goal_rate_of_ten_to_one_is_400_points():
    ratings = fit_ratings([Result("a", "0", 10_000, 11_000), Result("a", "b", 5000, 10_000)], ANCHOR)
    assert [ratings[team].rating for team in (ANCHOR, ("a", OFFENSE), ("b", DEFENSE))] == [0, 400, 400]


def test_intervals_cover_the_true_ratings():
    rng, is_covered = np.random.default_rng(0), []
    for _ in range(100):
        attacks, defenses = rng.normal(0, 200, 3), np.array([0, *rng.normal(0, 200, 2)])
        goals = rng.binomial(250, get_goal_probability(attacks[:, None], defenses))
        ratings = fit_ratings([Result(str(i), str(j), goals[i, j], 250) for i, j in np.ndindex(3, 3)], ANCHOR)
        for index, expected in enumerate(attacks):
            _, low, high = ratings[str(index), OFFENSE]
            is_covered.append(low <= expected <= high)
    assert 0.92 < np.mean(is_covered) < 0.995


def test_intransitive_results_widen_the_interval():
    widths = []
    for goals in ([[500, 500], [500, 500]], [[900, 100], [100, 900]]):
        results = [Result(str(i), str(j), goals[i][j], 1000) for i, j in np.ndindex(2, 2)]
        _, low, high = fit_ratings(results, ANCHOR)["0", OFFENSE]
        widths.append(high - low)
    assert widths[1] > 10 * widths[0]


def test_an_unbeaten_team_has_a_finite_rating_and_an_unconnected_one_has_none():
    ratings = fit_ratings([Result("a", "0", 250, 250), Result("b", "c", 1, 2), Result("d", "0", 0, 0)], ANCHOR)
    assert set(ratings) == {ANCHOR, ("a", OFFENSE)}
    assert 0 < ratings["a", OFFENSE].rating_low < ratings["a", OFFENSE].rating < 2000


def write_league(directory, snapshot_count=6):
    """Write the expected results of snapshots that gain 100 points in attack and 50 in defense, from 0 and -200."""
    make_run(directory, 0)
    lines = []
    for index in range(1, snapshot_count):
        attack, defense, previous = 100 * index, 50 * index - 200, f"step-{1000 * (index - 1)}"
        win_rates = {
            ("varied", OFFENSE): get_goal_probability(attack, 0),
            (previous, OFFENSE): get_goal_probability(attack, defense - 50),
            (previous, DEFENSE): 1 - get_goal_probability(attack - 100, defense),
            ("varied", DEFENSE): 1 - get_goal_probability(70, defense),
        }
        results = [
            {"opponent": opponent, "side": side, "line_up": line_up, "wins": round(rate * 10**6), "trials": 10**6}
            for (opponent, side), rate in win_rates.items()
            for line_up in ("2v2", "1+2v3")
        ]
        lines.append(json.dumps({"step": 1000 * index, "results": results}) + "\n")
    (directory / "league.jsonl").write_text("".join(lines))


def test_a_report_recovers_the_ratings_of_a_leagues_snapshots(tmp_path):
    write_league(tmp_path / "run")
    assert write_report([tmp_path / "run"], tmp_path / "out") == []
    rows = [row for row in read_csv_rows(tmp_path / "out/league.csv") if row["line_up"] == "2v2"]
    for side, expected in {OFFENSE: [70, *range(0, 600, 100)], DEFENSE: [0, *range(-200, 100, 50)]}.items():
        assert [int(row["rating"]) for row in rows if row["side"] == side] == pytest.approx(expected, abs=1)
    assert [row["step"] for row in rows if row["side"] == OFFENSE] == ["", "0", "1000", "2000", "3000", "4000", "5000"]
    assert (tmp_path / "out/league-1.png").read_bytes().startswith(b"\x89PNG")
    assert "The league of run" in (tmp_path / "out/index.html").read_text()
    (tmp_path / "out/league.csv").write_text("user data")
    with pytest.raises(MatchfitError, match=r"league\.csv"):
        write_report([tmp_path / "run"], tmp_path / "out")


ENTRY = {"opponent": "base", "side": OFFENSE, "line_up": "1v1", "wins": 1, "trials": 2}


@pytest.mark.parametrize(
    "line",
    [
        '{"step": 9000, "res',
        "[]",
        json.dumps({"step": "9000", "results": []}),
        *(
            json.dumps({"step": 9000, "results": [ENTRY | change]})
            for change in ({"wins": 3}, {"trials": float("nan")}, {"side": "left"})
        ),
    ],
)
def test_a_damaged_line_is_named(tmp_path, line):
    write_league(tmp_path / "run", snapshot_count=3)
    with (tmp_path / "run/league.jsonl").open("a") as file:
        file.write(line)
    with pytest.raises(MatchfitError, match=r"line 3 of .*league\.jsonl is damaged"):
        leagues.rate_snapshots("run", tmp_path / "run")


def test_a_league_above_the_limit_is_skipped_and_the_run_is_still_reported(tmp_path):
    write_league(tmp_path / "run", snapshot_count=leagues.MAX_TEAMS // 2)
    (problem,) = write_report([tmp_path / "run"], tmp_path / "out")
    assert "rates at most 4000" in problem
    assert len(read_csv_rows(tmp_path / "out/runs.csv")) == 1


@pytest.mark.slow
@pytest.mark.long
def test_agents_and_scripted_teams_are_rated_on_one_scale(tmp_path):
    run_cli("report", "--agent", "hppo-2v2", "--agent", "hppo-defence-2v2", "-o", tmp_path)
    ratings = {(row["team"], row["side"]): int(row["rating"]) for row in read_csv_rows(tmp_path / "ratings.csv")}
    assert len(ratings) == 6
    assert ratings["hppo-2v2", OFFENSE] > ratings["scripted", OFFENSE] > ratings["scripted", DEFENSE] == 0
    assert ratings["hppo-defence-2v2", DEFENSE] > 100
    assert ratings["scripted-varied", DEFENSE] > 100


@pytest.mark.slow
@pytest.mark.parametrize(("env", "side"), [("matchfit/HFO-Offense-v0", OFFENSE), ("matchfit/HFO-Defense-v0", DEFENSE)])
def test_an_agent_with_padded_features_plays_every_line_up(tmp_path, monkeypatch, env, side):
    settings = {"envs": 8, "rollout": 8, "batch": 64, "hidden": [16], "eval_episodes": 2, "mixed_line_ups": False}
    run = matchfit_train.train("hppo", env, tmp_path / "run", steps=64, settings=settings | {"mixed_senses": False})
    monkeypatch.setattr(matchups, "EPISODES", 4)
    rows, problems = matchups.play_matchups({"scripted": str(run), "pair": "hppo-2v1"})
    assert problems == []
    line_ups = [
        row["line_up"] for row in matchups.rate_teams(rows) if (row["team"], row["side"]) == ("./scripted", side)
    ]
    assert line_ups == ["1 against 1", "2 against 1", "2 against 2", "3 against 3"]


def test_an_agent_without_opponents_cannot_be_rated(tmp_path):
    assert "no opponents" in get_cli_error("report", "--agent", "hppo-empty-goal", "-o", tmp_path)
