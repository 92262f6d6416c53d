"""A randomized defender's noisy estimate of the ball, which imitates real players without full state."""

import math

import numpy as np

from matchfit.envs.kernels.jit import Record, device_function
from matchfit.envs.kernels.rng import uniform
from matchfit.hfo.game import world as w
from matchfit.hfo.player.skills.vectors import get_pos, get_vel, norm

# At a `perception_noise` of 1:
_MISS_PROBABILITY = 0.6  # That it does not see the ball in a cycle.
_POSITION_ERROR, _POSITION_ERROR_RATE = 0.2, 0.08  # The maximum error in meters, and its growth per meter.
_VELOCITY_ERROR, _VELOCITY_ERROR_RATE = 0.1, 0.015
_CERTAIN_RADIUS = 1.5  # Within this distance it sees the ball in every cycle.


@device_function
def _sample_error(rng_state: Record, max_error: float) -> complex:
    direction = uniform(rng_state, -math.pi, math.pi)
    return uniform(rng_state, 0.0, max_error) * complex(math.cos(direction), math.sin(direction))


@device_function
def update_perception(objects: np.ndarray, rng_state: Record) -> None:
    """After a cycle, each player with perception noise either measures the ball or extrapolates its estimate."""
    ball = objects[0]
    for index in range(1, len(objects)):
        player = objects[index]
        if player.perception_noise == 0:
            continue
        distance = norm(get_pos(ball) - get_pos(player))
        if distance > _CERTAIN_RADIUS and uniform(rng_state, 0.0, 1.0) < _MISS_PROBABILITY * player.perception_noise:
            player.perceived_position += player.perceived_velocity
            player.perceived_velocity *= w.BALL_DECAY
        else:
            max_error = player.perception_noise * (_POSITION_ERROR + _POSITION_ERROR_RATE * distance)
            player.perceived_position = get_pos(ball) + _sample_error(rng_state, max_error)
            max_error = player.perception_noise * (_VELOCITY_ERROR + _VELOCITY_ERROR_RATE * distance)
            player.perceived_velocity = get_vel(ball) + _sample_error(rng_state, max_error)


@device_function
def swap_ball(player: Record, ball: Record) -> None:
    """Exchange the ball's true state with the player's estimate. A second call restores both."""
    if player.perception_noise > 0:
        position, velocity = player.perceived_position, player.perceived_velocity
        player.perceived_position, player.perceived_velocity = get_pos(ball), get_vel(ball)
        ball.x, ball.y, ball.vx, ball.vy = position.real, position.imag, velocity.real, velocity.imag
