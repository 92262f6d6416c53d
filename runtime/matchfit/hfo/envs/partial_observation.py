"""Agents without full state in the simulator. They use the same estimation and messages as on a server."""

import math

import numpy as np

from matchfit.envs.kernels.jit import Record, device_function, kernel
from matchfit.hfo import simulator
from matchfit.hfo.client import neck_control, say_protocol, tracking
from matchfit.hfo.game import visual_sensor
from matchfit.hfo.game import world as w
from matchfit.hfo.game.task import Task, make_objects
from matchfit.hfo.player.feature_sets import write_features


class PartialObservationModel:
    """`beliefs` and `tracks` have a row for each agent. With mixed senses, every other match has full state."""

    def __init__(self, task: Task, objects: np.ndarray, rng_states: np.ndarray) -> None:
        player_indices = task.get_agent_indices()
        numbers = (objects[0]["number"][objects[0]["side"] == side].tolist() for side in (w.OFFENSE, w.DEFENSE))
        self.beliefs = np.tile(make_objects(*numbers), (len(objects) * len(player_indices), 1))
        self.trackers = np.zeros(len(self.beliefs), tracking.TRACKER)
        self.matches = np.arange(0, len(objects), 2 if task.senses == "mixed" else 1)
        self._player_indices = player_indices
        self._arrays = objects, self.matches, player_indices, self.beliefs, self.trackers
        self._rng_states = rng_states
        self._feature_set = task.feature_set
        self.detections = np.zeros(visual_sensor.MAX_DETECTIONS, visual_sensor.DETECTION)
        self.messages = np.zeros((len(player_indices), say_protocol.get_message_size(objects.shape[1])))

    def reset(self, obs: np.ndarray) -> None:
        self.beliefs["angle"] = self.beliefs["frozen"] = self.trackers["neck"] = 0
        self.observe(np.ones(len(obs), bool), obs)

    def plan_actions(self, action_table: np.ndarray | None, action_indices: np.ndarray, params: np.ndarray) -> None:
        """Convert each agent's action to a body command, based on its belief."""
        for i in range(len(self._player_indices)):
            rows = self.matches * len(self._player_indices) + i
            simulator.plan_actions(
                self.beliefs, rows, self._player_indices[i : i + 1], action_table, action_indices[rows], params[rows]
            )
        control_necks(*self._arrays)

    def observe(self, is_first: np.ndarray, obs: np.ndarray) -> None:
        """Update the beliefs after a cycle, and write their features to `obs`. `is_first` marks new trials."""
        observe_all(*self._arrays, self._rng_states, is_first, self._feature_set, self.detections, self.messages, obs)


@kernel
def control_necks(
    objects: np.ndarray, matches: np.ndarray, player_indices: np.ndarray, beliefs: np.ndarray, trackers: np.ndarray
) -> None:
    for match_index in matches:
        for i, index in enumerate(player_indices):
            row = match_index * len(player_indices) + i
            player = objects[match_index, index]
            command, turn = neck_control.control_neck(
                beliefs[row], index, trackers[row:], simulator.get_planned_command(beliefs[row, index]), True
            )
            player.planned_type, player.planned_power, player.planned_degrees = command
            trackers[row].attention_index = say_protocol.select_speaker(beliefs[row], index)
            trackers[row].neck += math.radians(w.round_to_even(turn))


@device_function
def _read_sensors(
    objects: np.ndarray,
    player_index: int,
    belief: np.ndarray,
    trackers: np.ndarray,
    detections: np.ndarray,
    rng_state: Record,
) -> None:
    """Correct a belief with the contents of the player's `sense_body` and `see` messages."""
    player, estimate = objects[player_index], belief[player_index]
    estimate.frozen = player.frozen
    estimate.hit_ball, estimate.hit_player, estimate.hit_post = player.hit_ball, player.hit_player, player.hit_post
    face = player.angle + trackers[0].neck
    speed, heading = visual_sensor.sense_motion(player, face)
    senses = player.stamina, player.effort, player.capacity, speed, heading, math.degrees(trackers[0].neck)
    count = visual_sensor.detect_all(detections, objects, player_index, face, tracking.HALF_VIEW, rng_state)
    tracking.correct_belief(belief, player_index, trackers, senses, detections[:count])


@kernel
def observe_all(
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
    for match_index in matches:
        first_row = match_index * len(player_indices)
        for i, index in enumerate(player_indices):
            if is_first[first_row]:
                tracking.reset_belief(beliefs[first_row + i], trackers[first_row + i :], keeps_ball=False)
                beliefs[first_row + i, index].action_succeeded = False
            else:
                tracking.predict_belief(
                    beliefs[first_row + i], index, trackers[first_row + i :], rng_states[match_index:]
                )
                say_protocol.write_values(beliefs[first_row + i], trackers[first_row + i :], messages[i])
        for i, index in enumerate(player_indices):
            belief, own_trackers = beliefs[first_row + i], trackers[first_row + i :]
            for j, speaker in enumerate(player_indices):
                if speaker == own_trackers[0].attention_index and not is_first[first_row]:
                    say_protocol.merge_values(belief, index, own_trackers, speaker, messages[j])
            _read_sensors(objects[match_index], index, belief, own_trackers, detections, rng_states[match_index])
            write_features(belief, index, feature_set, obs[first_row + i])
