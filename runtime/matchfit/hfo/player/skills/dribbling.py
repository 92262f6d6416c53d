"""Dribbles: a kick, up to two turns, and then dashes that end at the ball."""

import math
from typing import NamedTuple

import numpy as np

from matchfit.envs.kernels.jit import Record, device_function
from matchfit.hfo.game import world as w
from matchfit.hfo.player.actions import NO_COMMAND, Command, can_kick, is_ball_contested
from matchfit.hfo.player.skills.hold_ball import get_facing_point, keep_ball
from matchfit.hfo.player.skills.interception import can_arrive, get_clearance, get_max_turn, get_reach
from matchfit.hfo.player.skills.kicking import CONTACT_DISTANCE, get_max_impulse, kick_ball, stays_kickable
from matchfit.hfo.player.skills.movement import make_dash, turn_to
from matchfit.hfo.player.skills.shooting import FOR_SELF, evaluate_position, get_position_value, record_opening
from matchfit.hfo.player.skills.vectors import (
    DASH_DIST,
    ROLL_DIST,
    TWO,
    extrapolate,
    from_angle,
    get_next_pos,
    get_pos,
    get_rest_pos,
    get_turn_degrees,
    get_vel,
    is_on_pitch,
    make_directions,
    norm,
    to_unit,
)


class Dribble(NamedTuple):
    value: float
    target: complex
    turn_count: int
    dash_count: int  # 0 means no dribble.


_SHORT_DIRECTIONS, _LONG_DIRECTIONS = make_directions(0, 337.5, 16), make_directions(0, 351, 40)
_SHORT_DASHES, _LONG_DASHES = np.array([4, 3, 2]), np.array([20, 18, 16, 14, 12, 10, 8, 7, 6, 5])
BALL_LEAD = 0.525  # The ball's distance ahead of the player after a short dribble.
_DIRECTIONS = make_directions(0, 330, 12)


@device_function
def evaluate_standing(objects: np.ndarray, player: Record) -> Dribble:
    gain = get_position_value(player.side, get_pos(objects[0])) - get_position_value(player.side, get_pos(player))
    return Dribble(evaluate_position(objects, player.side, get_pos(player), FOR_SELF, -np.inf) + gain, 0j, 0, 0)


@device_function
def _is_contested(objects: np.ndarray, player: Record, target: complex, cycles: int, is_long: bool) -> bool:
    direction = to_unit(target - get_pos(objects[0]))
    for index in range(1, len(objects)):
        other = objects[index]
        forward = ((get_pos(other) - get_pos(objects[0])) * direction.conjugate()).real
        if other.side == player.side or forward < -4:
            continue
        extra_cycles = int(player.side * target.real < 30) + int(is_long and forward > 0.8)
        reach = get_reach(other, target)
        if norm(target - extrapolate(other, cycles)) < reach:
            return True
        if can_arrive(other, target, cycles + extra_cycles, 0.2 + (reach if is_long else reach / 2), 1.0):
            return True
    return False


@device_function
def find_best_dribble(objects: np.ndarray, player: Record, is_long: bool, best: Dribble) -> Dribble:
    """Return the uncontested dribble with the highest value, or `best` if none is better."""
    ball = objects[0]
    impulse = get_max_impulse(player, ball)
    heading = from_angle(player.angle)
    min_turn_cosine = math.cos(get_max_turn(norm(get_vel(player)) * w.PLAYER_DECAY))
    next_position = get_next_pos(player)
    max_dashes = 13 if player.side * ball.x < 10 else 15 if player.side * ball.x < 20 else 20
    for i in range(len(_LONG_DIRECTIONS) if is_long else len(_SHORT_DIRECTIONS)):
        rotation = _LONG_DIRECTIONS[i] if is_long else _SHORT_DIRECTIONS[i]
        turn_count = 0 if i == 0 else 1 if rotation.real >= min_turn_cosine else 2
        direction = heading * rotation
        if is_long and (turn_count > 1 or (player.side * ball.x < 41 and player.side * direction.real < 0.09)):
            continue
        if (
            player.side * player.x < 16 and player.side * direction.real < -0.174
        ):  # Never retreat near the halfway line.
            continue
        for j in range(len(_LONG_DASHES) if is_long else len(_SHORT_DASHES)):
            dash_count = _LONG_DASHES[j] if is_long else _SHORT_DASHES[j]
            cycles = 1 + turn_count + dash_count
            target = extrapolate(player, cycles) + direction * (
                DASH_DIST[dash_count] * player.effort + (0.0 if is_long else BALL_LEAD)
            )
            if dash_count > max_dashes or not is_on_pitch(target, 2.5 if is_long else 1.0):
                continue
            value = evaluate_position(objects, player.side, target, FOR_SELF, best.value)
            if value <= best.value:
                continue
            kick_vel = (target - get_pos(ball)) * (1 / ROLL_DIST[cycles])
            if (
                norm(kick_vel - get_vel(ball)) > impulse
                or norm(get_pos(ball) + kick_vel - next_position) < CONTACT_DISTANCE + 0.1
            ):
                continue
            if is_long and get_clearance(objects, player.side, get_pos(ball) + kick_vel) < w.REACH + 0.5:
                continue
            if not _is_contested(objects, player, target, cycles, is_long):
                best = Dribble(value, target, turn_count, dash_count)
    return best


@device_function
def start_dribble(player: Record, ball: Record, plan: Dribble) -> Command:
    player.dribble_target = plan.target
    player.turn_count = plan.turn_count
    player.dash_count = plan.dash_count
    return kick_ball(
        player, ball, (plan.target - get_pos(ball)) * (1 / ROLL_DIST[1 + plan.turn_count + plan.dash_count])
    )


@device_function
def continue_dribble(objects: np.ndarray, player: Record) -> Command:
    """Return the current dribble's next turn or dash, or NO_COMMAND if it is finished, off course or contested."""
    turn_count = player.turn_count
    dash_count = player.dash_count
    player.turn_count = player.dash_count = 0
    next_ball = get_pos(objects[0]) + get_vel(objects[0])
    if dash_count == 0 or get_clearance(objects, player.side, next_ball) < 1.8:
        return NO_COMMAND
    if turn_count:
        command = w.TURN, 0.0, get_turn_degrees(player, player.dribble_target - get_rest_pos(player))
        if abs(command[2]) < 15:
            return NO_COMMAND
    else:
        command = make_dash(player, 1.0, 0.0)
        local = (next_ball - get_next_pos(player)) * from_angle(-player.angle)
        local -= command[1] * w.DASH_RATE * player.effort
        is_lost = norm(local) > w.REACH - 0.15 and (dash_count == 1 or local.real < 0)
        if is_lost or norm(local) < CONTACT_DISTANCE or abs(local.imag) > w.REACH - 0.1:
            return NO_COMMAND
    player.turn_count = max(0, turn_count - 1)
    player.dash_count = dash_count - (turn_count == 0)
    return command


@device_function
def faces_backwards(objects: np.ndarray, player: Record) -> bool:
    """Return whether a player has its back to the goal, and enough space to turn around."""
    return (
        abs(get_turn_degrees(player, player.side * 42 - get_pos(player))) > 110
        and get_clearance(objects, player.side, get_pos(player)) > 4
    )


@device_function
def turn_around(objects: np.ndarray, player: Record) -> Command:
    """Turn to the goal, after a kick that keeps the ball within reach if that is necessary."""
    ball = objects[0]
    if stays_kickable(player, ball, 0.2):
        return turn_to(player, complex(player.side * 42.0, player.y / 2))
    best_position = get_pos(player)
    best_score = -math.inf
    for direction in _DIRECTIONS:
        position = extrapolate(player, TWO) + 0.735 * direction
        score = float(math.floor(min(get_clearance(objects, player.side, position), 9.0)))
        score -= 0.1 * norm(position - get_pos(ball))
        if score > best_score and is_on_pitch(position, 0.2):
            best_position = position
            best_score = score
    return kick_ball(player, ball, (best_position - get_pos(ball)) * (1 / ROLL_DIST[2]))


@device_function
def dribble_to_goal(objects: np.ndarray, player: Record) -> Command:
    """Dribble towards the goal with short kicks, or hold the ball if every direction is blocked."""
    ball = objects[0]
    if not can_kick(player, ball):
        return continue_dribble(objects, player)
    remaining_dashes = player.dash_count if player.turn_count == 0 and not is_ball_contested(objects, player) else 0
    player.turn_count = player.dash_count = 0
    record_opening(objects, player)
    if faces_backwards(objects, player):
        return turn_around(objects, player)
    standing = evaluate_standing(objects, player)
    current_value = (
        evaluate_position(objects, player.side, player.dribble_target, FOR_SELF, standing.value)
        if remaining_dashes
        else -math.inf
    )
    plan = find_best_dribble(objects, player, False, Dribble(max(standing.value, current_value), 0j, 0, 0))
    if plan.dash_count:
        return start_dribble(player, ball, plan)
    if current_value > standing.value:
        player.dash_count = remaining_dashes - 1
        return make_dash(player, 1.0, 0.0)
    return keep_ball(objects, player, get_facing_point(player))
