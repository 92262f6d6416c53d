"""DRIBBLE_TO: moving the ball to a point without letting it out of reach, while evading opponents."""

import math

import numpy as np

from matchfit.envs.kernels.jit import Record, device_function
from matchfit.hfo.game import world as w
from matchfit.hfo.player.actions import NO_COMMAND, Command, can_kick
from matchfit.hfo.player.skills.dribbling import BALL_LEAD
from matchfit.hfo.player.skills.hold_ball import (
    can_dash_and_tackle,
    can_dash_to,
    can_tackle,
    get_facing_point,
    keep_ball,
    to_next_frame,
)
from matchfit.hfo.player.skills.interception import (
    NO_PLAYER,
    can_arrive,
    count_team_cycles,
    get_clearance,
    get_max_turn,
    get_reach,
)
from matchfit.hfo.player.skills.kicking import CONTACT_DISTANCE, get_max_impulse, kick_ball, stays_kickable
from matchfit.hfo.player.skills.movement import estimate_ball_velocity, intercept_ball, make_dash
from matchfit.hfo.player.skills.vectors import (
    DASH_DIST,
    ROLL_DIST,
    THREE,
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

_EVASIONS = np.exp(1j * np.radians([36, -36, 72, -72, 108, -108, 144, -144, 180]))
_EVASION_LENGTH = 4.4
# Candidate positions of the ball after a kick, with +x along the run that follows.
_TOUCHES = np.concatenate([
    np.outer([0.535, 0.62, 0.7, 0.785, 0.87, 0.95], make_directions(-120, 120, 25)).ravel(),
    np.outer([1.035, 1.12, 1.2, 1.285], make_directions(-80, 80, 25)).ravel(),
])  # fmt: skip
_SIDE_DIRECTIONS = make_directions(-90, 90, 19)
_MAX_DASHES = 12
_KEEP_DISTANCE = 0.7 * w.REACH


@device_function
def _is_blocked(objects: np.ndarray, player: Record, direction: complex, radius: float, degrees: float) -> bool:
    """Return whether an opponent is within `radius` of the player, and within `degrees` of `direction`."""
    for index in range(1, len(objects)):
        offset = get_pos(objects[index]) - get_pos(player)
        is_in_cone = (to_unit(offset) * direction.conjugate()).real >= math.cos(math.radians(degrees))
        if objects[index].side != player.side and norm(offset) < radius and is_in_cone:
            return True
    return False


@device_function
def _find_free_direction(objects: np.ndarray, player: Record, heading: complex) -> complex:
    """Return a free direction: under pressure the body's axis, which needs no turn, else the nearest to `heading`."""
    if get_clearance(objects, player.side, get_pos(player)) < 3:
        for direction in (from_angle(player.angle), -from_angle(player.angle)):
            target = get_pos(player) + _EVASION_LENGTH * direction
            is_free = is_on_pitch(target, 1.8) and get_clearance(objects, player.side, target) > 3
            if is_free and not _is_blocked(objects, player, direction, 5.0, 30.0):
                return direction
    best_direction = heading
    max_clearance = 0.0
    for evasion in _EVASIONS:
        direction = heading * (evasion if player.side * player.y >= 0 else evasion.conjugate())
        target = get_pos(player) + _EVASION_LENGTH * direction
        clearance = get_clearance(objects, player.side, target)
        if not is_on_pitch(target, 1.3) or (
            player.side * target.real < 30 and player.side * direction.real * _EVASION_LENGTH < -2
        ):
            continue
        if clearance > _EVASION_LENGTH and not _is_blocked(objects, player, direction, 5.0, 62.0):
            return direction
        if clearance > max_clearance:
            best_direction = direction
            max_clearance = clearance
    return best_direction


@device_function
def _is_safe(objects: np.ndarray, player: Record, position: complex) -> bool:
    """Return whether no opponent can reach or tackle a ball at `position` in the next cycle."""
    for index in range(1, len(objects)):
        other = objects[index]
        if other.side != player.side and not other.frozen and w.get_distance(other, player) < 8:
            local = to_next_frame(other, position)
            if (
                can_tackle(local, 0.6)
                or can_dash_to(local, get_reach(other, position) + 0.1)
                or can_dash_and_tackle(local)
            ):
                return False
    return is_on_pitch(position, 0.2)


@device_function
def _kick_to_turn(objects: np.ndarray, player: Record, heading: complex, turn_count: int) -> Command:
    """Kick the ball to where the player meets it after turning: some dashes ahead if uncontested, else nearby."""
    ball = objects[0]
    impulse = get_max_impulse(player, ball)
    for dash_count in range(5, 1, -1):
        cycles = 1 + turn_count + dash_count
        target = extrapolate(player, cycles) + heading * (DASH_DIST[dash_count] * player.effort + BALL_LEAD)
        kick_vel = (target - get_pos(ball)) * (1 / ROLL_DIST[cycles])
        is_clear = (
            norm(kick_vel - get_vel(ball)) <= impulse
            and norm(get_pos(ball) + kick_vel - get_next_pos(player)) > CONTACT_DISTANCE + 0.1
        )
        for index in range(1, len(objects)):
            if is_clear and objects[index].side != player.side:
                is_clear = not can_arrive(objects[index], target, cycles, get_reach(objects[index], target) + 0.2, 0.0)
        if is_clear and is_on_pitch(target, 0.5) and player.side * ball.x > 0:
            return kick_ball(player, ball, kick_vel)
    ball_side = math.copysign(1.0, ((get_pos(ball) - get_pos(player)) * heading.conjugate()).imag)
    position = extrapolate(player, 1 + turn_count) + _KEEP_DISTANCE * heading * from_angle(math.radians(35) * ball_side)
    if get_clearance(objects, player.side, get_pos(ball)) < 5:  # As upstream, keep it on the opponent's side.
        for direction in _SIDE_DIRECTIONS:
            candidate = extrapolate(player, 1 + turn_count) + _KEEP_DISTANCE * heading * direction
            if get_clearance(objects, player.side, candidate) < get_clearance(objects, player.side, position):
                position = candidate
    return kick_ball(player, ball, (position - get_pos(ball)) * (1 / ROLL_DIST[turn_count + 2]))


@device_function
def _count_dashes_in_reach(
    objects: np.ndarray, player: Record, direction: complex, kick_vel: complex
) -> tuple[int, float]:
    """Return for how many dashes a kicked ball stays within reach, and its minimum distance from opponents."""
    min_clearance = get_clearance(objects, player.side, get_pos(objects[0]) + kick_vel)
    dash_count = 0
    while dash_count < _MAX_DASHES and min_clearance > w.REACH + 0.2:
        point = get_pos(objects[0]) + kick_vel * ROLL_DIST[dash_count + 2]
        local = (point - extrapolate(player, dash_count + 2)) * direction.conjugate()
        local -= DASH_DIST[dash_count + 1] * player.effort
        margin = min(0.2, 0.06 * DASH_DIST[dash_count + 1])
        if not 0.585 - min(0.1, margin) < norm(local) < 0.885 or local.real > 0.885 - margin or abs(local.imag) > 0.585:
            break
        clearance = get_clearance(objects, player.side, point)
        if clearance < w.REACH + 0.2 or not is_on_pitch(point, 0.2):
            break
        min_clearance = min(min_clearance, clearance)
        dash_count += 1
    return dash_count, min_clearance


@device_function
def _kick_to_run(objects: np.ndarray, player: Record, direction: complex) -> Command:
    """Return the kick after which the ball stays within reach for the most dashes."""
    ball = objects[0]
    impulse = get_max_impulse(player, ball)
    end = extrapolate(player, THREE) + direction * (DASH_DIST[2] * player.effort + 0.65)
    best_vel = (end - get_pos(ball)) * (1 / ROLL_DIST[3])
    best_score = 0.0
    for touch in _TOUCHES:
        kick_vel = get_next_pos(player) + direction * touch - get_pos(ball)
        if norm(kick_vel - get_vel(ball)) <= impulse:
            dash_count, clearance = _count_dashes_in_reach(objects, player, direction, kick_vel)
            score = 10 * dash_count + min(clearance, 5.0) + 0.01 * (kick_vel * direction.conjugate()).real
            if dash_count and score > best_score:
                best_vel = kick_vel
                best_score = score
    return kick_ball(player, ball, best_vel)


@device_function
def _advance_ball(objects: np.ndarray, player: Record, offset: complex, backwards: bool) -> Command:
    """Return the next turn, dash or kick for moving the ball by `offset`."""
    ball = objects[0]
    sign = -1.0 if backwards else 1.0
    direction = sign * from_angle(player.angle)
    angle = get_turn_degrees(player, sign * offset)
    has_time = count_team_cycles(objects, -player.side, NO_PLAYER, get_vel(ball)) > 1
    if abs(angle) >= max(15.0, math.degrees(math.atan2(1.0, norm(offset)))):
        later_offset = get_pos(ball) + ROLL_DIST[2] * get_vel(ball) - extrapolate(player, TWO)
        if has_time and stays_kickable(player, ball, 0.15) and norm(later_offset) < w.REACH - 0.18:
            return w.TURN, 0.0, angle
        turn_count = 1 + (math.radians(abs(angle)) > get_max_turn(norm(get_vel(player)) * w.PLAYER_DECAY))
        return _kick_to_turn(objects, player, to_unit(offset), turn_count)
    displacement = get_vel(player) + direction * 100 * w.DASH_RATE * player.effort
    local = (get_next_pos(ball) - get_pos(player) - displacement) * direction.conjugate()
    margin = (w.PLAYER_NOISE * norm(displacement) + w.BALL_NOISE * norm(get_vel(ball))) / 2
    stays_in_reach = CONTACT_DISTANCE + margin < norm(local) < w.REACH - 0.2 - margin and to_unit(local).real > -0.866
    if has_time and stays_in_reach and _is_safe(objects, player, get_next_pos(ball)):
        return make_dash(player, sign, 0.0)
    return _kick_to_run(objects, player, direction)


@device_function
def _kick_past_opponent(objects: np.ndarray, player: Record, direction: complex) -> Command:
    """Kick the ball past a nearby opponent, with less speed if the player has to turn."""
    ball = objects[0]
    angle = abs(get_turn_degrees(player, 2 * direction + get_pos(player) - get_rest_pos(player)))
    kick_vel = (0.7 if min(angle, 180 - angle) < 23 else 0.5) * to_unit(get_pos(player) + 2 * direction - get_pos(ball))
    if norm(get_pos(ball) + kick_vel - get_next_pos(player)) < CONTACT_DISTANCE:
        return NO_COMMAND
    return kick_ball(player, ball, kick_vel)


@device_function
def dribble_to(objects: np.ndarray, player: Record, target: complex) -> Command:
    """Intercept the ball, and dribble it to `target`."""
    if not can_kick(player, objects[0]):
        return intercept_ball(objects, player, estimate_ball_velocity(objects, player))
    heading = to_unit(target - get_pos(player))
    offset = target - get_rest_pos(player)
    clearance = get_clearance(objects, player.side, get_pos(player))
    backwards = False
    if (
        clearance < 1
        or _is_blocked(objects, player, heading, 1.5, 120.0)
        or _is_blocked(objects, player, heading, 3.15, 60.0)
    ):
        direction = _find_free_direction(objects, player, heading)
        if _is_blocked(objects, player, direction, w.REACH + 0.3, 90.0):
            command = _kick_past_opponent(objects, player, direction)
            return command if command[0] == w.KICK else keep_ball(objects, player, get_pos(player) + 20 * direction)
        offset = get_pos(player) + 6 * direction - get_rest_pos(player)
        backwards = (
            clearance < 3 and abs(get_turn_degrees(player, direction)) >= 120 and player.stamina >= w.STAMINA_MAX / 2
        )
    if norm(offset) < 1:
        return keep_ball(objects, player, get_facing_point(player))
    return _advance_ball(objects, player, offset, backwards)
