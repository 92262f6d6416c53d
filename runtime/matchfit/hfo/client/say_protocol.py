"""The `say` messages of teammates without full state: each one's prediction of the match in the next cycle."""

import numpy as np

from matchfit.envs.kernels.jit import device_function, kernel
from matchfit.hfo.game import world as w

_PREFIX = "* "
_BALL_SIZE = 16  # The covariance of the ball's position and velocity, which comes first.
_OBJECT_SIZE = 6  # Position, velocity, angle, and the cycles since the object was seen.
_MAX_VALUE = 1e5
_ERROR_PER_METER, _ERROR_PER_CYCLE = 0.03, 0.3  # Of another player's position, in meters.
_FRAME_VARIANCE = 0.03**2  # The variance between two players' localization errors.


def get_message_size(object_count: int) -> int:
    return _BALL_SIZE + _OBJECT_SIZE * object_count


def encode_message(objects: np.ndarray, player_index: int, trackers: np.ndarray) -> str:
    """Return the message: the speaker's index, and then the values of its belief."""
    values = np.empty(get_message_size(len(objects)))
    write_values(objects, trackers, values)
    return _PREFIX + " ".join(f"{value:.4g}" for value in [player_index, *values.tolist()])


def merge_message(text: str, objects: np.ndarray, player_index: int, trackers: np.ndarray) -> None:
    """Merge a teammate's message into the belief. Raise ValueError if `text` is not a belief about this match."""
    speaker, *numbers = np.array(text.removeprefix(_PREFIX).split(), np.float64).tolist()
    values = np.reshape(numbers, get_message_size(len(objects)))
    if not (text.startswith(_PREFIX) and 0 < speaker < len(objects) and (np.abs(values) < _MAX_VALUE).all()):
        raise ValueError(text)
    merge_values(objects, player_index, trackers, int(speaker), values)


@kernel
def select_speaker(objects: np.ndarray, player_index: int) -> int:
    """Return the teammate nearest to the ball, or 0. A player hears only one teammate in a cycle."""
    best = 0
    for i in range(1, len(objects)):
        is_teammate = i != player_index and objects[i].side == objects[player_index].side
        if is_teammate and (
            not best or w.get_distance(objects[i], objects[0]) < w.get_distance(objects[best], objects[0])
        ):
            best = i
    return best


@kernel
def write_values(objects: np.ndarray, trackers: np.ndarray, values: np.ndarray) -> None:
    for i in range(_BALL_SIZE):
        values[i] = trackers[0].ball.covariance[i // 4, i % 4]
    for i in range(len(objects)):
        obj, row = objects[i], values[_BALL_SIZE + _OBJECT_SIZE * i :]
        row[0], row[1], row[2], row[3], row[4] = obj.x, obj.y, obj.vx, obj.vy, obj.angle
        row[5] = trackers[0].ages[i]


@device_function
def _estimate_error(distance: float, age: float) -> float:
    return _ERROR_PER_METER * distance + _ERROR_PER_CYCLE * age


@device_function
def _merge_covariance(covariance: np.ndarray, values: np.ndarray) -> bool:
    """If the speaker's estimate of the ball is more precise, copy its covariance and return True."""
    gain = -2 * _FRAME_VARIANCE
    for i in range(4):
        gain += (covariance[i, i] - values[5 * i]) * (1 if i < 2 else 4)
    if gain > 0:
        for i in range(_BALL_SIZE):
            covariance[i // 4, i % 4] = values[i] * (1.001 if i % 5 == 0 else 1.0) + _FRAME_VARIANCE * (i in (0, 5))
    return gain > 0


@kernel
def merge_values(
    objects: np.ndarray, player_index: int, trackers: np.ndarray, speaker: int, values: np.ndarray
) -> None:
    """For each object, keep the more precise of the two estimates. Call it before the cycle's detections."""
    tracker = trackers[0]
    tracker.heard = speaker
    speaker_row = values[_BALL_SIZE + _OBJECT_SIZE * speaker :]
    for i in range(len(objects)):
        obj, row = objects[i], values[_BALL_SIZE + _OBJECT_SIZE * i :]
        if i:
            speaker_error = _estimate_error(w.get_length(row[0] - speaker_row[0], row[1] - speaker_row[1]), row[5])
            is_better = i == speaker or speaker_error < _estimate_error(
                w.get_distance(obj, objects[player_index]), tracker.ages[i]
            )
        else:
            is_better = _merge_covariance(tracker.ball.covariance, values)
        if is_better and i != player_index:
            obj.x, obj.y, obj.vx, obj.vy, obj.angle = row[0], row[1], row[2], row[3], row[4]
            tracker.ages[i] = min(tracker.ages[i], int(row[5]))
