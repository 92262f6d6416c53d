"""A round-robin tournament of HFO agents and scripted teams in the simulator, and their ratings."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import replace
from html import escape
from itertools import product
from typing import TYPE_CHECKING

import numpy as np

from matchfit.errors import MatchfitError
from matchfit.policy.base import Policy
from matchfit.policy.loader import load
from matchfit.scoring import evaluate
from matchfit_train.experiments.reports.ratings import DEFENSE, Result, Team, fit_ratings
from matchfit_train.experiments.reports.tables import Row, format_table

if TYPE_CHECKING:
    from matchfit.hfo.game.task import Task

EPISODES, SEED = 250, 0
MAX_PAIRS = 400
HEADER = b"line_up,attack,defence,episodes,goal_rate"
RATINGS_HEADER = b"line_up,team,side,rating,"
BASE, VARIED = "scripted", "scripted-varied"
_OPPONENTS_SETTINGS = {BASE: "base", VARIED: "varied"}
_STANDARD_LINE_UPS = ((1, 1), (2, 2), (3, 3))  # An agent that fits any line-up plays at least these.

LineUp = tuple[int, int]  # The numbers of attackers and defenders.


def play_matchups(sources: dict[str, str]) -> tuple[list[Row], list[str]]:
    """Play `sources`, which maps names to policies, and return a row per pair and a message per skipped entry.

    The scripted teams are added to both sides of each line-up.
    """
    rows, problems = [], []
    with ExitStack() as stack:
        policies = {
            f"./{name}" if name in _OPPONENTS_SETTINGS else name: stack.enter_context(load(source))
            for name, source in sources.items()
        }
        for line_up, (attackers, defenders) in _group_by_line_up(policies).items():
            label = "{} against {}".format(*line_up)
            if max(len(attackers) * len(defenders), len(attackers) + len(defenders)) > MAX_PAIRS:
                problems.append(f"{label} has more than {MAX_PAIRS} agents or pairs of agents; report on fewer runs")
                continue
            for attack, defense in product([*attackers, BASE, VARIED], [*defenders, BASE, VARIED]):
                if attack == defense == VARIED:  # The simulator varies only one side of a match.
                    continue
                try:
                    rate = _measure_goal_rate(attack, defense, policies, line_up)
                    rows.append(
                        {
                            "line_up": label,
                            "attack": attack,
                            "defence": defense,
                            "episodes": EPISODES,
                            "goal_rate": rate,
                        }
                    )
                except MatchfitError as error:
                    problems.append(f"{attack} against {defense} at {label}: {error}")
    return rows, problems


def rate_teams(rows: list[Row]) -> list[Row]:
    """Return a row for each line-up and team of `play_matchups`' rows. The base defenders have the rating 0."""
    results = defaultdict(list)
    for row in rows:
        goals = round(row["goal_rate"] * row["episodes"])
        results[row["line_up"]].append(Result(row["attack"], row["defence"], goals, row["episodes"]))
    return [
        {"line_up": line_up, "team": team.name, "side": team.side} | rating._asdict()
        for line_up in results
        for team, rating in sorted(
            fit_ratings(results[line_up], Team(BASE, DEFENSE)).items(), key=lambda item: -item[1].rating
        )
    ]


def format_html(rows: list[Row], rating_rows: list[Row]) -> str:
    page = []
    for line_up in _list_unique(row["line_up"] for row in rows):
        rates = {(row["attack"], row["defence"]): row["goal_rate"] for row in rows if row["line_up"] == line_up}
        defenders = _list_unique(defender for _, defender in rates)
        lines = ["<th>attack</th>" + "".join(f"<th>{escape(name)}</th>" for name in defenders)]
        for attacker in _list_unique(attacker for attacker, _ in rates):
            cells = (
                f"{rates[attacker, defender]:.1%}" if (attacker, defender) in rates else "–" for defender in defenders
            )
            lines.append(f"<td>{escape(attacker)}</td>" + "".join(f"<td>{cell}</td>" for cell in cells))
        page.append(f"<h2>Goals at {line_up}</h2><p>Each row attacks each column, for {EPISODES} simulated trials.</p>")
        page.append(f"<table>{''.join(f'<tr>{line}</tr>' for line in lines)}</table>")
        page.append(
            "<p>Elo ratings, with 95% intervals. The base team's defenders have 0. Attackers score in 50% of "
            "the trials against defenders with an equal rating, and in 91% with a lead of 400.</p>"
        )
        page.append(format_table([_format_rating(row) for row in rating_rows if row["line_up"] == line_up]))
    return "".join(page)


def _format_rating(row: Row) -> Row:
    interval = f"\n{row['rating_low']} to {row['rating_high']}" * (row["rating_low"] < row["rating_high"])
    return {"team": row["team"], "side": row["side"], "rating": f"{row['rating']}{interval}"}


def _group_by_line_up(policies: dict[str, Policy]) -> dict[LineUp, tuple[list[str], list[str]]]:
    """Return the attacking and the defending agents of each line-up. One with padded features is in all of them."""
    from matchfit.evaluation.compatibility import get_trained_task

    tasks = {
        name: task for name, policy in policies.items() if (task := get_trained_task(policy)) and task.has_opponents
    }
    all_line_ups = {(task.attackers, task.defenders) for task in tasks.values()}.union(_STANDARD_LINE_UPS)
    sides: dict[LineUp, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
    for name, task in tasks.items():
        for line_up in all_line_ups if task.features == "padded" else [(task.attackers, task.defenders)]:
            sides[line_up][bool(task.defense_agents)].append(name)
    return dict(sorted(sides.items()))


def _measure_goal_rate(attack: str, defense: str, policies: dict[str, Policy], line_up: LineUp) -> float:
    """Return the goal rate on the standard task, regardless of the agents' training settings."""
    name, opponent = (attack, defense) if attack in policies else (defense, attack)
    if name not in policies:
        return _measure_scripted_goal_rate(line_up, attack == VARIED, defense == VARIED)
    settings = _get_task(policies[name], line_up).get_standard_settings()
    settings["opponents"] = _OPPONENTS_SETTINGS.get(opponent, "base")
    result = evaluate(
        policies[name], "matchfit/HFO-v0", EPISODES, SEED, settings=settings, against=policies.get(opponent)
    )
    return result["success_rate"] if attack in policies else round(1 - result["success_rate"], 6)


def _get_task(policy: Policy, line_up: LineUp) -> "Task":
    """Return the policy's own task if it has `line_up`, or else one in which the policy controls its whole side."""
    from matchfit.evaluation.compatibility import get_trained_task

    task = get_trained_task(policy)
    assert task
    attackers, defenders = line_up
    if (task.attackers, task.defenders) == line_up:
        return task
    if task.offense_agents:
        return replace(task, offense_agents=attackers, offense_npcs=0, defense_npcs=defenders)
    return replace(task, offense_npcs=attackers, defense_agents=defenders, defense_npcs=0)


def _measure_scripted_goal_rate(line_up: LineUp, is_attack_varied: bool, is_defense_varied: bool) -> float:
    from matchfit.envs.kernels.rng import make_rng_states
    from matchfit.hfo import simulator
    from matchfit.hfo.game import world
    from matchfit.hfo.game.task import Task

    task = Task(offense_agents=0, offense_npcs=line_up[0], defense_npcs=line_up[1])
    objects = task.make_objects()
    objects["is_randomized"][1:] = np.repeat([is_attack_varied, is_defense_varied], line_up)
    match = objects, np.zeros(1, world.TRIAL), task.make_rules(), make_rng_states([SEED])
    agent_indices, commands = np.zeros(0, np.int64), np.zeros((0, 3))
    goal_count = 0
    for _ in range(EPISODES):
        simulator.start_trial(*match)
        while (outcome := simulator.play_cycle(*match, agent_indices, commands)) == world.IN_GAME:
            pass
        goal_count += outcome == world.GOAL
    return goal_count / EPISODES


def _list_unique(names: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(names))
