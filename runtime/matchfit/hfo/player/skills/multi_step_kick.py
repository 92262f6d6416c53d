"""Kicking the ball at a given speed, with one kick or with up to two preparatory kicks to staging positions.

A plan's cost counts its kicks, the last kick's power, and the risk that an opponent interferes. Like upstream's, the
search stops at the first staging position from which an opponent would block the ball. So a defender about three meters
ahead can make a player hold the ball for as long as the player requests that kick.
"""

import math
from typing import NamedTuple

import numpy as np

from matchfit.envs.kernels.jit import Record, device_function
from matchfit.hfo.game import world as w
from matchfit.hfo.player.actions import Command
from matchfit.hfo.player.skills.hold_ball import (
    can_dash_and_tackle,
    can_dash_to,
    can_tackle,
    keep_ball_for_kick,
    to_next_frame,
)
from matchfit.hfo.player.skills.interception import get_reach
from matchfit.hfo.player.skills.kicking import get_impulse_at, get_kick_error, get_max_impulse, get_max_speed, kick_ball
from matchfit.hfo.player.skills.vectors import (
    ONE,
    THREE,
    TWO,
    extrapolate,
    from_angle,
    get_next_pos,
    get_pos,
    get_vel,
    is_on_pitch,
    make_directions,
    norm,
    to_unit,
)


class KickPlan(NamedTuple):
    cost: float
    ball_vel: complex  # The ball's velocity after the first kick.


# The staging positions, in the body's frame.
_MAX_STAGE_RADIUS = 0.875
_STAGES = np.concatenate(
    [
        0.595 * make_directions(-180, 135, 8),
        0.735 * make_directions(-180, 150, 12),
        _MAX_STAGE_RADIUS * make_directions(-180, 156, 15),
    ]
)
_MAX_IMPULSES = np.array([get_impulse_at.py_func(stage) for stage in _STAGES])  # type: ignore[attr-defined]
_SECOND_KICK, _THIRD_KICK, _LOW_SPEED, _LOSS_RISK, _RISKY_RELEASE = 50.0, 200.0, 50.0, 30.0, 200.0  # Costs.
_THREAT_RADIUS = 7.0  # An opponent that is farther from the ball cannot interfere.


@device_function
def _get_stage_cost(objects: np.ndarray, player: Record, stage: complex) -> float:
    """Return the cost of the risk of leaving the ball at `stage` for one cycle."""
    cost = 0.0 if is_on_pitch(stage, 0.0) else math.inf
    for index in range(1, len(objects)):
        other = objects[index]
        if other.side == player.side or other.frozen or w.get_distance(other, objects[0]) > _THREAT_RADIUS:
            continue
        local = to_next_frame(other, stage)
        reach = get_reach(other, stage)
        if norm(local) < reach + 0.15:
            return math.inf
        cost += 500 * can_tackle(local, 0.7) + (600 if can_dash_to(local, reach) else 300 * can_dash_and_tackle(local))
    return cost


@device_function
def _get_release_cost(objects: np.ndarray, player: Record, point: complex, cycles: int) -> float:
    """Return the cost of the risk at `point`, the ball's position one cycle after the last kick."""
    cost = 0.0
    for index in range(1, len(objects)):
        other = objects[index]
        if other.side == player.side or other.frozen or w.get_distance(other, objects[0]) > _THREAT_RADIUS:
            continue
        local = (point - extrapolate(other, cycles)) * from_angle(-other.angle)
        reach = get_reach(other, point)
        if norm(local) < reach + 0.1:
            return math.inf
        is_aligned = abs(local.imag) < 0.7 * w.TACKLE_WIDTH and local.real < w.TACKLE_LENGTH
        if is_aligned or can_tackle(local, 0.8) or can_dash_to(local, reach - 0.2):
            cost = _RISKY_RELEASE
    return cost


@device_function
def _get_power_cost(fraction: float) -> float:
    """Return the cost of the last kick's power `fraction`, which should leave a reserve."""
    return math.inf if fraction > 1 else 50 * fraction + 25 * (fraction > 0.9) + 50 * (fraction > 0.94)


@device_function
def _plan_two_kicks(objects: np.ndarray, player: Record, target: complex, speed: float, best: KickPlan) -> KickPlan:
    ball = objects[0]
    impulse = get_max_impulse(player, ball)
    heading = from_angle(player.angle)
    for i in range(len(_STAGES)):
        stage = get_next_pos(player) + heading * _STAGES[i]
        first = stage - get_pos(ball)
        last = speed * to_unit(target - stage)
        risk = _get_stage_cost(objects, player, stage)
        if risk == math.inf:
            continue
        risk += _get_release_cost(objects, player, stage + last, TWO)
        if risk == math.inf:
            break
        cost = _SECOND_KICK + risk + _get_power_cost(norm(last - first * w.BALL_DECAY) / _MAX_IMPULSES[i])
        if cost < best.cost and norm(first - get_vel(ball)) <= impulse:
            cost += _LOSS_RISK * (norm(_STAGES[i]) + get_kick_error(player, ball, first, impulse) > w.REACH - 0.05)
            if cost < best.cost:
                best = KickPlan(cost, first)
    return best


@device_function
def _get_search_limit(
    objects: np.ndarray, player: Record, target: complex, speed: float, max_velocity: complex
) -> float:
    """Pairs of stages are searched in order of required power. Return the power of the first blocked pair."""
    power = math.inf
    for i in range(len(_STAGES)):
        stage = extrapolate(player, TWO) + from_angle(player.angle) * _STAGES[i]
        is_blocked = _get_release_cost(objects, player, stage + speed * to_unit(target - stage), THREE) == math.inf
        if is_blocked and _get_stage_cost(objects, player, stage) < math.inf:
            power = min(power, (norm(max_velocity - _STAGES[i]) - _MAX_STAGE_RADIUS) / _MAX_IMPULSES[i])
    return power


@device_function
def _plan_three_kicks(objects: np.ndarray, player: Record, target: complex, speed: float, best: KickPlan) -> KickPlan:
    ball = objects[0]
    impulse = get_max_impulse(player, ball)
    heading = from_angle(player.angle)
    max_velocity = w.BALL_MAX_SPEED * to_unit(target - get_pos(player)) * heading.conjugate()
    max_power = _get_search_limit(objects, player, target, speed, max_velocity)
    for j in range(len(_STAGES)):
        last_stage = extrapolate(player, TWO) + heading * _STAGES[j]
        last = speed * to_unit(target - last_stage)
        risk = (
            _THIRD_KICK
            + _get_stage_cost(objects, player, last_stage)
            + _get_release_cost(objects, player, last_stage + last, THREE)
        )
        if risk >= best.cost:
            continue
        for i in range(len(_STAGES)):
            stage = get_next_pos(player) + heading * _STAGES[i]
            first = stage - get_pos(ball)
            second = last_stage - stage
            cost = risk + _get_power_cost(norm(last - second * w.BALL_DECAY) / _MAX_IMPULSES[j])
            if cost >= best.cost or norm(max_velocity - _STAGES[j] + _STAGES[i]) >= max_power * _MAX_IMPULSES[j]:
                continue
            if norm(first - get_vel(ball)) <= impulse and norm(second - first * w.BALL_DECAY) <= _MAX_IMPULSES[i]:
                cost += _LOSS_RISK * (norm(_STAGES[i]) + get_kick_error(player, ball, first, impulse) > w.REACH - 0.1)
                cost += _get_stage_cost(objects, player, stage)
                if cost < best.cost:
                    best = KickPlan(cost, first)
    return best


@device_function
def kick_to(objects: np.ndarray, player: Record, target: complex, speed: float, min_fraction: float) -> Command:
    """Kick the ball to `target` at `speed`, or at least `min_fraction` of it. If that is impossible, hold it."""
    ball = objects[0]
    impulse = get_max_impulse(player, ball)
    direction = to_unit(target - get_pos(ball))
    speed = min(speed, w.BALL_MAX_SPEED)
    one_kick_speed = min(speed, get_max_speed(get_vel(ball), direction, impulse))
    best = KickPlan(math.inf, 0j)
    if one_kick_speed >= min_fraction * speed:
        cost = 50 * norm(one_kick_speed * direction - get_vel(ball)) / impulse + _LOW_SPEED * (one_kick_speed < speed)
        cost += 1.25 * _get_release_cost(objects, player, get_pos(ball) + speed * direction, ONE)
        best = KickPlan(cost, one_kick_speed * direction)
    if best.cost > _SECOND_KICK:
        best = _plan_two_kicks(objects, player, target, speed, best)
    if best.cost > _THIRD_KICK:
        best = _plan_three_kicks(objects, player, target, speed, best)
    return (
        kick_ball(player, ball, best.ball_vel) if best.cost < math.inf else keep_ball_for_kick(objects, player, target)
    )
