"""Shot selection, and the value of a position for shooting."""

import math
from typing import cast

import numpy as np

from matchfit.envs.kernels.jit import Record, device_function
from matchfit.hfo.game import world as w
from matchfit.hfo.player.actions import Command
from matchfit.hfo.player.skills.interception import can_arrive, get_reach
from matchfit.hfo.player.skills.kicking import get_max_impulse, get_max_speed
from matchfit.hfo.player.skills.multi_step_kick import kick_to
from matchfit.hfo.player.skills.vectors import (
    HORIZON,
    ROLL_DIST,
    extrapolate,
    get_pos,
    get_rest_pos,
    get_vel,
    is_in_box,
    norm,
    to_unit,
)

_AIM_COUNT = 25  # Points across the goal.
_CHANCE_RANGE = 17.0  # The maximum distance of a scoring chance from the goal.
SHOOTING_RANGE = 30.0
_NEVER, _WITHOUT_DELAY, _ALWAYS = range(3)  # When an opponent blocks a shot.


@device_function
def count_roll_cycles(distance: float, speed: float) -> int:
    speed_ratio = 1 - distance * (1 - w.BALL_DECAY) / speed
    if speed_ratio <= 0:
        return HORIZON
    return int(min(HORIZON, math.ceil(math.log(speed_ratio) / math.log(w.BALL_DECAY))))  # CUDA's ceil is a float.


@device_function
def _classify_block(other: Record, ball: complex, ball_vel: complex, cycles: int) -> int:
    """Like upstream's players, assume that no block happens before the opponent could be on the ball's path."""
    local = (get_pos(other) - ball) * to_unit(ball_vel).conjugate()
    block = _NEVER
    if local.real < 0 or other.frozen:
        return block
    for cycle in range(max(1, int(abs(local.imag))), cycles):
        point = ball + ball_vel * ROLL_DIST[cycle]
        can_catch = other.is_goalie and is_in_box(point)
        reach = get_reach(other, point)
        margin = 0.02 * norm(local) * can_catch
        if norm(point - extrapolate(other, cycle)) < reach + margin + 0.15 * other.is_goalie:
            return _ALWAYS
        effective_reach = margin + reach * (0.9 if other.is_goalie else 0.8) * (cycle > 1)
        if can_arrive(other, point, cycle, effective_reach, 0.0):
            if can_arrive(other, point, cycle - (not can_catch), effective_reach, 1.0):
                return _ALWAYS
            block = _WITHOUT_DELAY
    return block


@device_function
def _classify_blocks(objects: np.ndarray, player: Record, target: complex, speed: float) -> tuple[int, int]:
    """Return whether the goalie blocks a shot, and whether another opponent does."""
    ball = get_pos(objects[0])
    cycles = count_roll_cycles(norm(target - ball), speed)
    goalie_block = other_block = _NEVER
    for index in range(1, len(objects)):
        if objects[index].side != player.side and max(goalie_block, other_block) < _ALWAYS:
            block = _classify_block(objects[index], ball, speed * to_unit(target - ball), cycles)
            if objects[index].is_goalie:
                goalie_block = block
            else:
                other_block = max(other_block, block)
    return goalie_block, other_block


@device_function
def _get_aim_point(player: Record, ball: complex, aim_index: int) -> complex:
    """Return a point across the goal, from the player's left. The margin from a post grows with its distance."""
    post = player.side * complex(w.HALF_LENGTH, w.GOAL_HALF_WIDTH)
    left = min(1.5, 0.6 + 0.042 * norm(post.conjugate() - ball)) - w.GOAL_HALF_WIDTH
    right = w.GOAL_HALF_WIDTH - min(1.5, 0.6 + 0.042 * norm(post - ball))
    return player.side * complex(w.HALF_LENGTH, left + (right - left) * aim_index / (_AIM_COUNT - 1))


@device_function
def _find_first_opening(objects: np.ndarray, player: Record) -> int:
    """Return the first aim index at which the fastest shot scores, or _AIM_COUNT. Store its y in `shot_y`."""
    for aim_index in range(_AIM_COUNT):
        target = _get_aim_point(player, get_pos(objects[0]), aim_index)
        if max(_classify_blocks(objects, player, target, w.BALL_MAX_SPEED)) < _ALWAYS:
            player.shot_y = target.imag
            return aim_index
    return _AIM_COUNT


@device_function
def record_opening(objects: np.ndarray, player: Record) -> None:
    if norm(player.side * w.HALF_LENGTH - get_pos(player)) < SHOOTING_RANGE:
        _find_first_opening(objects, player)


@device_function
def find_best_shot(objects: np.ndarray, player: Record) -> tuple[complex, float]:
    """Return the target and speed of the best shot that no opponent can block. The speed is 0 if there is none.

    A shot is better if it also scores against opponents without delay, needs one kick, and is far from the posts.
    """
    ball = get_pos(objects[0])
    impulse = get_max_impulse(player, objects[0])
    best_target = 0j
    best_speed = best_score = 0.0
    for aim_index in range(_find_first_opening(objects, player), _AIM_COUNT):
        target = _get_aim_point(player, ball, aim_index)
        distance = norm(target - ball)
        direction = to_unit(target - ball)
        one_kick_speed = get_max_speed(get_vel(objects[0]), direction, impulse)
        speed = min(w.BALL_MAX_SPEED, max(one_kick_speed, 1.5, (distance + 5) * (1 - w.BALL_DECAY)))
        if speed < w.BALL_MAX_SPEED and max(_classify_blocks(objects, player, target, w.BALL_MAX_SPEED)) == _ALWAYS:
            continue
        while True:
            goalie_block, other_block = _classify_blocks(objects, player, target, speed)
            if max(goalie_block, other_block) < _ALWAYS:
                score = 0.02 + 2 * (goalie_block == _NEVER) + 2 * (other_block == _NEVER) + (speed <= one_kick_speed)
                score *= _get_angle_score(objects, player, direction, goalie_block == _NEVER)
                score *= 1 - (distance > 8) * max(0.0, abs(target.imag) - 4) ** 2 / 62
                if score > best_score:
                    best_target = target
                    best_speed = speed
                    best_score = score
            if speed == w.BALL_MAX_SPEED or max(goalie_block, other_block) == _NEVER:
                break
            speed = min(w.BALL_MAX_SPEED, speed + 0.3)
    return best_target, best_speed


@device_function
def _get_angle_score(objects: np.ndarray, player: Record, direction: complex, is_certain: bool) -> float:
    """Return a score in [0, 1] that rises with the angle between a shot and the goalie."""
    for index in range(1, len(objects)):
        if objects[index].is_goalie and objects[index].side != player.side:
            separation = norm(direction - to_unit(get_pos(objects[index]) - get_pos(objects[0])))
            return 1 - 0.999 * math.exp(-(separation**2) * (1640 if is_certain else 16.4))
    return 1.0


@device_function
def shoot_at_goal(objects: np.ndarray, player: Record) -> Command:
    """Take the best shot. If all are blocked, aim at the last point of the goal that was open."""
    target, speed = find_best_shot(objects, player)
    if speed == 0:
        target = complex(player.side * w.HALF_LENGTH, player.shot_y)
        speed = w.BALL_MAX_SPEED
    return kick_to(objects, player, target, speed, 0.99)


@device_function
def has_chance(objects: np.ndarray, side: int, point: complex, min_angle: complex, reach_fraction: float) -> bool:
    """Return whether, from `point`, some part of the goal is at least `min_angle` from every opponent.

    `min_angle` is a unit vector. `reach_fraction` is the part of an opponent's reach that counts.
    """
    goal_x = side * w.HALF_LENGTH
    if norm(goal_x - point) > _CHANCE_RANGE:
        return False
    for y in (-6.5, 6.5, 0.0, -3.3, 3.3):
        direction = to_unit(complex(goal_x, y) - point)
        is_covered = False
        for index in range(1, len(objects)):
            if objects[index].side != side and not is_covered:
                offset = get_rest_pos(objects[index]) - point
                distance = norm(offset)
                width = min(distance, reach_fraction * (w.CATCH_LENGTH if objects[index].is_goalie else w.REACH))
                edge = min_angle.real * math.sqrt(distance**2 - width**2) - min_angle.imag * width
                is_covered = (offset * direction.conjugate()).real > edge
        if not is_covered:
            return True
    return False


_OWN_ANGLE, _TEAMMATE_ANGLE = np.exp(1j * np.radians([20, 15]))
FOR_SELF, FOR_TEAMMATE = cast(list[bool], np.array([True, False]))
CHANCE_VALUE = 1000.0  # It exceeds any difference in position value.


@device_function
def get_position_value(side: int, point: complex) -> float:
    """Return the value of having the ball at `point`, without considering opponents."""
    return side * point.real + max(0.0, 40 - norm(side * w.HALF_LENGTH - point))


@device_function
def evaluate_position(objects: np.ndarray, side: int, point: complex, is_own: bool, threshold: float) -> float:
    """Return the value of this player, or a teammate, having the ball at `point`. It is exact above `threshold`."""
    value = get_position_value(side, point)
    bonus = 1.5 * CHANCE_VALUE if is_own else CHANCE_VALUE
    if value + bonus > threshold and has_chance(
        objects, side, point, _OWN_ANGLE if is_own else _TEAMMATE_ANGLE, 1.0 if is_own else 0.5
    ):
        return value + bonus
    return value
