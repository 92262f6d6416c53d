"""Single kicks, tackles and catches."""

import math

import numpy as np

from matchfit.envs.kernels.jit import Record, device_function
from matchfit.hfo.game import world as w
from matchfit.hfo.game.physics import get_kick_loss
from matchfit.hfo.player.actions import Command
from matchfit.hfo.player.skills.vectors import (
    HORIZON,
    ROLL_DIST,
    from_angle,
    get_next_pos,
    get_pos,
    get_turn_degrees,
    get_vel,
    norm,
    to_unit,
)

CONTACT_DISTANCE = w.PLAYER_SIZE + w.BALL_SIZE
_TACKLE_DEGREES = np.arange(-171.0, 180.0, 9.0)
_LOOSE_BALL_CYCLES = 15  # After this time an opponent may have reached a loose ball.


@device_function
def get_impulse_at(local: complex) -> float:
    """Return the maximum velocity change of one kick, for a ball at the position `local` in the body's frame."""
    angle = abs(math.atan2(local.imag, local.real)) / math.pi
    return 100 * w.KICK_RATE * (1 - 0.25 * (angle + (abs(local) - CONTACT_DISTANCE) / w.KICK_MARGIN))


@device_function
def get_max_impulse(player: Record, ball: Record) -> float:
    return 100 * w.KICK_RATE * (1 - get_kick_loss(player, ball))


@device_function
def get_kick_error(player: Record, ball: Record, desired: complex, impulse: float) -> float:
    """Return the maximum error that noise causes in a kicked ball's next position, relative to the player."""
    loss = 1 - impulse / (100 * w.KICK_RATE)
    speed_term = 0.5 * norm(get_vel(ball)) / (w.BALL_MAX_SPEED * w.BALL_DECAY)
    kick_error = w.KICK_NOISE * norm(desired - get_vel(ball)) / impulse * (1 + loss + speed_term)
    return kick_error + w.PLAYER_NOISE * norm(get_vel(player)) + w.BALL_NOISE * norm(desired)


@device_function
def stays_kickable(player: Record, ball: Record, margin: float) -> bool:
    """Return whether the ball, without a kick, is at least `margin` inside the player's reach in the next cycle."""
    noise = w.PLAYER_NOISE * norm(get_vel(player)) + w.BALL_NOISE * norm(get_vel(ball))
    return norm(get_next_pos(ball) - get_next_pos(player)) + noise < w.REACH - margin


@device_function
def get_max_speed(ball_vel: complex, direction: complex, impulse: float) -> float:
    """Return the highest speed along the unit vector `direction` that one kick can give."""
    local = ball_vel * direction.conjugate()
    if abs(local.imag) > impulse:
        return 0.0
    return min(w.BALL_MAX_SPEED, local.real + math.sqrt(impulse**2 - local.imag**2))


@device_function
def kick_ball(player: Record, ball: Record, desired: complex) -> Command:
    """Return the kick that gives the ball the velocity `desired`."""
    impulse = desired - get_vel(ball)
    return w.KICK, 100 * norm(impulse) / get_max_impulse(player, ball), get_turn_degrees(player, impulse)


@device_function
def kick_directly(player: Record, ball: Record, target: complex, speed: float) -> Command:
    """Return one kick towards `target`, at `speed` or the highest speed that keeps the direction."""
    direction = to_unit(target - get_pos(ball))
    return kick_ball(
        player, ball, direction * min(speed, get_max_speed(get_vel(ball), direction, get_max_impulse(player, ball)))
    )


@device_function
def _evaluate_tackle(side: int, ball: complex, ball_vel: complex) -> float:
    """A goal has the highest value and an own goal the lowest. Otherwise prefer a wide, long clearance."""
    ball *= side
    ball_vel *= side
    goal_line_travel = (math.copysign(w.HALF_LENGTH, ball_vel.real) - ball.real) / ball_vel.real
    side_travel = (math.copysign(w.HALF_WIDTH, ball_vel.imag) - ball.imag) / ball_vel.imag
    crossing_y = (
        abs(ball.imag + goal_line_travel * ball_vel.imag) if goal_line_travel < ROLL_DIST[HORIZON] else math.inf
    )
    if ball_vel.real > 0 and crossing_y < w.GOAL_HALF_WIDTH and norm(w.HALF_LENGTH - ball) < 20:
        return 10 + norm(ball_vel) - crossing_y / 50
    if ball_vel.real < 0 and crossing_y < w.GOAL_HALF_WIDTH + 1:
        return -norm(ball_vel)
    exit_travel = min(goal_line_travel, side_travel)
    leaves_pitch = exit_travel < ROLL_DIST[2 * _LOOSE_BALL_CYCLES]
    y = abs(ball.imag + ball_vel.imag * (exit_travel if leaves_pitch else ROLL_DIST[_LOOSE_BALL_CYCLES]))
    direction_score = 1 - math.exp(-1.2 * norm(to_unit(ball_vel) - to_unit(-w.HALF_LENGTH - ball)) ** 2)
    return (
        direction_score
        * math.exp(-(((w.HALF_WIDTH - y) / 33.7) ** 2))
        * (1.0 if leaves_pitch else 0.1 * norm(ball_vel))
    )


@device_function
def tackle_ball(player: Record, ball: Record) -> Command:
    impulse = 100 * w.KICK_RATE * (1 - 0.5 * abs(w.get_bearing(player, ball.x, ball.y)) / math.pi)
    best_degrees = 0.0
    best_value = -math.inf
    for degrees in _TACKLE_DEGREES:
        ball_vel = get_vel(ball) + impulse * (1 - abs(degrees) / 180) * from_angle(player.angle + math.radians(degrees))
        value = _evaluate_tackle(player.side, get_pos(ball), ball_vel)
        if value > best_value:
            best_degrees = degrees
            best_value = value
    return w.TACKLE, 0.0, best_degrees


@device_function
def catch_ball(player: Record, ball: Record) -> Command:
    """The catchable area is a rectangle. A ball beyond its length is caught along its diagonal."""
    distance = w.get_distance(player, ball)
    diagonal_angle = math.degrees(math.acos(w.CATCH_LENGTH / distance)) + 2 if distance > w.CATCH_LENGTH else 0.0
    return w.CATCH, 0.0, get_turn_degrees(player, get_pos(ball) - get_pos(player)) + diagonal_angle
