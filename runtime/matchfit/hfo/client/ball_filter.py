"""A Kalman filter of the ball's x, y, vx and vy.

A detection's direction is far more precise than its distance. The filter models that, so two views triangulate.
"""

import math

import numpy as np

from matchfit.envs.kernels.jit import Record, device_function
from matchfit.hfo.client import kalman
from matchfit.hfo.client.localization import DEGREE
from matchfit.hfo.game import visual_sensor as s
from matchfit.hfo.game import world as w
from matchfit.hfo.player.skills.vectors import from_angle, get_pos, get_vel, norm

_UNKNOWN_POSITION, _UNKNOWN_VELOCITY = 100.0, 1.0  # Variances.
_OWN_DRIFT = 0.01**2  # The variance of the player's own position between cycles.
_CONTEST_RADIUS = w.REACH + 0.2  # Another player within this distance may have kicked the ball.
_INNOVATION_GATE = 16.0  # A larger normalized innovation means that someone has kicked it.


@device_function
def _add_process_noise(estimate: Record, variance: float) -> None:
    """Add the variance of an acceleration in the previous cycle, which moved the ball and then decayed."""
    for position_axis in range(2):
        velocity_axis = position_axis + 2
        estimate.covariance[position_axis, position_axis] += variance
        estimate.covariance[position_axis, velocity_axis] += variance * w.BALL_DECAY
        estimate.covariance[velocity_axis, position_axis] += variance * w.BALL_DECAY
        estimate.covariance[velocity_axis, velocity_axis] += variance * w.BALL_DECAY**2


@device_function
def is_contested(objects: np.ndarray, player_index: int) -> bool:
    is_near = False
    for i in range(1, len(objects)):
        is_near |= i != player_index and w.get_distance(objects[i], objects[0]) < _CONTEST_RADIUS
    return is_near


@device_function
def predict(ball: Record, estimate: Record, kick_power: float, was_contested: bool) -> None:
    """P ← F P Fᵀ + Q, after the physics step. An acceleration of up to r in any direction has variance r² / 6."""
    covariance = estimate.covariance
    for i in range(4):
        for axis in range(2):
            covariance[axis, i] += covariance[axis + 2, i]
            covariance[axis + 2, i] *= w.BALL_DECAY
    for i in range(4):
        for axis in range(2):
            covariance[i, axis] += covariance[i, axis + 2]
            covariance[i, axis + 2] *= w.BALL_DECAY
    roll_noise = w.BALL_NOISE * norm(get_vel(ball)) / w.BALL_DECAY
    kick_noise = 2 * w.KICK_NOISE * kick_power / 100
    _add_process_noise(
        estimate, (roll_noise**2 + kick_noise**2) / 6 + 1e-5 + 0.3 * was_contested + 0.05 * ball.hit_ball
    )
    covariance[0, 0] += _OWN_DRIFT
    covariance[1, 1] += _OWN_DRIFT


@device_function
def update_estimate(ball: Record, estimate: Record, player: Record, detection: Record, face: float) -> None:
    values = detection.values
    distance = values[s.DISTANCE]
    ray = from_angle(face + math.radians(values[s.DIRECTION]))
    ray_x, ray_y = ray.real, ray.imag
    # The real parts are along the line of sight, and the imaginary parts across it.
    position_error = distance - (get_pos(ball) - get_pos(player)) * ray.conjugate()
    motion = complex(values[s.DISTANCE_CHANGE], math.radians(values[s.DIRECTION_CHANGE]) * distance)
    velocity_error = motion - (get_vel(ball) - get_vel(player)) * ray.conjugate()
    relative_variance = kalman.get_rounding_noise(s.MOVING_STEP) + kalman.get_rounding_noise(0.1 / max(distance, 0.1))
    radial_noise = kalman.get_rounding_noise(s.CHANGE_STEP * distance) + relative_variance * motion.real**2
    tangential_noise = kalman.get_rounding_noise(0.1 * DEGREE * distance) + relative_variance * motion.imag**2
    measurements = (
        ((ray_x, ray_y, 0.0, 0.0), position_error.real, relative_variance * distance**2),
        (
            (-ray_y, ray_x, 0.0, 0.0),
            position_error.imag,
            1.5 * kalman.get_rounding_noise(DEGREE * distance) + _OWN_DRIFT,
        ),
        ((0.0, 0.0, ray_x, ray_y), velocity_error.real, radial_noise + _OWN_DRIFT),
        ((0.0, 0.0, -ray_y, ray_x), velocity_error.imag, tangential_noise + _OWN_DRIFT),
    )
    measurement_count = 4 if detection.count > s.DIRECTION_CHANGE else 2
    max_innovation = 0.0
    for i in range(measurement_count):
        jacobian, residual, noise = measurements[i]
        max_innovation = max(max_innovation, kalman.get_innovation(estimate, jacobian, residual, noise))
    if max_innovation > _INNOVATION_GATE:
        _add_process_noise(estimate, min(norm(position_error) ** 2 + 0.1, _UNKNOWN_VELOCITY))
        estimate.covariance[0, 0] += norm(position_error) ** 2
        estimate.covariance[1, 1] += norm(position_error) ** 2
    for i in range(measurement_count):
        jacobian, residual, noise = measurements[i]
        kalman.apply_measurement(estimate, jacobian, residual, noise)
    x, y, vx, vy = kalman.pop_correction(estimate)
    ball.x, ball.y = ball.x + x, ball.y + y
    ball.vx, ball.vy = ball.vx + vx, ball.vy + vy


@device_function
def reset_estimate(estimate: Record) -> None:
    """Reset the covariance for a new trial, which starts with the ball at rest."""
    kalman.reset_filter(estimate, (_UNKNOWN_POSITION**2, _UNKNOWN_POSITION**2, _OWN_DRIFT, _OWN_DRIFT))
