"""The field defenders of the strong style. They share one `behavior_seed`, and so agree on their roles in each cycle.

The roles are assigned in this order, each to the nearest free defender: block the ball's holder, cover the part of the
goal that the goalie leaves open, and mark each other attacker, from the one nearest to the goal. The rest form a line.
"""

import math

import numpy as np

from matchfit.envs.kernels.jit import Record, device_function
from matchfit.hfo.game import world as w
from matchfit.hfo.game.physics import get_tackle_probability
from matchfit.hfo.game.world import clip, get_behavior, get_distance
from matchfit.hfo.player.actions import Command, can_kick, is_ball_contested
from matchfit.hfo.player.skills.interception import NO_PLAYER, count_intercept_cycles, count_team_cycles
from matchfit.hfo.player.skills.kicking import tackle_ball
from matchfit.hfo.player.skills.movement import intercept_ball
from matchfit.hfo.player.skills.vectors import (
    HORIZON,
    ROLL_DIST,
    get_pos,
    get_rest_pos,
    get_turn_degrees,
    get_vel,
    norm,
    to_unit,
)
from matchfit.hfo.scripted.omni_dash import find_save, get_side_on_heading, is_shot, move_to

# Behavior digits:
_TACKLING, _AGGRESSION, _STAND_OFF, _CHALLENGE, _COVER, _LINE_GAP, _TIGHTNESS = 0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0
_ENGAGING, _LANE, _SIDE_STEP, _COVER_Y = 7.0, 8.0, 9.0, 10.0
_GOAL = complex(51.0, 0.0)
_DRIBBLE_SPEED, _RUN_SPEED = 0.7, 0.95  # In meters per cycle.
_MAX_COVER_DEPTH = 9.0  # A style whose cover depth is larger has no cover role.
_LINE_SPACING = 5.0


@device_function
def is_marker(player: Record) -> bool:
    return player.side == w.DEFENSE and w.has_strong_style(player)


@device_function
def _find_nearest(objects: np.ndarray, mask: int, point: complex) -> int:
    """Return the index of the player nearest to `point` among the set bits of `mask`, or 0 if there is none."""
    nearest_index, min_distance = 0, math.inf
    for i in range(1, len(objects)):
        if mask >> i & 1:
            distance = norm(get_rest_pos(objects[i]) - point)
            if distance < min_distance:
                nearest_index, min_distance = i, distance
    return nearest_index


@device_function
def _get_block_position(player: Record, ball: complex, target: complex, speed: float, delay: int) -> complex:
    """Return the first point that the player reaches before a dribble to the goal that starts in `delay` cycles."""
    direction = to_unit(_GOAL - ball)
    position = ball + to_unit(target - ball) * (0.5 + speed * get_behavior(player, _STAND_OFF, 0.0, 0.0, 2.0))
    for cycles in range(HORIZON):
        if (
            norm(position - get_rest_pos(player)) - w.REACH < _RUN_SPEED * (cycles + delay)
            or norm(position - _GOAL) < 5
        ):
            break
        position += direction * speed
    return position


@device_function
def _get_cover_position(player: Record, ball: complex, depth: float) -> complex:
    """Return the point `depth` meters from the far half of the goal, on the path of a shot at it."""
    far_side = -ball.imag if abs(ball.imag) > 2 else player.y
    target = complex(w.HALF_LENGTH, math.copysign(get_behavior(player, _COVER_Y, 0.0, 3.0, 6.0), far_side))
    distance = norm(ball - target)
    position = target + to_unit(ball - target) * min(distance - 1.5, max(depth, 0.7 * distance - 10))
    return complex(min(position.real, _GOAL.real - 1.5), position.imag)


@device_function
def _get_mark_position(player: Record, attacker: Record, ball: complex, line_x: float) -> complex:
    """Return a point beside `attacker`, toward the goal and the ball, that is not upfield of `line_x`."""
    position = get_pos(attacker) + 3 * get_vel(attacker)
    lane = get_behavior(player, _LANE, 0.0, 0.0, 0.8)
    direction = to_unit(lane * to_unit(ball - position) + (1 - lane) * to_unit(_GOAL - position))
    position += direction * get_behavior(player, _TIGHTNESS, 0.0, 0.8, 3.0)
    if position.real < line_x:
        position += (_GOAL - position) * ((line_x - position.real) / (_GOAL.real - position.real))
    return position


@device_function
def _get_role_position(objects: np.ndarray, player_index: int, ball: complex, delay: int) -> tuple[complex, bool]:
    """Return the player's position for an attacker who has the ball at `ball` in `delay` cycles, and if it blocks."""
    player = objects[player_index]
    defenders = attackers = defender_count = attacker_count = 0
    for i in range(1, len(objects)):
        if objects[i].side == w.OFFENSE:
            attackers |= 1 << i
            attacker_count += norm(get_pos(objects[i]) - _GOAL) < max(12.0, norm(ball - _GOAL) + 3)
        elif not (objects[i].is_goalie or objects[i].frozen):
            defenders |= 1 << i
            defender_count += 1
    attackers &= ~(1 << _find_nearest(objects, attackers, ball))
    line_x = min(ball.real + get_behavior(player, _LINE_GAP, 0.0, 2.0, 12.0), 42.0)

    # Outnumbered defenders wait until the ball is nearer to the goal, unless their style has a high line.
    support = min(1.0, (defender_count - 0.99) / max(attacker_count - 0.99, 0.01))
    radius = get_behavior(player, _CHALLENGE, 0.0, 6.5, 9.5)
    radius += max(support, get_behavior(player, _LINE_GAP, 0.0, 1.0, -3.0)) * (
        get_behavior(player, _ENGAGING, 0.0, 2.8, 6.0) ** 2
    )
    radius += 2.0 * (norm(get_vel(objects[0])) < 0.03)  # Otherwise a holder that waits causes a timeout.
    blocker_index = _find_nearest(objects, defenders, ball + 3 * to_unit(_GOAL - ball))
    is_in_zone = w.get_length(0.6 * (ball.real - _GOAL.real), ball.imag) < radius
    if is_in_zone or norm(ball - get_pos(objects[blocker_index])) < 3:
        if blocker_index == player_index:
            target = _GOAL
            if attackers and defender_count < attacker_count:  # Approach on the path of a pass to a free attacker.
                receiver = get_pos(objects[_find_nearest(objects, attackers, _GOAL)])
                target += (receiver - _GOAL) * get_behavior(player, _LANE, 0.0, 0.3, 1.0)
            speed = clip(norm(get_vel(objects[0])) + 0.2, 0.0, _DRIBBLE_SPEED)
            return _get_block_position(player, ball, target, speed, delay), True
        defenders &= ~(1 << blocker_index)

    depth = get_behavior(player, _COVER, 0.0, 4.0, 10.5)
    if depth < _MAX_COVER_DEPTH:
        cover_index = _find_nearest(objects, defenders, _GOAL - depth + complex(0.0, -0.2 * ball.imag))
        if cover_index == player_index:
            return _get_cover_position(player, ball, depth), False
        defenders &= ~(1 << cover_index)

    while attackers:
        attacker_index = _find_nearest(objects, attackers, _GOAL)
        attackers &= ~(1 << attacker_index)
        position = _get_mark_position(player, objects[attacker_index], ball, line_x)
        marker_index = _find_nearest(objects, defenders, position)
        if marker_index == player_index:
            return position, False
        defenders &= ~(1 << marker_index)

    # The line is centered between the ball and the goal, and keeps its players in order of y.
    center = ball + to_unit(_GOAL - ball) * min(
        get_behavior(player, _LINE_GAP, 0.0, 2.0, 12.0) + 2, norm(_GOAL - ball) / 2
    )
    rank = 0.0
    for i in range(1, len(objects)):
        if defenders >> i & 1 and i != player_index:
            rank += 0.5 if objects[i].y < player.y else -0.5
    return complex(center.real, clip(center.imag + _LINE_SPACING * rank, -30.0, 30.0)), False


@device_function
def _deflect_ball(player: Record, ball: Record) -> Command:
    """Tackle to the side that is away from the goal. A frontal tackle and the holder's kick cancel each other."""
    degrees = get_behavior(player, _LINE_GAP, 0.0, 20.0, 110.0)
    return w.TACKLE, 0.0, math.copysign(degrees, get_turn_degrees(player, get_pos(ball) - _GOAL))


@device_function
def select_command(objects: np.ndarray, player_index: int) -> Command:
    player = objects[player_index]
    ball = objects[0]
    if can_kick(player, ball):  # Stop the ball, since holding it for another cycle wins the trial.
        return w.KICK, min(100.0, norm(get_vel(ball)) / w.KICK_RATE), get_turn_degrees(player, -get_vel(ball))
    is_contested = is_ball_contested(objects, player)
    ball_vel = 0j if is_contested else get_vel(ball)
    own_cycles = count_intercept_cycles(player, get_pos(ball), ball_vel, w.REACH - 0.1)
    opponent_cycles = 0 if is_contested else count_team_cycles(objects, w.OFFENSE, NO_PLAYER, ball_vel)
    is_first = own_cycles <= opponent_cycles + get_behavior(player, _AGGRESSION, 0.0, 0.0, 3.0) and own_cycles < HORIZON
    is_first = is_first and own_cycles <= count_team_cycles(objects, w.DEFENSE, player_index, ball_vel)
    if not is_contested and (is_first or is_shot(get_pos(ball), ball_vel)):
        error, dash = find_save(player, get_pos(ball), ball_vel)
        if error < w.REACH - 0.1 and (norm(ball_vel) > 1.2 or own_cycles <= 2):
            return dash
    can_tackle = get_distance(player, ball) < w.TACKLE_LENGTH and (is_contested or not is_first)
    if can_tackle and get_tackle_probability(player, ball) > get_behavior(player, _TACKLING, 0.0, 0.5, 0.95):
        return _deflect_ball(player, ball) if is_contested else tackle_ball(player, ball)
    if is_first:
        return intercept_ball(objects, player, ball_vel)

    delay = min(opponent_cycles, HORIZON)
    threat = get_pos(ball) + ball_vel * ROLL_DIST[delay] + get_vel(ball) * (1.0 if is_contested else 0.0)
    threat = complex(min(threat.real, _GOAL.real), threat.imag)
    position, is_blocker = _get_role_position(objects, player_index, threat, delay)
    power = 100.0 if is_blocker or threat.real > min(player.x - 8, 28.0) else 60.0
    heading = threat - get_pos(player)
    if not is_blocker and norm(position - _GOAL) < 9:
        heading = get_side_on_heading(player, heading)
    return move_to(player, position, heading, get_behavior(player, _SIDE_STEP, 0.0, 1.0, 3.0), power)
