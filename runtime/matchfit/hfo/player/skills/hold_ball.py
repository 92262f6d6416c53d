"""Holding the ball within the player's reach, and outside the opponents'."""

import math

import numpy as np

from matchfit.envs.kernels.jit import Record, device_function
from matchfit.hfo.game import world as w
from matchfit.hfo.player.actions import NO_COMMAND, Command
from matchfit.hfo.player.skills.interception import get_reach
from matchfit.hfo.player.skills.kicking import (
    CONTACT_DISTANCE,
    get_impulse_at,
    get_kick_error,
    get_max_impulse,
    kick_ball,
    stays_kickable,
)
from matchfit.hfo.player.skills.vectors import (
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

_DASH_DISTANCE = 100 * w.DASH_RATE
_DIRECTIONS = make_directions(-180, 162, 20)
_RADII = (0.665, 0.805, 0.945)
_THREAT_RADIUS = 4.05  # An opponent that is farther from the ball is no threat in the next cycle.
_MAX_RISK = 100.0


@device_function
def to_next_frame(player: Record, point: complex) -> complex:
    """Return `point` in the frame of the player's body in the next cycle."""
    return (point - get_next_pos(player)) * from_angle(-player.angle)


@device_function
def can_tackle(local: complex, probability: float) -> bool:
    failure_probability = (local.real / w.TACKLE_LENGTH) ** w.TACKLE_EXPONENT
    failure_probability += (local.imag / w.TACKLE_WIDTH) ** w.TACKLE_EXPONENT
    return local.real > 0 and 1 - failure_probability > probability


@device_function
def can_dash_to(local: complex, reach: float) -> bool:
    """Return whether one forward or backward dash brings the point `local` within `reach`."""
    return norm(local - w.clip(local.real, -_DASH_DISTANCE, _DASH_DISTANCE)) < reach


@device_function
def can_dash_and_tackle(local: complex) -> bool:
    return abs(local.imag) < 0.7 * w.TACKLE_WIDTH and 0 < local.real < _DASH_DISTANCE + w.TACKLE_LENGTH - 0.27


@device_function
def _get_risk(objects: np.ndarray, player: Record, position: complex) -> float:
    """Return the risk that opponents take a ball at `position` in the next cycle. 0 is safe."""
    risk = 0.0
    for index in range(1, len(objects)):
        other = objects[index]
        if other.side == player.side or other.frozen or w.get_distance(other, objects[0]) > _THREAT_RADIUS:
            continue
        local = to_next_frame(other, position)
        distance = norm(local)
        reach = get_reach(other, position)
        risk += 50 * (distance < reach / 2) + 25 * (distance < reach + 0.1) + 25 * (distance < w.TACKLE_LENGTH - 0.2)
        risk += 10 * (abs(local.imag) < reach) + 10 * (abs(local.imag) < 0.8 * reach)
        risk += 30 * can_tackle(local, 0.7)
        can_reach = local.real > 0 and abs(local.imag) < reach and can_dash_to(local, reach + 0.1)
        risk += 20 if can_reach else 10 * can_dash_and_tackle(local)
    if norm(position - get_pos(objects[0])) > 1.6 * w.REACH:  # A long kick to the limit of reach may lose the ball.
        risk += (_MAX_RISK - risk) * max(0.0, norm(position - get_next_pos(player)) - w.REACH + 0.4) / 0.8
    return risk


@device_function
def _can_keep(player: Record, ball: Record, position: complex, impulse: float) -> bool:
    """Return whether one kick moves the ball to `position`, and a second one can stop it there."""
    displacement = position - get_pos(ball)
    is_stoppable = norm(displacement) * w.BALL_DECAY < get_impulse_at(
        (position - get_next_pos(player)) * from_angle(-player.angle)
    )
    return norm(displacement - get_vel(ball)) <= impulse and is_stoppable and is_on_pitch(position, 0.2)


@device_function
def get_facing_point(player: Record) -> complex:
    """Return the point that a player faces while it holds the ball."""
    return complex(player.side * (w.HALF_LENGTH - 5), 0.0)


@device_function
def _turn_if_safe(objects: np.ndarray, player: Record, facing: complex) -> Command:
    next_ball = get_next_pos(objects[0])
    angle = get_turn_degrees(player, facing - get_rest_pos(player))
    if abs(angle) < 5 or not (stays_kickable(player, objects[0], 0.15) and is_on_pitch(next_ball, 0.2)):
        return NO_COMMAND
    return (w.TURN, 0.0, angle) if _get_risk(objects, player, next_ball) == 0 else NO_COMMAND


@device_function
def keep_ball(objects: np.ndarray, player: Record, facing: complex) -> Command:
    """If it is safe, turn to `facing` or move the ball in front. Otherwise move the ball where its risk is lowest."""
    ball = objects[0]
    turn = _turn_if_safe(objects, player, facing)
    if turn[0] == w.TURN:
        return turn
    impulse = get_max_impulse(player, ball)
    front_position = get_next_pos(player) + (CONTACT_DISTANCE + 0.05) * from_angle(player.angle)
    if _can_keep(player, ball, front_position, impulse) and _get_risk(objects, player, front_position) == 0:
        return kick_ball(player, ball, front_position - get_pos(ball))

    best_position = get_next_pos(player) + get_pos(ball) - get_pos(player)
    min_cost = math.inf
    for direction in _DIRECTIONS:
        for radius in _RADII:
            position = get_next_pos(player) + player.side * radius * direction
            displacement = position - get_pos(ball)
            if not _can_keep(player, ball, position, impulse):
                continue
            if (
                radius > _RADII[0]
                and radius + 0.95 * get_kick_error(player, ball, displacement, impulse) > w.REACH - 0.1
            ):
                continue
            cost = _get_risk(objects, player, position)
            # Prefer the safe position with the strongest next kick, or the risky one that is farthest from the ball.
            cost -= (
                norm(displacement)
                if cost > 0
                else 10 * get_impulse_at(player.side * radius * direction * from_angle(-player.angle))
            )
            if cost < min_cost:
                best_position = position
                min_cost = cost
    return kick_ball(player, ball, best_position - get_pos(ball))


@device_function
def keep_ball_for_kick(objects: np.ndarray, player: Record, target: complex) -> Command:
    """Hold the ball, if it is safe on the side opposite to `target`, which allows a faster kick later."""
    ball = objects[0]
    impulse = get_max_impulse(player, ball)
    for radius in (0.875, 0.825, 0.775, 0.725, 0.675, 0.625):
        position = get_next_pos(player) + radius * to_unit(get_next_pos(player) - target)
        stays_in_reach = radius + get_kick_error(player, ball, position - get_pos(ball), impulse) < w.REACH - 0.1
        if stays_in_reach and _can_keep(player, ball, position, impulse) and _get_risk(objects, player, position) == 0:
            return kick_ball(player, ball, position - get_pos(ball))
    return keep_ball(objects, player, get_facing_point(player))
