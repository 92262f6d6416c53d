"""Estimation of the match from `see` and `sense_body`, for servers that send no full state.

In each cycle the simulator's physics predicts the belief, and then the detections correct it.
"""

import math

import numpy as np

from matchfit.envs.kernels.jit import Record, device_function, kernel
from matchfit.hfo.client import ball_filter, kalman, localization
from matchfit.hfo.game import physics
from matchfit.hfo.game import visual_sensor as s
from matchfit.hfo.game import world as w
from matchfit.hfo.game.landmarks import PROXIMITY_RADIUS
from matchfit.hfo.player.skills.vectors import get_pos, get_vel, norm, to_unit

HALF_VIEW = math.radians(30)
DIRECTIONS = np.arange(12) * HALF_VIEW
PLAYER_TIMEOUT = 30  # cycles
BALL_TIMEOUT = 3  # Cycles without a detection.
_EXTRAPOLATION_CYCLES = 5  # For this long, an unseen player is assumed to keep its velocity.
_ASSOCIATION_RADIUS = 5.0  # A player of unknown team is associated with an estimate within this distance.
TRACKER = np.dtype([
    ("neck", "f8"),
    ("pose", kalman.FILTER),
    ("ball", kalman.FILTER),
    ("type", "i8"), ("power", "f8"), ("degrees", "f8"),  # The last command that was sent.
    ("attention_index", "i8"), ("heard", "i8"),  # The teammate that it listens to, and the one heard in this cycle.
    ("is_scanning", "i8"),  # Whether it sometimes looks away from the ball, to track the other players.
    ("view_width", "i8"),  # 0 is narrow, 1 is normal, and 2 is wide.
    ("ages", "i8", 23),  # The cycles since each object was seen.
    ("direction_ages", "i8", len(DIRECTIONS)),
])  # fmt: skip


@device_function
def _set_motion(obj: Record, point: complex, velocity: complex) -> None:
    obj.x, obj.y = point.real, point.imag
    obj.vx, obj.vy = velocity.real, velocity.imag


@kernel
def reset_belief(objects: np.ndarray, trackers: np.ndarray, keeps_ball: bool) -> None:
    """Reset the belief to the typical start of a trial."""
    tracker = trackers[0]
    _set_motion(objects[0], get_pos(objects[0]) if keeps_ball else 5 + 0j, 0j)
    tracker.ages[0] = BALL_TIMEOUT
    for i in range(1, len(objects)):
        obj = objects[i]
        default_position = complex(47 if obj.side == w.DEFENSE else 5, i - 1)
        _set_motion(obj, complex(w.HALF_LENGTH, 0) if obj.is_goalie else default_position, 0j)
        obj.stamina, obj.effort, obj.recovery, obj.capacity = w.STAMINA_MAX, 1.0, 1.0, w.STAMINA_CAPACITY
        tracker.ages[i] = PLAYER_TIMEOUT
    for i in range(len(DIRECTIONS)):
        tracker.direction_ages[i] = PLAYER_TIMEOUT
    localization.reset_pose(tracker.pose)
    ball_filter.reset_estimate(tracker.ball)
    tracker.heard = 0
    tracker.type = w.IDLE


@kernel
def predict_belief(objects: np.ndarray, player_index: int, trackers: np.ndarray, rng_state: np.ndarray) -> None:
    """Advance by one cycle without noise. This player acts, and recently seen players keep their velocity."""
    tracker = trackers[0]
    is_contested = ball_filter.is_contested(objects, player_index)
    is_executed = physics.execute_command(
        objects, objects[player_index], tracker.type, tracker.power, tracker.degrees, 0.0, rng_state[0]
    )
    for i in range(1, len(objects)):
        if i != player_index and tracker.ages[i] < _EXTRAPOLATION_CYCLES:
            objects[i].ax = objects[i].vx * (1 / w.PLAYER_DECAY - 1)
            objects[i].ay = objects[i].vy * (1 / w.PLAYER_DECAY - 1)
    physics.advance_cycle(objects, 0.0, rng_state[0])
    localization.predict(tracker.pose, math.radians(tracker.degrees) * (tracker.type == w.TURN))
    kick_power = tracker.power * (is_executed and tracker.type == w.KICK)
    ball_filter.predict(
        objects[0], tracker.ball, kick_power, (is_contested and not kick_power) or tracker.type == w.TACKLE
    )
    tracker.heard = 0
    tracker.type = w.IDLE


@device_function
def _estimate_velocity(player: Record, detection: Record, offset: complex) -> complex:
    """Return an object's velocity, from the rates of change of its distance and direction."""
    tangential = math.radians(detection.values[s.DIRECTION_CHANGE]) * norm(offset)
    return get_vel(player) + complex(detection.values[s.DISTANCE_CHANGE], tangential) * to_unit(offset)


@device_function
def _update_player(objects: np.ndarray, player_index: int, tracker: Record, detection: Record, face: float) -> None:
    """A player whose number is not visible is associated with the nearest candidate."""
    player = objects[player_index]
    offset = localization.get_offset(detection, face)
    point = get_pos(player) + offset
    side = player.side if detection.type == s.TEAMMATE else -player.side
    match_index = 0
    min_distance = math.inf if detection.type != s.PLAYER else _ASSOCIATION_RADIUS
    for i in range(1, len(objects)):
        is_candidate = detection.type == s.PLAYER or objects[i].side == side
        is_candidate &= detection.identifier in (0, objects[i].number)
        if is_candidate and tracker.ages[i] > 0 and norm(get_pos(objects[i]) - point) < min_distance:
            match_index = i
            min_distance = norm(get_pos(objects[i]) - point)
    if not match_index:
        return
    other = objects[match_index]
    if detection.type == s.TEAMMATE and match_index == tracker.heard:  # Its own message was more precise.
        tracker.ages[match_index] = 0
        return
    if tracker.ages[match_index] < _EXTRAPOLATION_CYCLES:  # The distance is quantized, so prefer the predicted one.
        max_error = norm(offset) * s.MOVING_STEP / 2
        point += 0.7 * w.clip(w.get_distance(player, other) - norm(offset), -max_error, max_error) * to_unit(offset)
    tracker.ages[match_index] = 0
    prior_velocity = get_vel(other) if norm(offset) <= PROXIMITY_RADIUS + 0.2 else 0j
    has_rates = detection.count > s.DIRECTION_CHANGE
    _set_motion(other, point, _estimate_velocity(player, detection, offset) if has_rates else prior_velocity)
    if detection.count > s.BODY_DIRECTION:
        other.angle = w.wrap_angle(face + math.radians(detection.values[s.BODY_DIRECTION]))
        other.frozen = 2 * detection.is_tackling


@kernel
def correct_belief(
    objects: np.ndarray, player_index: int, trackers: np.ndarray, senses: tuple[float, ...], detections: np.ndarray
) -> None:
    """Correct the belief with a cycle's `sense_body` values and detections."""
    player = objects[player_index]
    tracker = trackers[0]
    player.stamina, player.effort, player.capacity, speed, heading, neck = senses
    tracker.neck = math.radians(neck)
    face = localization.update_pose(player, tracker.pose, tracker.neck, speed, heading, detections)

    for i in range(len(objects)):
        tracker.ages[i] = 0 if i == player_index else tracker.ages[i] + 1
    for i in range(len(DIRECTIONS)):
        in_view = (
            len(detections) > 0 and abs(w.wrap_angle(DIRECTIONS[i] - face)) < (0.85 + tracker.view_width) * HALF_VIEW
        )
        tracker.direction_ages[i] = 0 if in_view else tracker.direction_ages[i] + 1
    for i in range(len(detections)):
        if detections[i].type == s.BALL:
            ball_filter.update_estimate(objects[0], tracker.ball, player, detections[i], face)
            tracker.ages[0] = 0
        elif detections[i].type in (s.TEAMMATE, s.OPPONENT):
            _update_player(objects, player_index, tracker, detections[i], face)
    for i in range(len(detections)):
        if detections[i].type == s.PLAYER:
            _update_player(objects, player_index, tracker, detections[i], face)
    for i in range(1, len(objects)):
        objects[i].is_unknown = tracker.is_scanning and tracker.ages[i] >= PLAYER_TIMEOUT
