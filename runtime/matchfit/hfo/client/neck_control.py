"""The view direction of a player without full state."""

import math

import numpy as np

from matchfit.envs.kernels.jit import Record, device_function, kernel
from matchfit.hfo.client.tracking import BALL_TIMEOUT, DIRECTIONS, HALF_VIEW
from matchfit.hfo.game import world as w
from matchfit.hfo.game.landmarks import PROXIMITY_RADIUS
from matchfit.hfo.player.actions import Command
from matchfit.hfo.player.skills.vectors import from_angle, get_next_pos, get_pos, get_vel, norm

_MAX_NECK_ANGLE = math.radians(90)
_NECK_ANGLES = np.radians(sorted(range(-90, 91, 15), key=abs))
_SEARCH_PATTERN = np.array([0, 1, -1, 2, -2, 3])  # For a lost ball, in view widths from its estimate.
_MIN_VIEW_COSINE = math.cos(0.8 * HALF_VIEW)
_WATCH_RADIUS = 6.0  # A ball within this distance is kept in view, unless it is sensed anyway.


@device_function
def _get_angle(vector: complex) -> float:
    return math.atan2(vector.imag, vector.real)


@device_function
def _find_oldest_direction(objects: np.ndarray, player_index: int, tracker: Record, body_angle: float) -> float:
    """Return the reachable direction that was seen least recently. One with a known player counts three times."""
    best_direction = body_angle
    best_score = -1
    for i in range(len(DIRECTIONS)):
        age = tracker.direction_ages[i]
        for other_index in range(1, len(objects)):
            bearing = _get_angle(get_pos(objects[other_index]) - get_pos(objects[player_index]))
            if other_index != player_index and abs(w.wrap_angle(bearing - DIRECTIONS[i])) < HALF_VIEW / 2:
                age = 3 * max(tracker.direction_ages[i], min(tracker.ages[other_index], 3))
        if age > best_score and abs(w.wrap_angle(DIRECTIONS[i] - body_angle)) < _MAX_NECK_ANGLE + HALF_VIEW / 2:
            best_direction = DIRECTIONS[i]
            best_score = age
    return best_direction


@device_function
def _get_information_gain(objects: np.ndarray, player_index: int, tracker: Record, face: float) -> float:
    """Score a view in the direction `face`. The ball counts most, and a player by its proximity to the ball."""
    position = get_next_pos(objects[player_index])
    direction_age = tracker.direction_ages[int(w.round_to_even(face / HALF_VIEW)) % len(DIRECTIONS)]
    to_local = from_angle(-face)
    gain = 0.0
    for i in range(len(objects)):
        offset = get_next_pos(objects[i]) - position
        in_view = (offset * to_local).real > _MIN_VIEW_COSINE * norm(offset)
        if i == 0:
            gain += in_view * (1.0 if norm(offset) < PROXIMITY_RADIUS - 0.5 else 3.0 * (1 + tracker.ages[0]) ** 2)
        elif i != player_index:
            weight = 15 / (5 + min(w.get_distance(objects[i], objects[0]), 25.0))
            gain += weight * in_view * (1 + min(tracker.ages[i], direction_age + 1, 8))
            gain += weight * 0.3 * min(direction_age, 10) * (tracker.ages[i] > 8)
    return gain


@device_function
def _find_best_direction(objects: np.ndarray, player_index: int, tracker: Record, body_angle: float) -> float:
    best = body_angle
    best_score = -1.0
    for i in range(len(_NECK_ANGLES)):
        gain = _get_information_gain(objects, player_index, tracker, body_angle + _NECK_ANGLES[i])
        if gain > best_score:
            best = body_angle + _NECK_ANGLES[i]
            best_score = gain
    return best


@kernel
def control_neck(
    objects: np.ndarray, player_index: int, trackers: np.ndarray, command: Command, may_search: bool
) -> tuple[Command, float]:
    """Return the body command, which turns to a lost ball if `may_search`, and the degrees to turn the neck."""
    player = objects[player_index]
    tracker = trackers[0]
    command_type, power, degrees = command
    ball_offset = get_next_pos(objects[0]) - get_next_pos(player)
    face = _get_angle(ball_offset)
    inertia = 1 + w.INERTIA * norm(get_vel(player))
    is_lost = tracker.ages[0] >= BALL_TIMEOUT
    if is_lost:
        face += 1.9 * HALF_VIEW * _SEARCH_PATTERN[(tracker.ages[0] - BALL_TIMEOUT - 1) % len(_SEARCH_PATTERN)]
        if may_search and not player.frozen:
            command_type, power = w.TURN, 0.0
            degrees = w.clip(math.degrees(w.wrap_angle(face - player.angle)) * inertia, -180.0, 180.0)
    body_angle = player.angle + (math.radians(degrees) / inertia if command_type == w.TURN else 0.0)
    is_sensed = norm(ball_offset) < PROXIMITY_RADIUS - 0.5
    if is_lost and not may_search:
        face = _find_oldest_direction(objects, player_index, tracker, body_angle)
    elif not is_lost:
        if tracker.is_scanning and tracker.ages[0] == 0 and (is_sensed or norm(ball_offset) > _WATCH_RADIUS):
            face = _find_oldest_direction(objects, player_index, tracker, body_angle)
        elif len(objects) > 3 and not tracker.is_scanning:
            face = _find_best_direction(objects, player_index, tracker, body_angle)
        elif command_type == w.KICK:
            face = player.angle + math.radians(degrees)
        elif len(objects) > 2:  # Also keep the last opponent in view, or only it while the ball is sensed.
            max_offset = math.pi if is_sensed else 0.7 * HALF_VIEW
            bearing = _get_angle(get_pos(objects[len(objects) - 1]) - get_next_pos(player))
            face += w.clip(w.wrap_angle(bearing - face), -max_offset, max_offset)
    tracker.type, tracker.power, tracker.degrees = command_type, power, degrees
    neck = w.clip(w.wrap_angle(face - body_angle), -_MAX_NECK_ANGLE, _MAX_NECK_ANGLE)
    return (command_type, power, degrees), math.degrees(neck - tracker.neck)
