"""PASS: a direct, leading or through pass to a teammate.

As upstream, these are evaluated more coarsely than a scripted player's passes.
"""

import math
from typing import NamedTuple, cast

import numpy as np

from matchfit.envs.kernels.jit import Record, device_function
from matchfit.hfo.game import world as w
from matchfit.hfo.player.actions import NO_COMMAND, Command
from matchfit.hfo.player.skills.interception import get_clearance
from matchfit.hfo.player.skills.kicking import get_max_impulse
from matchfit.hfo.player.skills.multi_step_kick import kick_to
from matchfit.hfo.player.skills.positioning import get_offside_line
from matchfit.hfo.player.skills.vectors import from_angle, get_pos, get_vel, is_on_pitch, make_directions, norm, to_unit


class PassPlan(NamedTuple):
    score: float
    receiver: int  # 0 means no pass.
    target: complex
    speed: float


ANY_RECEIVER = cast(int, np.int64(0))
_DRAG = 1 - w.BALL_DECAY  # The speed that a ball loses per meter.
_THROUGH_OFFSETS = np.outer(make_directions(-20, 20, 5), np.arange(5, 26, 4)).ravel()  # +x is towards the goal.


@device_function
def _get_roll_cycles(distance: float, speed: float) -> float:
    speed_ratio = 1 - distance * _DRAG / speed
    return math.log(speed_ratio) / math.log(w.BALL_DECAY) if speed_ratio > 0 else math.inf


@device_function
def _get_kick_speed(distance: float, arrival_speed: float) -> float:
    """Return the kick speed for which the ball has `arrival_speed` after `distance`, limited to the maximum."""
    speed = arrival_speed + distance * _DRAG
    return speed - 0.1 * max(0, math.ceil((speed - w.BALL_MAX_SPEED) / 0.1))


@device_function
def _is_intercepted(objects: np.ndarray, player: Record, target: complex, speed: float, clearance: float) -> bool:
    """Return whether an opponent is within `clearance` of `target`, or can reach the ball's path in time."""
    ball = get_pos(objects[0])
    for index in range(1, len(objects)):
        other = objects[index]
        if other.side == player.side or (other.is_goalie and player.side * target.real < w.BOX_X + 2):
            continue
        local = (get_pos(other) - ball) * to_unit(target - ball).conjugate() - speed
        in_time = abs(local.imag) - w.REACH - 0.1 < _get_roll_cycles(local.real, speed * w.BALL_DECAY)
        if norm(get_pos(other) - target) < clearance or (0 < local.real < norm(target - ball) and in_time):
            return True
    return False


@device_function
def _select_better(
    objects: np.ndarray,
    player: Record,
    teammate: Record,
    target: complex,
    speed: float,
    clearance: float,
    best: PassPlan,
) -> PassPlan:
    """A pass scores higher if it is farther forward, freer and straighter, and if it needs only one kick."""
    ball = objects[0]
    score = min(30.0, player.side * (target.real - player.x)) - max(5.0, abs(target.imag - ball.y))
    score += min(30.0, get_clearance(objects, player.side, target)) / 2
    score += 9 * (norm(speed * to_unit(target - get_pos(ball)) - get_vel(ball)) < get_max_impulse(player, ball))
    if (
        score > best.score
        and is_on_pitch(target, 3.0)
        and not _is_intercepted(objects, player, target, speed, clearance)
    ):
        return PassPlan(score, teammate.number, target, speed)
    return best


@device_function
def _get_required_clearance(objects: np.ndarray, player: Record, teammate: Record, target: complex) -> float:
    """Return the distance that opponents must have from `target`. A pass behind the defense accepts more risk."""
    depth = player.side * target.real
    gain = depth - player.side * objects[0].x
    offside_depth = depth - get_offside_line(objects, player.side)
    is_deep = (
        (depth > 28 and gain > 20)
        or min(offside_depth, gain) > 15
        or (depth > 38 and offside_depth > 0 and abs(target.imag) < 14)
    )
    run_distance = norm(target - get_pos(teammate))
    return 0.8 * run_distance + 0.5 if is_deep else run_distance + 2


@device_function
def _get_leading_target(teammate: Record) -> complex:
    return get_pos(teammate) + get_vel(teammate) * (1 / w.PLAYER_DECAY)


@device_function
def _find_best_to(objects: np.ndarray, player: Record, teammate: Record, best: PassPlan) -> PassPlan:
    ball = get_pos(objects[0])
    separation = w.get_distance(player, teammate)
    line = get_offside_line(objects, player.side)
    if not player.side * ball.real - 25 <= player.side * teammate.x <= line + 1:
        return best
    if 6 <= separation <= 40:
        offset = _get_leading_target(teammate) - ball
        speed = _get_kick_speed(norm(offset), 1.5)
        best = _select_better(objects, player, teammate, ball + offset, speed, 3.0, best)
        for side in (1, -1):
            target = ball + offset * from_angle(side * w.REACH / norm(offset))
            best = _select_better(objects, player, teammate, target, speed * w.BALL_DECAY, 3.0, best)

    offset = get_pos(teammate) - ball
    step = max(math.radians(5), 2 / norm(offset))
    for steps in range(1, 1 + min(5, int(math.radians(31) / step)) if separation <= 35 else 0):
        for side in (-1, 1):
            target = ball + offset * from_angle(side * steps * step)
            if player.side * (target.real - teammate.x) >= -6:
                speed = _get_kick_speed(norm(offset), 1.31 - 0.11 * steps)
                best = _select_better(
                    objects,
                    player,
                    teammate,
                    target,
                    speed,
                    _get_required_clearance(objects, player, teammate, target),
                    best,
                )

    is_level = line - 20 < player.side * player.x <= player.side * teammate.x + 10
    if (
        is_level
        and player.side * teammate.x <= line - 0.5
        and player.side * to_unit(get_pos(teammate) - get_pos(player)).real > -0.707
    ):
        for run_offset in _THROUGH_OFFSETS:
            target = get_pos(teammate) + player.side * run_offset
            distance = norm(target - ball)
            speed = _get_kick_speed(distance, 0.81)
            while _get_roll_cycles(distance, speed) <= norm(run_offset) and speed - distance * _DRAG > 0.6:
                speed -= 0.1
            is_timed = _get_roll_cycles(distance, speed) > norm(run_offset) and speed - distance * _DRAG > 0.5
            if is_timed and distance >= norm(run_offset) and player.side * (target.real - player.x) >= 3:
                best = _select_better(
                    objects,
                    player,
                    teammate,
                    target,
                    speed,
                    _get_required_clearance(objects, player, teammate, target),
                    best,
                )
    return best


@device_function
def find_best_plan(objects: np.ndarray, player_index: int, number: int) -> PassPlan:
    """Return the best safe pass. If `number` names a teammate and no pass is safe, return the direct one."""
    player = objects[player_index]
    best = PassPlan(-math.inf, 0, 0j, 0.0)
    for other in range(1, len(objects)):
        teammate = objects[other]
        if other == player_index or teammate.side != player.side or teammate.is_goalie or teammate.is_unknown:
            continue
        if teammate.number == number:
            target = _get_leading_target(teammate)
            best = PassPlan(-math.inf, number, target, _get_kick_speed(norm(target - get_pos(objects[0])), 1.5))
        if number == ANY_RECEIVER or teammate.number == number:
            best = _find_best_to(objects, player, teammate, best)
    return best


@device_function
def pass_to(objects: np.ndarray, player_index: int, number: int) -> Command:
    plan = find_best_plan(objects, player_index, number)
    return kick_to(objects, objects[player_index], plan.target, plan.speed, 0.96) if plan.receiver else NO_COMMAND
