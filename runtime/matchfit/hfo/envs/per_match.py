"""The stages of a step for one match, which a GPU runs in one thread. Each calls a CPU kernel on the match's slices."""

import numpy as np

from matchfit.envs.kernels.jit import device_function
from matchfit.hfo import simulator
from matchfit.hfo.envs import global_state, partial_observation


@device_function
def plan_goalie(index: int, objects: np.ndarray) -> None:
    simulator.plan_goalies(objects[index : index + 1])


@device_function
def plan_outfield(index: int, objects: np.ndarray) -> None:
    simulator.plan_outfield(objects[index : index + 1])


@device_function
def plan_commands(
    index: int,
    objects: np.ndarray,
    rows: np.ndarray,
    player_indices: np.ndarray,
    action: np.ndarray,
    params: np.ndarray,
) -> None:
    """`objects` are the matches or the agents' beliefs. Each of `rows` has one action for each of `player_indices`."""
    first = index * len(player_indices)
    simulator.plan_commands(objects, rows[index : index + 1], player_indices, action[first:], params[first:])


@device_function
def plan_from_beliefs(
    index: int,
    objects: np.ndarray,
    matches: np.ndarray,
    player_indices: np.ndarray,
    beliefs: np.ndarray,
    trackers: np.ndarray,
    rows: np.ndarray,
    action: np.ndarray,
    params: np.ndarray,
) -> None:
    """`rows` is 0, 1, 2 and so on, with an entry for each agent."""
    for i in range(len(player_indices)):
        row = matches[index] * len(player_indices) + i
        simulator.plan_commands(beliefs, rows[row : row + 1], player_indices[i : i + 1], action[row:], params[row:])
    partial_observation.control_necks(objects, matches[index : index + 1], player_indices, beliefs, trackers)


@device_function
def step_match(
    index: int,
    objects: np.ndarray,
    trials: np.ndarray,
    rules: np.ndarray,
    rng_states: np.ndarray,
    player_indices: np.ndarray,
    feature_set: int,
    is_planned: int,
    commands: np.ndarray,
    action: np.ndarray,
    params: np.ndarray,
    obs: np.ndarray,
    final_obs: np.ndarray,
    rewards: np.ndarray,
    outcomes: np.ndarray,
) -> None:
    row = index * len(player_indices)
    simulator.step_all(
        objects[index : index + 1], trials[index:], rules, rng_states[index:], player_indices, feature_set,
        is_planned != 0, commands[index], action[row:], params[row:], index >= 0,
        obs[row:], final_obs[row:], rewards[row:], outcomes[row:],
    )  # fmt: skip


@device_function
def observe_match(
    index: int,
    objects: np.ndarray,
    matches: np.ndarray,
    player_indices: np.ndarray,
    beliefs: np.ndarray,
    trackers: np.ndarray,
    rng_states: np.ndarray,
    is_first: np.ndarray,
    feature_set: int,
    detections: np.ndarray,
    messages: np.ndarray,
    obs: np.ndarray,
) -> None:
    partial_observation.observe_all(
        objects, matches[index : index + 1], player_indices, beliefs, trackers, rng_states, is_first, feature_set,
        detections[index], messages[index], obs,
    )  # fmt: skip


@device_function
def write_global_state(index: int, objects: np.ndarray, trials: np.ndarray, out: np.ndarray) -> None:
    global_state.write_states(objects[index : index + 1], trials[index:], out[index:])
