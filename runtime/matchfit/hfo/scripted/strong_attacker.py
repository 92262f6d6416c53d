"""The attackers of the strong style. They run at full power, and kick into any space that their side reaches first.

One search finds passes, through balls and kicks past a defender, since they differ only in who receives the ball.
"""

import math
from typing import cast

import numpy as np

from matchfit.envs.kernels.jit import Record, device_function
from matchfit.hfo.game import world as w
from matchfit.hfo.game.world import clip, get_behavior, get_distance
from matchfit.hfo.player.actions import NO_COMMAND, Command, can_kick
from matchfit.hfo.player.skills.formation import get_home_position
from matchfit.hfo.player.skills.interception import count_intercept_cycles, count_team_cycles, get_clearance, get_reach
from matchfit.hfo.player.skills.kicking import get_max_impulse, get_max_speed, kick_ball
from matchfit.hfo.player.skills.movement import intercept_ball, run_to, turn_to
from matchfit.hfo.player.skills.multi_step_kick import kick_to
from matchfit.hfo.player.skills.positioning import get_offside_line
from matchfit.hfo.player.skills.shooting import find_best_shot, get_position_value, has_chance
from matchfit.hfo.player.skills.vectors import (
    DASH_DIST,
    HORIZON,
    ROLL_DIST,
    get_pos,
    get_rest_pos,
    get_vel,
    is_on_pitch,
    make_directions,
    norm,
    to_unit,
)

# Behavior digits:
_RANGE, _MARGIN, _CAUTION, _DEPTH, _WIDTH, _ONSIDE = 0.0, 1.0, 2.0, 6.0, 7.0, 8.0
_PRESSURE = 9.0
_MIN_STAMINA = 0.4 * w.STAMINA_MAX
_GOAL = complex(w.HALF_LENGTH, 0.0)
_DIRECTIONS = make_directions(-154, 154, 23)[np.argsort(np.abs(np.arange(-11, 12)), kind="stable")]  # Forward first.
_SPEEDS = np.array([0.8, 1.15, 1.5, 2.0, 2.6])
_MAX_RECEIVE_SPEED, _CHANCE_RANGE = 2.1, 17.0
_MAX_RECEIVE_CYCLES = cast(int, np.int64(30))  # A NumPy integer, for the reason given in world.py.
_CHANCE_ANGLE = complex(math.cos(math.radians(12)), math.sin(math.radians(12)))
_CHANCE_VALUE, _OPEN_GOAL_VALUE, _MAX_MARGIN = 30.0, 15.0, 6


@device_function
def _count_cycles_up_to(player: Record, ball: complex, ball_vel: complex, reach: float, limit: int) -> int:
    """Return the cycles that the player needs to intercept, at most `limit`. A player far from the path is skipped."""
    local = (get_rest_pos(player) - ball) * to_unit(ball_vel).conjugate()
    if norm(local - clip(local.real, 0.0, norm(ball_vel) * ROLL_DIST[limit])) > reach + DASH_DIST[limit]:
        return limit
    return min(limit, count_intercept_cycles(player, ball, ball_vel, reach))


@device_function
def _evaluate_kick(objects: np.ndarray, player: Record, ball_vel: complex, max_loss: float, threshold: float) -> float:
    """Return the value of the position at which an attacker receives a kick. It is exact above `threshold`.

    Args:
        max_loss: The largest allowed decrease in position value, for a kick that ends outside _CHANCE_RANGE.
    """
    ball, ball_vel = get_pos(objects[0]) + ball_vel, ball_vel * w.BALL_DECAY  # Everyone reacts in the next cycle.
    cycles = _count_cycles_up_to(player, ball, ball_vel, w.REACH - 0.4, _MAX_RECEIVE_CYCLES)
    for i in range(1, len(objects)):
        if objects[i].side == w.OFFENSE and objects[i].number != player.number:
            cycles = _count_cycles_up_to(objects[i], ball, ball_vel, w.REACH - 0.4, cycles)
    point = ball + ball_vel * ROLL_DIST[cycles]
    receive_speed = norm(ball_vel) * (1 - (1 - w.BALL_DECAY) * ROLL_DIST[cycles])
    is_receivable = cycles < _MAX_RECEIVE_CYCLES and receive_speed <= _MAX_RECEIVE_SPEED
    if not is_receivable or not is_on_pitch(point, 2.0) or point.real < 2:
        return -math.inf
    value = get_position_value(w.OFFENSE, point)
    if value < get_position_value(w.OFFENSE, ball) - max_loss and norm(_GOAL - point) > _CHANCE_RANGE:
        return -math.inf
    value -= 0.3 * cycles
    caution = get_behavior(player, _CAUTION, 0.0, 2.5, 6.0)
    goal_distance = norm(_GOAL - point)
    if value + caution * _MAX_MARGIN + _OPEN_GOAL_VALUE + _CHANCE_VALUE * (goal_distance < _CHANCE_RANGE) <= threshold:
        return -math.inf
    margin = _MAX_MARGIN
    for i in range(1, len(objects)):
        opponent = objects[i]
        if opponent.side == w.DEFENSE:
            if norm(get_pos(opponent) + get_vel(opponent) - ball) < w.REACH + 0.5:
                return -math.inf
            reach = get_reach(opponent, point) + 0.2
            margin = _count_cycles_up_to(opponent, ball, ball_vel, reach, cycles + margin) - cycles
            if margin < get_behavior(player, _MARGIN, 0.0, 0.5, 2.5):
                return -math.inf
            if opponent.is_goalie and goal_distance < min(30.0, norm(_GOAL - get_pos(opponent)) + 3):
                value += _OPEN_GOAL_VALUE
    return value + caution * margin + _CHANCE_VALUE * has_chance(objects, w.OFFENSE, point, _CHANCE_ANGLE, 1.0)


@device_function
def _play_ball(objects: np.ndarray, player: Record) -> Command:
    ball = objects[0]
    if norm(_GOAL - get_pos(player)) < get_behavior(player, _RANGE, 0.0, 25.0, 36.0):
        target, speed = find_best_shot(objects, player)
        if speed > 0:
            return kick_to(objects, player, target, speed, 0.99)
    clearance = get_clearance(objects, w.OFFENSE, get_pos(ball))
    is_free = clearance > get_behavior(player, _PRESSURE, 0.0, 4.0, 12.0) and ball.x > 33
    if is_free or player.stamina < _MIN_STAMINA:  # Short dribbles are more exact, and cost less stamina.
        return NO_COMMAND
    max_loss = 8.0 if clearance < 3 else -3.0
    impulse = get_max_impulse(player, ball)
    best_value, best_vel = -math.inf, 0j
    for i in range(len(_DIRECTIONS)):
        max_speed = get_max_speed(get_vel(ball), _DIRECTIONS[i], impulse)
        for j in range(len(_SPEEDS)):
            if _SPEEDS[j] <= max_speed:
                value = _evaluate_kick(objects, player, _DIRECTIONS[i] * _SPEEDS[j], max_loss, best_value)
                if value > best_value:
                    best_value, best_vel = value, _DIRECTIONS[i] * _SPEEDS[j]
    if best_vel == 0:
        return NO_COMMAND
    return kick_ball(player, ball, best_vel)


@device_function
def _get_support_position(objects: np.ndarray, player_index: int, ball: complex) -> complex:
    """The two attackers after the one nearest to `ball` run ahead on either side of it. The others keep formation."""
    player = objects[player_index]
    rank = 0
    side = -ball.imag if abs(ball.imag) > 8 else player.y - ball.imag
    for i in range(1, len(objects)):
        if objects[i].side == w.OFFENSE and i != player_index:
            rank += norm(get_pos(objects[i]) - ball) < norm(get_pos(player) - ball)
    if rank > 2:
        return get_home_position(player, ball)
    width = get_behavior(player, _WIDTH, 0.0, 7.0, 14.0) * (1.0 if rank < 2 else 1.5)
    x = min(ball.real + get_behavior(player, _DEPTH, 0.0, 2.0, 14.0), 46.0 if rank < 2 else 41.0)
    if get_behavior(player, _ONSIDE, 0.0, 0.0, 1.0) < 0.7:
        x = min(x, max(get_offside_line(objects, w.OFFENSE), ball.real) - 0.5)
    limit = 7 + 0.5 * (w.HALF_LENGTH - x)
    return complex(x, clip(ball.imag + math.copysign(width, side), -limit, limit))


@device_function
def select_command(objects: np.ndarray, player_index: int) -> Command:
    """Return NO_COMMAND to leave the decision to `outfield`, which tackles, and holds a ball that has no safe kick."""
    player = objects[player_index]
    ball = objects[0]
    ball_vel = get_vel(ball)
    team_cycles = count_team_cycles(objects, w.OFFENSE, player_index, ball_vel)
    if can_kick(player, ball):
        command = _play_ball(objects, player) if team_cycles > 0 else NO_COMMAND
        if command[0] != w.IDLE:
            player.turn_count = player.dash_count = 0
        return command
    own_cycles = count_intercept_cycles(player, get_pos(ball), ball_vel, w.REACH - 0.1)
    if (
        player.dash_count
        or player.stamina < _MIN_STAMINA
        or (own_cycles <= team_cycles and get_distance(player, ball) < w.TACKLE_LENGTH)
    ):
        return NO_COMMAND
    if own_cycles <= team_cycles:
        return intercept_ball(objects, player, ball_vel)
    receive_point = get_pos(ball) + ball_vel * ROLL_DIST[min(team_cycles, HORIZON)]
    command = run_to(player, _get_support_position(objects, player_index, receive_point), 1.5, 100.0)
    return turn_to(player, _GOAL) if command[0] == w.IDLE else command
