"""The cycle of a match, and kernels that run many matches at once.

Skills are slow to compile, so they have kernels of their own, `_plan_…`, that only a match with a use for them calls.
"""

import math

import numpy as np

from matchfit.envs.kernels.jit import Record, device_function, kernel
from matchfit.envs.kernels.rng import uniform
from matchfit.hfo.game import physics, referee
from matchfit.hfo.game import world as w
from matchfit.hfo.player import actions, reward
from matchfit.hfo.player.action_dispatch import decode_action, dispatch_action
from matchfit.hfo.player.feature_sets import write_features
from matchfit.hfo.scripted import goalie, marker, outfield, perception_noise


@kernel
def get_scripted_roles(objects: np.ndarray) -> tuple[bool, bool]:
    """Whether a match has a scripted goalie, and whether it has other scripted players."""
    has_goalie = has_field_players = False
    for index in range(1, len(objects)):
        has_goalie |= objects[index].is_scripted and objects[index].is_goalie
        has_field_players |= objects[index].is_scripted and not objects[index].is_goalie
    return has_goalie, has_field_players


def plan_scripted(objects: np.ndarray, has_goalie: bool, has_field_players: bool) -> None:
    """Let the scripted players of every match choose their actions."""
    if has_goalie:
        plan_goalies(objects)
    if has_field_players:
        plan_outfield(objects)


@kernel
def plan_goalies(objects: np.ndarray) -> None:
    for match_index in range(len(objects)):
        for index in range(1, objects.shape[1]):
            player = objects[match_index, index]
            if player.is_goalie and player.is_scripted and not (player.frozen or player.is_policy_controlled):
                perception_noise.swap_ball(player, objects[match_index, 0])
                player.planned_type, player.planned_power, player.planned_degrees = goalie.select_command(
                    objects[match_index], index
                )
                perception_noise.swap_ball(player, objects[match_index, 0])


@kernel
def plan_outfield(objects: np.ndarray) -> None:
    for match_index in range(len(objects)):
        for index in range(1, objects.shape[1]):
            player = objects[match_index, index]
            if player.is_scripted and not (player.is_goalie or player.frozen or player.is_policy_controlled):
                perception_noise.swap_ball(player, objects[match_index, 0])
                command = (
                    marker.select_command(objects[match_index], index)
                    if marker.is_marker(player)
                    else outfield.select_command(objects[match_index], index)
                )
                perception_noise.swap_ball(player, objects[match_index, 0])
                player.planned_type, player.planned_power, player.planned_degrees = command


def plan_actions(
    objects: np.ndarray,
    matches: np.ndarray,
    player_indices: np.ndarray,
    action_table: np.ndarray | None,
    action_indices: np.ndarray,
    params: np.ndarray,
) -> None:
    """Turn actions into body commands. There is a row for each of `player_indices` in each of `matches`."""
    if action_table is None:
        plan_commands(objects, matches, player_indices, action_indices, params)
    else:
        _plan_skills(objects, matches, player_indices, action_table, action_indices, params)


@kernel
def _plan_skills(
    objects: np.ndarray,
    matches: np.ndarray,
    player_indices: np.ndarray,
    action_table: np.ndarray,
    action_indices: np.ndarray,
    params: np.ndarray,
) -> None:
    for j, match_index in enumerate(matches):
        for i in range(len(player_indices)):
            row = j * len(player_indices) + i
            player = objects[match_index, player_indices[i]]
            action, first, second, third = decode_action(
                objects[match_index], player_indices[i], action_table[action_indices[row]], params[row]
            )
            command = dispatch_action(objects[match_index], player_indices[i], action, first, second, third)
            player.planned_type, player.planned_power, player.planned_degrees = command


@kernel
def plan_commands(
    objects: np.ndarray, matches: np.ndarray, player_indices: np.ndarray, action_indices: np.ndarray, params: np.ndarray
) -> None:
    for j, match_index in enumerate(matches):
        for i in range(len(player_indices)):
            row = j * len(player_indices) + i
            player = objects[match_index, player_indices[i]]
            command = actions.make_command(objects[match_index], player_indices[i], action_indices[row], params[row])
            player.planned_type, player.planned_power, player.planned_degrees = command


@kernel
def observe_players(
    objects: np.ndarray, matches: np.ndarray, player_indices: np.ndarray, feature_set: int, obs: np.ndarray
) -> None:
    for j, match_index in enumerate(matches):
        for i in range(len(player_indices)):
            write_features(objects[match_index], player_indices[i], feature_set, obs[j * len(player_indices) + i])


@device_function
def get_planned_command(player: Record) -> actions.Command:
    return int(player.planned_type), player.planned_power, player.planned_degrees


@device_function
def _execute_scripted(objects: np.ndarray, noise: float, rng_state: Record) -> None:
    for index in range(1, len(objects)):
        player = objects[index]
        if player.is_scripted and not player.frozen:
            action, power, degrees = get_planned_command(player)
            if not player.is_policy_controlled:
                action, power, degrees = actions.translate_action(player, objects[0], action, power, degrees)
            physics.execute_command(objects, player, action, power, degrees, noise, rng_state)


@device_function
def _simulate_cycle(
    objects: np.ndarray,
    trial: Record,
    rules: Record,
    rng_state: Record,
    player_indices: np.ndarray,
    commands: np.ndarray,
) -> int:
    """Play one cycle with the agents' body commands [agents, 3]. A command that did nothing is changed to IDLE."""
    _execute_scripted(objects, rules.noise, rng_state)
    for i in range(len(player_indices)):
        command_type, power, degrees = int(commands[i, 0]), commands[i, 1], commands[i, 2]
        if not physics.execute_command(
            objects, objects[player_indices[i]], command_type, power, degrees, rules.noise, rng_state
        ):
            commands[i, 0] = w.IDLE
    physics.advance_cycle(objects, rules.noise, rng_state)
    perception_noise.update_perception(objects, rng_state)
    return referee.judge_cycle(objects, trial, rules)


def play_cycle(
    objects: np.ndarray,
    trial: np.ndarray,
    rules: np.ndarray,
    rng_state: np.ndarray,
    player_indices: np.ndarray,
    commands: np.ndarray,
) -> int:
    """Plan the scripted players of one match, and play one cycle."""
    plan_scripted(objects[None], *get_scripted_roles(objects))
    return play_planned_cycle(objects, trial, rules, rng_state, player_indices, commands)


@kernel
def play_planned_cycle(
    objects: np.ndarray,
    trial: np.ndarray,
    rules: np.ndarray,
    rng_state: np.ndarray,
    player_indices: np.ndarray,
    commands: np.ndarray,
) -> int:
    return _simulate_cycle(objects, trial[0], rules[0], rng_state[0], player_indices, commands)


@kernel
def start_trial(objects: np.ndarray, trial: np.ndarray, rules: np.ndarray, rng_state: np.ndarray) -> None:
    referee.start_trial(objects, trial[0], rules[0], rng_state[0])


@device_function
def _start_episode(
    objects: np.ndarray,
    trial: Record,
    rules: Record,
    rng_state: Record,
    player_indices: np.ndarray,
    feature_set: int,
    obs: np.ndarray,
) -> None:
    referee.start_trial(objects, trial, rules, rng_state)
    for i in range(len(player_indices)):
        reward.reset_reward_state(objects, player_indices[i])
        write_features(objects, player_indices[i], feature_set, obs[i])


@kernel
def start_all(
    objects: np.ndarray,
    trials: np.ndarray,
    rules: np.ndarray,
    rng_states: np.ndarray,
    player_indices: np.ndarray,
    feature_set: int,
    obs: np.ndarray,
) -> None:
    """Reset every match. Body angles are uniform, because there is no earlier trial to take them from."""
    for match_index in range(len(objects)):
        for i in range(1, objects.shape[1]):
            player = objects[match_index, i]
            player.angle, player.frozen, player.catch_ban = uniform(rng_states[match_index], -math.pi, math.pi), 0, 0
        trials[match_index].winner = 0
        _start_episode(
            objects[match_index],
            trials[match_index],
            rules[0],
            rng_states[match_index],
            player_indices,
            feature_set,
            obs[match_index * len(player_indices) :],
        )


@kernel
def step_all(
    objects: np.ndarray,
    trials: np.ndarray,
    rules: np.ndarray,
    rng_states: np.ndarray,
    player_indices: np.ndarray,
    feature_set: int,
    planned: bool,
    commands: np.ndarray,
    action: np.ndarray,
    params: np.ndarray,
    autoreset: bool,
    obs: np.ndarray,
    final_obs: np.ndarray,
    rewards: np.ndarray,
    outcomes: np.ndarray,
) -> None:
    """Step every match. Row m × agents + i belongs to agent i of match m; `commands` is scratch.

    The actions are low-level ones, unless `planned` says that `plan_actions` has turned them into commands.
    """
    for match_index in range(len(objects)):
        match, first_row = objects[match_index], match_index * len(player_indices)
        for i in range(len(player_indices)):
            if planned:
                command = get_planned_command(match[player_indices[i]])
            else:
                command = actions.make_command(match, player_indices[i], action[first_row + i], params[first_row + i])
            commands[i, 0], commands[i, 1], commands[i, 2] = command
        outcome = _simulate_cycle(
            match, trials[match_index], rules[0], rng_states[match_index], player_indices, commands
        )
        resets = autoreset and outcome != w.IN_GAME
        for i in range(len(player_indices)):
            outcomes[first_row + i] = outcome
            rewards[first_row + i] = reward.compute_reward(match, player_indices[i], outcome)
            write_features(
                match, player_indices[i], feature_set, final_obs[first_row + i] if resets else obs[first_row + i]
            )
        if resets:
            trials[match_index].winner = w.OFFENSE if outcome == w.GOAL else w.DEFENSE
            _start_episode(
                match,
                trials[match_index],
                rules[0],
                rng_states[match_index],
                player_indices,
                feature_set,
                obs[first_row:],
            )
