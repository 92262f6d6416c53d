"""The scripted goalie. It is subject to the same physics as agents."""

import math

import numpy as np

from matchfit.envs.kernels.jit import Record, device_function
from matchfit.hfo.game import world as w
from matchfit.hfo.game.physics import get_tackle_probability
from matchfit.hfo.game.world import clip, get_behavior, get_distance
from matchfit.hfo.player.actions import Command, is_ball_contested
from matchfit.hfo.player.skills.interception import (
    CATCH_REACH,
    NO_HEAD_START,
    NO_PLAYER,
    count_intercept_cycles,
    count_team_cycles,
    get_clearance,
)
from matchfit.hfo.player.skills.kicking import catch_ball, tackle_ball
from matchfit.hfo.player.skills.movement import intercept_ball, make_dash, turn_to
from matchfit.hfo.player.skills.vectors import (
    HORIZON,
    ROLL_DIST,
    from_angle,
    get_pos,
    get_rest_pos,
    get_turn_degrees,
    get_vel,
    norm,
    to_unit,
)
from matchfit.hfo.scripted import strong_goalie

_GUARD_X, _FOCUS_X = 49.8, 59.5  # The goalie stands at _GUARD_X, on the line from the ball to _FOCUS_X.
_DANGER_X, _DANGER_Y = 44.5, 10.0  # In this area it intercepts almost any ball.
_MAX_SPEED_HANDICAP = 2.4  # At the full handicap, it ignores a ball that is within this much of the maximum speed.
_DEPTH, _FOCUS, _RUSH, _AGGRESSION, _TACKLING = 0.0, 1.0, 2.0, 3.0, 4.0  # Behavior digits.


@device_function
def _is_inside_box(point: complex, margin: float) -> bool:
    return point.real > w.BOX_X + margin and abs(point.imag) < w.BOX_HALF_WIDTH - margin


@device_function
def _move_along_body(player: Record, offset: complex, tolerance: float, power: float, reverse_angle: float) -> Command:
    """Dash along the body's axis, backwards if `offset` is more than `reverse_angle` degrees from the body angle."""
    angle = get_turn_degrees(player, offset)
    if abs(angle) > reverse_angle:
        angle -= math.copysign(180.0, angle)
        power = -power
    if abs(angle) > math.degrees(math.atan2(tolerance, norm(offset))):
        return w.TURN, 0.0, angle
    return w.DASH, power, 0.0


@device_function
def _move_facing_ball(player: Record, ball: Record, position: complex, tolerance: float, power: float) -> Command:
    """Move to `position`, backwards if that keeps the ball in view."""
    offset = position - get_rest_pos(player)
    if norm(offset) < tolerance:
        return turn_to(player, get_pos(ball))
    is_reversed = (to_unit(offset) * to_unit(get_pos(ball) - get_pos(player)).conjugate()).real < -0.5
    angle = get_turn_degrees(player, -offset if is_reversed else offset)
    if abs(angle) > max(15.0, math.degrees(math.asin(tolerance / norm(offset)))):
        return w.TURN, 0.0, angle
    return w.DASH, (-0.7 if is_reversed else 1.0) * min(power, norm(offset) / w.DASH_RATE), 0.0


@device_function
def _get_guard_position(player: Record, ball: complex, next_ball: complex) -> complex:
    """Return the position to guard when an attacker will get the ball at `ball`, and may take it to `next_ball`."""
    depth = w.HALF_LENGTH - ball.real
    lateral = abs(ball.imag) - w.GOAL_HALF_WIDTH
    if lateral > 3 and 0 < depth < 1.19 * lateral:  # Guard the near post against a cross.
        return complex(51.5, math.copysign(w.GOAL_HALF_WIDTH, ball.imag))
    if lateral > 2 and depth < 8:
        return complex(_GUARD_X, math.copysign(6.9, ball.imag))
    x = (
        min(_GUARD_X + 1.2, max(get_behavior(player, _DEPTH, _GUARD_X, 44.0, 51.0), ball.real + 2))
        if player.is_randomized
        else _GUARD_X
    )
    focus = get_behavior(player, _FOCUS, _FOCUS_X, 53.0, 62.0)
    return complex(x, clip(next_ball.imag * (focus - x) / max(focus - next_ball.real, 0.1), -6.5, 6.5))


@device_function
def _get_dash_power(player: Record, ball: Record, opponent_cycles: int) -> float:
    if ball.x > w.BOX_X:
        return 100.0 if abs(ball.y) < 15 or ball.y * player.y < 0 else w.STAMINA_GAIN
    if ball.x < 30 or abs(ball.y) > 20:
        return w.STAMINA_GAIN
    return 100.0 if opponent_cycles <= 3 else 60.0


@device_function
def _guard_line(
    objects: np.ndarray, player: Record, ball_vel: complex, first_cycles: int, opponent_cycles: int
) -> Command:
    """Move sideways on a line in front of the goal, to cover the point where an attacker will next have the ball."""
    ball = objects[0]
    distance = get_distance(player, ball)
    intercept = get_pos(ball) + ball_vel * ROLL_DIST[first_cycles]
    target = _get_guard_position(player, intercept, intercept + ball_vel * ROLL_DIST[min(opponent_cycles, 5)])
    offset = target - get_pos(player)
    tolerance = max(0.5, 0.1 * distance)
    power = 100.0 if abs(offset.real) > 3 else _get_dash_power(player, ball, opponent_cycles)
    is_ball_wide = abs(ball.y) > 1.73 * (w.HALF_LENGTH - ball.x)
    if is_ball_wide and abs(target.imag) > 6.2:
        if norm(target - get_rest_pos(player)) > tolerance:
            return _move_facing_ball(player, ball, target, tolerance, power)
        return w.TURN, 0.0, get_turn_degrees(player, complex(-1.0, math.copysign(0.18, -ball.y)))
    if norm(offset) < tolerance <= norm(target - get_rest_pos(player)):
        return make_dash(player, -(get_vel(player) * from_angle(-player.angle)).real, 0.0)

    clearance = get_clearance(objects, player.side, get_pos(ball))
    is_threatened = clearance < 2 and ball.x + ball_vel.real > 41.5 and abs(ball.y + ball_vel.imag) < 8
    tolerance_y = max(0.5, 0.08 * distance)
    if abs(offset.real) > 0.5 and (
        abs(offset.imag) < tolerance_y if is_threatened else opponent_cycles >= 4 or distance > 18
    ):
        return _move_facing_ball(player, ball, target, tolerance if is_threatened else 0.5, power)
    sideways_turn = math.degrees(w.wrap_angle(math.copysign(math.pi / 2, ball.y + ball_vel.imag) - player.angle))
    has_time = clearance > 7 or distance > 20 or (abs(offset.imag) < 1 and opponent_cycles > 0)
    if abs(sideways_turn) > 5 and not is_ball_wide and (has_time or abs(offset.imag) < tolerance_y):
        return w.TURN, 0.0, sideways_turn
    if abs(offset.imag) < tolerance_y:
        return w.TURN, 0.0, 0.0
    if abs(math.cos(player.angle)) > 0.12:
        return _move_facing_ball(player, ball, target, tolerance_y, power)
    return w.DASH, math.copysign(min(power, abs(offset.imag) / w.DASH_RATE), offset.imag * math.sin(player.angle)), 0.0


@device_function
def _should_intercept(
    objects: np.ndarray, player: Record, ball_vel: complex, own_cycles: int, opponent_cycles: int
) -> bool:
    ball = get_pos(objects[0])
    distance = get_distance(player, objects[0])
    if distance < get_behavior(player, _RUSH, 0.0, 0.0, 9.0) and _is_inside_box(ball, 1.0):
        return True
    opponent_cycles += round(get_behavior(player, _AGGRESSION, 0.0, -2.5, 4.5))
    if (ball + ball_vel).real > _DANGER_X and abs((ball + ball_vel).imag) < _DANGER_Y:
        return (distance < 3 and own_cycles <= 3) or own_cycles <= opponent_cycles + 3 or opponent_cycles >= 7
    is_shot = (
        ball.real > 40 and (ball + ball_vel * ROLL_DIST[HORIZON]).real > w.HALF_LENGTH - 2 and norm(ball_vel) > 0.5
    )
    if (
        is_shot
        and own_cycles < opponent_cycles
        and abs(ball.imag + ball_vel.imag * (w.HALF_LENGTH - ball.real) / ball_vel.real) < 9
    ):
        return True
    intercept = ball + ball_vel * ROLL_DIST[own_cycles]
    return (
        _is_inside_box(intercept, 1 + 0.1 * distance)
        and own_cycles < opponent_cycles + 2
        and norm(intercept - get_pos(player)) < get_clearance(objects, player.side, intercept) + 2
    )


@device_function
def _block_shot(player: Record, ball: Record, ball_vel: complex) -> Command:
    """Move into the path of a ball that is too fast to intercept before the goal line."""
    crossing_y = ball.y + ball_vel.imag * (player.x - ball.x) / ball_vel.real
    lateral = abs(crossing_y - player.y) * abs(to_unit(ball_vel).real)
    position = complex(player.x, crossing_y) if lateral > 1.04 and abs(crossing_y) < _DANGER_Y else get_pos(ball)
    return _move_along_body(player, position - get_pos(player), 0.9 * CATCH_REACH, 100.0, 90.0)


@device_function
def select_command(objects: np.ndarray, player_index: int) -> Command:
    if w.has_strong_style(objects[player_index]):
        return strong_goalie.select_command(objects, player_index)
    return guard_goal(objects, player_index)


@device_function
def guard_goal(objects: np.ndarray, player_index: int) -> Command:
    """Return the command of the base style."""
    player = objects[player_index]
    ball = objects[0]
    distance = get_distance(player, ball)
    if distance < CATCH_REACH - 0.05 and not player.catch_ban and _is_inside_box(get_pos(ball), 1.0):
        return catch_ball(player, ball)
    if norm(get_vel(ball)) > w.BALL_MAX_SPEED - _MAX_SPEED_HANDICAP * player.reaction_handicap:
        return w.IDLE, 0.0, 0.0
    is_contested = is_ball_contested(objects, player)
    ball_vel = 0j if is_contested else get_vel(ball)
    if ball_vel == 0 and distance > 20 and ball.x < w.BOX_X:
        return _guard_line(objects, player, ball_vel, NO_HEAD_START, NO_HEAD_START)
    opponent_cycles = 0 if is_contested else count_team_cycles(objects, w.OFFENSE, NO_PLAYER, ball_vel)
    team_cycles = count_team_cycles(objects, w.DEFENSE, player_index, ball_vel)
    if ball.x + max(0.0, ball_vel.real) * ROLL_DIST[HORIZON] > w.BOX_X:  # Otherwise the ball stays outside the box.
        own_cycles = count_intercept_cycles(player, get_pos(ball), ball_vel, CATCH_REACH - 0.15)
        intercept = get_pos(ball) + ball_vel * ROLL_DIST[own_cycles]
        in_danger = is_contested or intercept.real > w.HALF_LENGTH or opponent_cycles < own_cycles - 3
        if (
            in_danger
            and distance < w.TACKLE_LENGTH
            and get_tackle_probability(player, ball) > get_behavior(player, _TACKLING, 0.8, 0.5, 1.0)
        ):
            return tackle_ball(player, ball)
        if team_cycles > 0 and _should_intercept(objects, player, ball_vel, own_cycles, opponent_cycles):
            if intercept.real < w.HALF_LENGTH + 1 or ball_vel.real <= 0:
                return intercept_ball(objects, player, ball_vel)
            return _block_shot(player, ball, ball_vel)
    return _guard_line(objects, player, ball_vel, min(team_cycles, opponent_cycles), opponent_cycles)
