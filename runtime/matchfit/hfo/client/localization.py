"""Self-localization: an extended Kalman filter of x, y and the face direction, from flags and lines."""

import math

import numpy as np

from matchfit.envs.kernels.jit import Record, device_function
from matchfit.hfo.client import kalman
from matchfit.hfo.game import visual_sensor as s
from matchfit.hfo.game import world as w
from matchfit.hfo.game.landmarks import FLAGS, LINES
from matchfit.hfo.player.skills.vectors import from_angle, get_pos, get_vel, norm

DEGREE = math.radians(1)
_STEP_VARIANCE, _COLLISION_VARIANCE, _RESET_VARIANCE = 0.01**2, 0.3**2, 1.0
_NOISE_INFLATION = 3.0  # A flag's quantization errors are correlated between cycles, so their variance is scaled.
_RESET_DISTANCE = 2.0  # If a flag disagrees by more meters than this, the filter restarts from that flag.
_FLAGS = np.array(list(FLAGS.values()), complex)
_LINE_NORMALS = np.array([outward for outward, _ in LINES.values()])


@device_function
def get_offset(detection: Record, face: float) -> complex:
    return detection.values[s.DISTANCE] * from_angle(face + math.radians(detection.values[s.DIRECTION]))


@device_function
def _estimate_face(detections: np.ndarray, expected: float) -> float:
    """A line's direction determines the face direction, up to 180° if the line is seen from outside the pitch."""
    line = first_flag = last_flag = -1
    for i in range(len(detections)):
        if detections[i].type == s.FLAG:
            first_flag = i if first_flag < 0 else first_flag
            last_flag = i
        elif detections[i].type == s.LINE and (
            line < 0 or detections[i].values[s.DISTANCE] > detections[line].values[s.DISTANCE]
        ):
            line = i
    if line < 0:
        return math.nan
    line_angle = math.radians(detections[line].values[s.DIRECTION])
    face = _LINE_NORMALS[detections[line].identifier] - line_angle + math.copysign(math.pi / 2, line_angle)
    if first_flag == last_flag:
        return face + math.pi * (abs(w.wrap_angle(face - expected)) > math.pi / 2)
    baseline = _FLAGS[detections[first_flag].identifier] - _FLAGS[detections[last_flag].identifier]
    measured_baseline = get_offset(detections[first_flag], face) - get_offset(detections[last_flag], face)
    return face + math.pi * ((baseline * measured_baseline.conjugate()).real < 0)


@device_function
def _update_from_flag(pose: Record, detection: Record, position: complex, face: float) -> None:
    offset = _FLAGS[detection.identifier] - position
    distance = max(norm(offset), 0.5)
    dx, dy = offset.real / distance, offset.imag / distance
    rotated = offset * from_angle(-face - math.radians(detection.values[s.DIRECTION]))
    noise = kalman.get_rounding_noise(s.LANDMARK_STEP * distance) + kalman.get_rounding_noise(0.1)
    kalman.apply_measurement(
        pose, (-dx, -dy, 0.0, 0.0), detection.values[s.DISTANCE] - distance, _NOISE_INFLATION * noise
    )
    kalman.apply_measurement(
        pose,
        (dy / distance, -dx / distance, -1.0, 0.0),
        -rotated.imag / distance,
        _NOISE_INFLATION * kalman.get_rounding_noise(DEGREE),
    )


@device_function
def update_pose(
    player: Record, pose: Record, neck: float, speed: float, heading: float, detections: np.ndarray
) -> float:
    """Correct the player's own state, given its sensed `speed` and `heading` in degrees. Return the face direction."""
    face = player.angle + neck
    line_face = _estimate_face(detections, face)
    if abs(w.wrap_angle(line_face - face)) > 0.75 * DEGREE:  # The main cause is a turn's noise.
        face = line_face
        for i in range(4):
            pose.covariance[2, i] = pose.covariance[i, 2] = kalman.get_rounding_noise(DEGREE) * (i == 2)
    velocity = speed * from_angle(face + math.radians(heading))
    has_collided = player.hit_ball or player.hit_player or player.hit_post
    position = get_pos(player) + (not has_collided) * (velocity - get_vel(player)) * (1 / w.PLAYER_DECAY)
    pose.covariance[0, 0] += _COLLISION_VARIANCE if has_collided else _STEP_VARIANCE
    pose.covariance[1, 1] += _COLLISION_VARIANCE if has_collided else _STEP_VARIANCE

    for i in range(len(detections)):
        if detections[i].type == s.FLAG:
            flag_position = _FLAGS[detections[i].identifier] - get_offset(detections[i], face)
            if norm(flag_position - position) > _RESET_DISTANCE:
                position = flag_position
                kalman.reset_filter(pose, (_RESET_VARIANCE, _RESET_VARIANCE, kalman.get_rounding_noise(DEGREE), 0.0))
            break
    for i in range(len(detections)):
        if detections[i].type == s.FLAG:
            _update_from_flag(pose, detections[i], position, face)
    dx, dy, turn, _ = kalman.pop_correction(pose)
    player.x, player.y = position.real + dx, position.imag + dy
    player.vx, player.vy = velocity.real, velocity.imag
    player.angle = w.wrap_angle(face + turn - neck)
    return face + turn


@device_function
def predict(pose: Record, turn: float) -> None:
    """Add the process noise of a command to turn by `turn` radians."""
    pose.covariance[2, 2] += min(kalman.get_rounding_noise(2 * w.PLAYER_NOISE * turn), DEGREE**2) + (0.01 * DEGREE) ** 2


@device_function
def reset_pose(pose: Record) -> None:
    kalman.reset_filter(pose, (_RESET_DISTANCE**2, _RESET_DISTANCE**2, DEGREE**2, 0.0))
