"""Movement without turns. A dash with negative power accelerates backwards at the full rate, for twice the stamina."""

import math

from matchfit.envs.kernels.jit import Record, device_function
from matchfit.hfo.game import world as w
from matchfit.hfo.game.physics import get_dash_efficiency
from matchfit.hfo.player.actions import Command
from matchfit.hfo.player.skills.movement import make_dash
from matchfit.hfo.player.skills.vectors import (
    COAST_DIST,
    DASH_DIST,
    HORIZON,
    ROLL_DIST,
    extrapolate,
    from_angle,
    get_rest_pos,
    get_turn_degrees,
    make_directions,
    norm,
)

_FIRST_DEGREES, _AXIS_COUNT = -45.0, 4  # Each axis is used with positive and with negative power.
_AXES = make_directions(_FIRST_DEGREES, _FIRST_DEGREES + (_AXIS_COUNT - 1) * w.DASH_STEP, _AXIS_COUNT)
_TOLERANCE, _MAX_BACKWARD_DISTANCE = 0.25, 6.0  # In meters.
_MAX_SAVE_CYCLES = 12  # For a later interception there is time to turn.
_ANGLE_TOLERANCE = 12.0  # In degrees.


@device_function
def find_best_dash(player: Record, offset: complex, max_distance: float) -> tuple[float, float, float]:
    """Return the remaining distance, the signed distance covered and the direction of the best dashes along `offset`.

    Args:
        max_distance: The distance that the same dashes would cover along the body's axis.
    """
    local = offset * from_angle(-player.angle)
    best_error, best_distance, best_degrees = math.inf, 0.0, 0.0
    for i in range(_AXIS_COUNT):
        degrees = _FIRST_DEGREES + i * w.DASH_STEP
        projected = local * _AXES[i].conjugate()
        limit = max_distance * player.effort * get_dash_efficiency(degrees)
        distance = w.clip(projected.real, -limit, limit)
        error = norm(projected - distance)
        if error < best_error:
            best_error, best_distance, best_degrees = error, distance, degrees
    return best_error, best_distance, best_degrees


@device_function
def move_to(player: Record, position: complex, heading: complex, turn_distance: float, power: float) -> Command:
    """Move to `position`, and there turn the body to the direction `heading`.

    Beyond `turn_distance` the player turns and runs with `power`. Within it the player dashes in any direction, so
    that a change of the ball's direction does not cost it a turn.
    """
    offset = position - get_rest_pos(player)
    distance = norm(offset)
    if distance > turn_distance:
        degrees = get_turn_degrees(player, offset)
        if abs(degrees) > 120 and distance < _MAX_BACKWARD_DISTANCE:
            degrees, power = degrees - math.copysign(180.0, degrees), -power
        if abs(degrees) > max(_ANGLE_TOLERANCE, 40 / distance):
            return w.TURN, 0.0, degrees
        return make_dash(player, power * w.DASH_RATE, 0.0)
    degrees = get_turn_degrees(player, heading)
    if distance < _TOLERANCE or (distance < 3 * _TOLERANCE and abs(degrees) > 2 * _ANGLE_TOLERANCE):
        return w.TURN, 0.0, degrees
    _, covered, degrees = find_best_dash(player, offset, DASH_DIST[1] * COAST_DIST[HORIZON])
    return make_dash(player, covered / COAST_DIST[HORIZON], degrees)


@device_function
def find_save(player: Record, ball: complex, ball_vel: complex) -> tuple[float, Command]:
    """Return the smallest distance to the ball that dashes alone achieve before the goal line, and the first dash."""
    best_error, best_acceleration, best_degrees = math.inf, 0.0, 0.0
    for cycles in range(1, _MAX_SAVE_CYCLES):
        point = ball + ball_vel * ROLL_DIST[cycles]
        if best_error < w.REACH - 0.3 or (point.real > w.HALF_LENGTH and cycles > 1):
            break
        error, distance, degrees = find_best_dash(player, point - extrapolate(player, cycles), DASH_DIST[cycles])
        if error < best_error:
            best_error, best_acceleration, best_degrees = error, distance / COAST_DIST[cycles], degrees
    return best_error, make_dash(player, best_acceleration, best_degrees)


@device_function
def is_shot(ball: complex, ball_vel: complex) -> bool:
    """Return whether the ball will cross the goal line between the posts, or within 1.5 m of one."""
    if (ball + ball_vel * ROLL_DIST[HORIZON]).real < w.HALF_LENGTH or ball_vel.real <= 0:
        return False
    return abs(ball.imag + ball_vel.imag * (w.HALF_LENGTH - ball.real) / ball_vel.real) < w.GOAL_HALF_WIDTH + 1.5


@device_function
def get_side_on_heading(player: Record, ball_offset: complex) -> complex:
    """Return the direction across `ball_offset` that needs the smaller turn."""
    heading = ball_offset * 1j
    return heading if (heading * from_angle(-player.angle)).real > 0 else -heading
