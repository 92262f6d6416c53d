"""The visual sensor and its quantization. The formulas are those of the RoboCup Soccer Simulator's manual."""

import math
from typing import cast

import numpy as np

from matchfit.envs.kernels.jit import Record, device_function
from matchfit.envs.kernels.rng import uniform
from matchfit.hfo.game import world as w
from matchfit.hfo.game.landmarks import FLAGS, LINES, PROXIMITY_RADIUS

# A SENSED_FLAG is near but outside the view cone, so it has no name. A PLAYER's team is unknown.
FLAG, LINE, SENSED_FLAG, OTHER, BALL, TEAMMATE, OPPONENT, PLAYER = cast(list[int], np.arange(8))
DETECTION = np.dtype([
    ("type", "i8"),
    ("identifier", "i8"),  # A flag's or a line's index, or a player's number if it is visible.
    ("count", "i8"),  # The number of valid values.
    ("values", "f8", 5),
    ("is_tackling", "i8"),
    ("in_view", "i8"), ("player_index", "i8"),  # Only the server uses these.
])  # fmt: skip
DISTANCE, DIRECTION, DISTANCE_CHANGE, DIRECTION_CHANGE, BODY_DIRECTION = range(5)
MAX_DETECTIONS = 100

LANDMARK_STEP, MOVING_STEP = 0.01, 0.1  # The quantization steps of a distance's logarithm.
CHANGE_STEP = 0.02  # The quantization step of a distance's rate of change, relative to the distance.
# Over _FADE_LENGTH beyond each range, the probability of losing the details, or the team, rises from 0 to 1.
_DETAIL_RANGE, _TEAM_RANGE, _FADE_LENGTH = 20.0, 40.0, 20.0

_FLAG_POSITIONS = np.array([(position.real, position.imag) for position in FLAGS.values()])
_LINE_POSITIONS = np.array(list(LINES.values()))


@device_function
def _quantize(value: float, step: float) -> float:
    return w.round_to_even(value / step) * step


@device_function
def round_to_degrees(angle: float) -> float:
    return w.round_to_even(math.degrees(w.wrap_angle(angle)))


@device_function
def sense_motion(player: Record, face: float) -> tuple[float, float]:
    """Return a player's speed, and its direction relative to `face`, quantized as in `sense_body`."""
    speed = w.round_to_even(100 * w.get_length(player.vx, player.vy)) / 100
    return speed, round_to_degrees(math.atan2(player.vy, player.vx) - face)


@device_function
def _measure_object(
    detection: Record,
    offset: tuple[float, float],
    velocity: tuple[float, float],
    face: float,
    step: float,
    has_details: bool,
) -> None:
    """Write an object's distance and direction, and their rates of change. `velocity` is relative to the observer."""
    (x, y), (vx, vy) = offset, velocity
    true_distance = max(w.get_length(x, y), 1e-10)
    distance = _quantize(math.exp(_quantize(math.log(true_distance + 1e-10), step)), 0.1)
    detection.values[DISTANCE] = distance
    detection.values[DIRECTION] = round_to_degrees(math.atan2(y, x) - face)
    detection.values[DISTANCE_CHANGE] = distance * _quantize((vx * x + vy * y) / true_distance**2, CHANGE_STEP)
    detection.values[DIRECTION_CHANGE] = _quantize(math.degrees((vy * x - vx * y) / true_distance**2), 0.1)
    detection.count = 1 + (DIRECTION_CHANGE if has_details else DIRECTION)
    detection.is_tackling = False


@device_function
def _detect_flags(out: np.ndarray, player: Record, face: float, half_angle: float, rng_state: Record) -> int:
    count = 0
    face_x, face_y, min_cosine = math.cos(face), math.sin(face), math.cos(half_angle)
    for i in range(len(_FLAG_POSITIONS)):
        x, y = _FLAG_POSITIONS[i, 0] - player.x, _FLAG_POSITIONS[i, 1] - player.y
        distance = w.get_length(x, y)
        in_view = x * face_x + y * face_y > distance * min_cosine
        if in_view or distance <= PROXIMITY_RADIUS:
            has_details = in_view and distance < _DETAIL_RANGE + uniform(rng_state, 0.0, _FADE_LENGTH)
            _measure_object(out[count], (x, y), (-player.vx, -player.vy), face, LANDMARK_STEP, has_details)
            out[count].type = FLAG if in_view else SENSED_FLAG
            out[count].identifier = i
            count += 1
    return count


@device_function
def _detect_objects(
    out: np.ndarray, objects: np.ndarray, player_index: int, face: float, half_angle: float, rng_state: Record
) -> int:
    count = 0
    player = objects[player_index]
    face_x, face_y, min_cosine = math.cos(face), math.sin(face), math.cos(half_angle)
    for i in range(len(objects)):
        other, detection = objects[i], out[count]
        x, y = other.x - player.x, other.y - player.y
        distance = w.get_length(x, y)
        in_view = x * face_x + y * face_y > distance * min_cosine
        if i == player_index or not (in_view or distance <= PROXIMITY_RADIUS):
            continue
        noisy_distance = distance - uniform(rng_state, 0.0, _FADE_LENGTH)
        has_details = in_view and noisy_distance < _DETAIL_RANGE
        _measure_object(detection, (x, y), (other.vx - player.vx, other.vy - player.vy), face, MOVING_STEP, has_details)
        detection.type = PLAYER if i else BALL
        detection.identifier = 0
        detection.in_view = in_view
        detection.player_index = i
        if i and in_view and noisy_distance < _TEAM_RANGE:
            detection.type = TEAMMATE if other.side == player.side else OPPONENT
        if i and has_details:
            detection.identifier = other.number
            detection.values[BODY_DIRECTION] = round_to_degrees(other.angle - face)
            detection.count = 1 + BODY_DIRECTION
            detection.is_tackling = other.frozen > 0
        count += 1
    return count


@device_function
def _detect_lines(out: np.ndarray, player: Record, face: float) -> int:
    """Detect the lines that the center of the view cone crosses."""
    count = 0
    for i in range(len(_LINE_POSITIONS)):
        outward, line = _LINE_POSITIONS[i, 0], _LINE_POSITIONS[i, 1]
        normal = player.x * math.cos(outward) + player.y * math.sin(outward)  # The line is at normal = line.
        tangent = player.y * math.cos(outward) - player.x * math.sin(outward)
        angle = w.wrap_angle(outward - face)
        distance = (line - normal) / math.cos(angle)
        if distance > 0 and abs(tangent - distance * math.sin(angle)) <= w.HALF_LENGTH + w.HALF_WIDTH - line:
            out[count].type = LINE
            out[count].identifier = i
            out[count].count = 1 + DIRECTION
            out[count].values[DISTANCE] = _quantize(distance, 0.1)
            out[count].values[DIRECTION] = w.round_to_even(math.degrees(w.wrap_angle(2 * angle + math.pi) / 2))
            count += 1
    return count


@device_function
def detect_all(
    out: np.ndarray, objects: np.ndarray, player_index: int, face: float, half_angle: float, rng_state: Record
) -> int:
    """Fill `out` with the detections of the player at `player_index`, and return their count."""
    count = _detect_flags(out, objects[player_index], face, half_angle, rng_state)
    count += _detect_objects(out[count:], objects, player_index, face, half_angle, rng_state)
    return count + _detect_lines(out[count:], objects[player_index], face)
