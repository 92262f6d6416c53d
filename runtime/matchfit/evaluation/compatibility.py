"""Checks that a policy is compatible with an HFO task."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import gymnasium

from matchfit.errors import MatchfitError
from matchfit.hfo.game import world as w
from matchfit.hfo.game.task import INTERFACE_SETTINGS, Task
from matchfit.hfo.player.action_sets import ActionSet
from matchfit.hfo.player.feature_sets import make_observation_space
from matchfit.policy.base import Policy

_ROLES = {w.OFFENSE: "attack", w.DEFENSE: "defend"}


def get_trained_task(policy: Policy) -> Task | None:
    """Return the task that a policy was trained on, or None if its metadata names no HFO environment."""
    import matchfit.envs  # noqa: F401

    spec = gymnasium.registry.get(policy.metadata.get("env", "").rpartition(":")[2])
    if not spec or not spec.name.startswith("HFO"):
        return None
    settings = spec.kwargs | policy.metadata["env_settings"]
    return Task.from_settings({key: value for key, value in settings.items() if key != "reward"})


def get_interface_settings(policy: Policy) -> dict[str, Any]:
    """Return the settings for a policy's features and actions, or {} if its metadata has none."""
    task = get_trained_task(policy)
    return {name: getattr(task, name) for name in INTERFACE_SETTINGS} if task else {}


def validate_signature(policy: Policy, task: Task) -> None:
    inputs, required_outputs = policy.signature.inputs, ActionSet(task).outputs
    takes_features = [(spec.dtype, len(spec.shape)) for spec in inputs] == [("float32", 1)]
    if not takes_features or not set(required_outputs) <= set(policy.signature.outputs):
        raise MatchfitError(
            f"{policy.name} is not an HFO policy for these actions: it takes {', '.join(map(str, inputs))}; "
            f"use one that takes float32 features and gives {' and '.join(map(str, required_outputs))}"
        )


def validate_sides(policy: Policy, sides: Iterable[int]) -> None:
    """Raise MatchfitError if `sides` includes one that the policy was not trained on."""
    task = get_trained_task(policy)
    if task and (untrained_sides := set(sides) - set(task.get_agent_sides())):
        side = untrained_sides.pop()
        raise MatchfitError(
            f"{policy.name} was trained to {_ROLES[-side]}, but here it would {_ROLES[side]}; "
            "use it on the side that it was trained for, with NPCs on the other"
        )


def validate_policy(policy: Policy, task: Task) -> None:
    """Raise MatchfitError if the policy's side, line-up, features or actions differ from the task's."""
    validate_sides(policy, task.get_agent_sides())
    for name, value in get_interface_settings(policy).items():
        if value != getattr(task, name):
            raise MatchfitError(f"{policy.name} was trained with {name}={value}; leave that setting as it was")
    validate_signature(policy, task)
    (policy_size,) = policy.signature.inputs[0].shape
    (task_size,) = make_observation_space(task).shape
    trained = get_trained_task(policy)
    # Equal sizes are not sufficient, because a teammate's features could be in an opponent's positions.
    has_other_order = trained and trained.attackers != task.attackers and task.features != "padded"
    if policy_size != task_size or has_other_order:
        line_up = f"{trained.attackers} against {trained.defenders}" if trained else "another line-up"
        raise MatchfitError(
            f"{policy.name} is for {line_up} ({policy_size} features), but the match is {task.attackers} against "
            f"{task.defenders} ({task_size} features); change the line-up, or use hppo-offense or hppo-defense"
        )
    if trained and (trained_actions := ActionSet(trained).names) != (task_actions := ActionSet(task).names):
        raise MatchfitError(
            f"{policy.name} chooses among {', '.join(trained_actions)}, but this line-up offers "
            f"{', '.join(task_actions)}; use the line-up that it was trained with"
        )


def get_opponent_task(opponent: Policy, task: Task) -> Task:
    """Return the task from the view of a policy for the other side, which controls the players it was trained on."""
    if not task.has_opponents:
        raise MatchfitError(
            f"{opponent.name} has no side to play: the line-up is {task.attackers} against {task.defenders}; "
            "put agents on one side and NPCs on the other"
        )
    opponent_task = task.swap_sides()
    trained = get_trained_task(opponent)
    if trained and (trained.attackers, trained.defenders) == (task.attackers, task.defenders):
        side = ("offense_agents", "offense_npcs") if task.defense_agents else ("defense_agents", "defense_npcs")
        if getattr(trained, side[0]):
            line_up = {name: getattr(trained, name) for name in side}
            opponent_task = replace(
                opponent_task, **line_up, agent_play_goalie=trained.agent_play_goalie and not task.defense_agents
            )
    opponent_task = replace(opponent_task, **get_interface_settings(opponent))
    validate_policy(opponent, opponent_task)
    return opponent_task
