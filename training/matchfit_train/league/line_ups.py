"""The allocation of a run's environments to line-ups and opponents."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle
from typing import NamedTuple

from matchfit.hfo.game.task import Task
from matchfit.hfo.game.world import DEFENSE, OFFENSE

LEARNER = -1  # As a controller. Any other value is the index of an opponent slot.
_OWN_SIDE_WEIGHT = 2  # In a league, the task's side plays this many times the scripted matches of the other side.

# (agents, scripted teammates, scripted opponents): the weight in the learner's rows.
_SCRIPTED_LINE_UPS = {
    OFFENSE: {
        (1, 0, 0): 1, (1, 0, 1): 7, (2, 0, 1): 2, (1, 0, 2): 2, (2, 0, 2): 19, (2, 0, 3): 3, (3, 0, 3): 23,
        (4, 0, 5): 18, (6, 0, 8): 6, (1, 1, 2): 3, (1, 2, 3): 12, (2, 2, 5): 4,
    },
    DEFENSE: {
        (1, 0, 1): 6, (1, 0, 2): 2, (2, 0, 2): 28, (3, 0, 3): 36, (5, 0, 4): 14, (7, 0, 6): 6, (1, 2, 3): 5,
        (2, 2, 4): 3,
    },
}  # fmt: skip
_GOALIE_WITH_TEAMMATES = (2, 2, 4)  # With other scripted teammates the goalie is scripted too.
# (attackers, defenders): the weight, for matches in which policies play both sides.
_POLICY_LINE_UPS = {(1, 1): 7, (2, 1): 3, (2, 2): 27, (3, 2): 5, (3, 3): 36, (4, 5): 16, (6, 6): 6}


class Shard(NamedTuple):
    """Matches with one line-up. Each has the controllers of its attacking and its defending agents."""

    task: Task
    controllers: list[tuple[int, int]]


def make_scripted_task(task: Task, side: int, agents: int, teammates: int, opponents: int) -> Task:
    """Return `task` with `agents` on `side`, among scripted teammates and against scripted opponents."""
    own, other = (agents, teammates), (0, opponents)
    (offense_agents, offense_npcs), (defense_agents, defense_npcs) = (own, other) if side == OFFENSE else (other, own)
    return replace(
        task,
        offense_agents=offense_agents,
        offense_npcs=offense_npcs,
        defense_agents=defense_agents,
        defense_npcs=defense_npcs,
        agent_play_goalie=side == DEFENSE and (agents, teammates, opponents) == _GOALIE_WITH_TEAMMATES,
    )


def plan_shards(
    task: Task, num_envs: int, slot_sides: Sequence[int], scripted_fraction: float, is_league: bool
) -> list[Shard]:
    """Return shards in which the learner has exactly `num_envs` rows.

    Args:
        task: The rules and the learner's side. Its line-up is ignored.
        num_envs: The number of the learner's rows.
        slot_sides: The side that each opponent slot plays.
        scripted_fraction: The fraction of the rows that play scripted opponents, if there are any slots.
        is_league: Whether the learner also plays the other side, and against itself.
    """
    own_side = task.get_agent_sides()[0]
    pairings = [(LEARNER, slot) if side == DEFENSE else (slot, LEARNER) for slot, side in enumerate(slot_sides)]
    pairings += [(LEARNER, LEARNER)] * (len(pairings) // 2 * is_league)
    scripted_rows = num_envs * (scripted_fraction if pairings else 1)
    side_weights = {own_side: _OWN_SIDE_WEIGHT} | ({-own_side: 1} if is_league else {})
    match_counts: dict[Task, int] = {}
    for side, side_weight in side_weights.items():
        line_ups = _SCRIPTED_LINE_UPS[side]
        rows_per_weight = scripted_rows * side_weight / sum(side_weights.values()) / sum(line_ups.values())
        for line_up, weight in line_ups.items():
            match_counts[make_scripted_task(task, side, *line_up)] = int(rows_per_weight * weight / line_up[0])

    shards, row_count = [], sum(scripted.agents * count for scripted, count in match_counts.items())
    # `senses=mixed` alternates between matches, so each pairing gets two adjacent ones.
    upcoming = cycle([pairing for pairing in pairings for _ in range(2)])
    budget = 0.0
    for sizes, weight in _POLICY_LINE_UPS.items() if pairings else ():
        budget += (num_envs - scripted_rows) * weight / sum(_POLICY_LINE_UPS.values())
        two_sided = replace(make_scripted_task(task, OFFENSE, sizes[0], 0, 0), defense_agents=sizes[1])
        shards.append(Shard(two_sided, []))
        while budget >= sum(sizes):
            shards[-1].controllers.append(pairing := next(upcoming))
            learner_rows = sum(size for size, controller in zip(sizes, pairing, strict=True) if controller == LEARNER)
            budget, row_count = budget - learner_rows, row_count + learner_rows
    match_counts[make_scripted_task(task, own_side, 1, 0, 1)] += num_envs - row_count
    shards += [Shard(scripted, [(LEARNER, LEARNER)] * count) for scripted, count in match_counts.items()]
    return [shard for shard in shards if shard.controllers]
