"""Moving to a point, and intercepting the ball."""

import math

import numpy as np

from matchfit.envs.kernels.jit import Record, device_function
from matchfit.hfo.game import world as w
from matchfit.hfo.game.physics import get_dash_efficiency
from matchfit.hfo.game.world import clip
from matchfit.hfo.player.actions import NO_COMMAND, Command, can_kick, is_ball_contested
from matchfit.hfo.player.skills.interception import (
    MAX_BACKWARD_RUN,
    NO_PLAYER,
    count_intercept_cycles,
    count_team_cycles,
    get_max_turn,
    get_reach,
)
from matchfit.hfo.player.skills.vectors import (
    COAST_DIST,
    DASH_DIST,
    HORIZON,
    ROLL_DIST,
    extrapolate,
    from_angle,
    get_next_pos,
    get_pos,
    get_rest_pos,
    get_turn_degrees,
    get_vel,
    is_on_pitch,
    norm,
)

_MIN_STAMINA = 0.3 * w.STAMINA_MAX  # Below this, recovery decays for the rest of the trial.
_TRAP_DISTANCE = 0.55  # The preferred distance of a received ball in front of the player.


@device_function
def turn_to(player: Record, point: complex) -> Command:
    return w.TURN, 0.0, get_turn_degrees(player, point - get_next_pos(player))


@device_function
def make_dash(player: Record, acceleration: float, degrees: float) -> Command:
    """Return the dash that gives `acceleration` in a direction, limited so that stamina stays above _MIN_STAMINA."""
    spare_stamina = max(0.0, player.stamina - _MIN_STAMINA - 1)
    power = acceleration / (w.DASH_RATE * player.effort * get_dash_efficiency(degrees))
    return w.DASH, clip(power, max(-100.0, -spare_stamina / 2), min(100.0, spare_stamina)), degrees


@device_function
def run_to(player: Record, point: complex, tolerance: float, power: float) -> Command:
    """Return the next command towards `point`, or NO_COMMAND if the player will stop within `tolerance` of it."""
    offset = point - get_rest_pos(player)
    distance = norm(offset)
    if distance < tolerance:
        return NO_COMMAND
    to_local = from_angle(-player.angle)
    local = offset * to_local
    angle = 0.0 if abs(local.imag) < 0.26 * local.real else math.degrees(math.atan2(local.imag, local.real))
    max_acceleration = power * w.DASH_RATE * player.effort
    if distance < tolerance + 1 and abs(local.imag) > tolerance and 15 < abs(angle) < 112:
        side_angle = math.copysign(45.0 if abs(angle) < 55 else 90.0, angle)
        side_local = local * from_angle(-math.radians(side_angle))
        if abs(side_local.imag) < tolerance + 0.1 and side_local.real < 1.1:
            return make_dash(
                player,
                min(side_local.real / COAST_DIST[HORIZON], max_acceleration * get_dash_efficiency(side_angle)),
                side_angle,
            )
    sign = 1.0
    if distance < 2 and abs(angle) > max(90.0, math.degrees(get_max_turn(norm(get_vel(player))))):
        sign = -1.0
        angle -= math.copysign(180.0, angle)
    if abs(angle) > 15 and (abs(local.imag) > tolerance or abs(angle) > 90):
        return w.TURN, 0.0, angle
    acceleration = sign * (local.real / COAST_DIST[HORIZON] - (get_vel(player) * to_local).real)
    return (
        make_dash(player, sign * min(acceleration, max_acceleration), 0.0) if abs(acceleration) >= 0.05 else NO_COMMAND
    )


@device_function
def estimate_ball_velocity(objects: np.ndarray, player: Record) -> complex:
    """Return the ball's velocity, which a player treats as zero while an opponent holds the ball."""
    return 0j if is_ball_contested(objects, player) and not can_kick(player, objects[0]) else get_vel(objects[0])


@device_function
def _dash_sideways(player: Record, offset: complex, cycles: int, reach: float) -> Command:
    """Return the sideways dash that covers `offset` within `cycles`, or NO_COMMAND."""
    side_angle = w.DASH_STEP * w.round_to_even(get_turn_degrees(player, offset) / w.DASH_STEP)
    local = offset * from_angle(-player.angle - math.radians(side_angle))
    run_distance = min(local.real, get_dash_efficiency(side_angle) * DASH_DIST[cycles] * player.effort)
    if norm(local - run_distance) > reach - 0.075:
        return NO_COMMAND
    return make_dash(player, local.real, side_angle)


@device_function
def _is_aligned(player: Record, local: complex, tolerance: float) -> bool:
    """Return whether the point `local`, in the body's frame, is reachable by dashes alone."""
    if player.is_goalie:
        return abs(local.imag) < max(tolerance, 0.33 * abs(local.real))
    return abs(local.imag) < max(tolerance, 0.21 * abs(local.real)) and local.real > -MAX_BACKWARD_RUN - 2


@device_function
def _find_cycle_without_turn(player: Record, ball: complex, ball_vel: complex, first: int, last: int) -> int:
    """Return the first cycle in [first, last) in which the player can reach the ball without a turn, or 0."""
    to_local = from_angle(-player.angle)
    for cycles in range(first, min(last, HORIZON)):
        point = ball + ball_vel * ROLL_DIST[cycles]
        local = (point - extrapolate(player, cycles)) * to_local
        if (
            _is_aligned(player, local, w.REACH - 0.25)
            and local.real < DASH_DIST[cycles] + 0.6
            and is_on_pitch(point, 1.0)
        ):
            return cycles
    return 0


@device_function
def _find_holder_to_press(objects: np.ndarray, player: Record) -> int:
    """Return the index of a nearby opponent that holds the ball and has not passed the player, or NO_PLAYER."""
    ball = objects[0]
    if w.get_distance(player, ball) >= 2 or not is_ball_contested(objects, player):
        return NO_PLAYER
    holder_index = NO_PLAYER
    for index in range(1, len(objects)):
        is_nearer = holder_index == NO_PLAYER or w.get_distance(objects[index], ball) < w.get_distance(
            objects[holder_index], ball
        )
        if objects[index].side != player.side and is_nearer:
            holder_index = index
    own_goal = -player.side * w.HALF_LENGTH
    return (
        holder_index
        if norm(get_next_pos(objects[holder_index]) - own_goal) > norm(get_next_pos(player) - own_goal)
        else NO_PLAYER
    )


@device_function
def _approach_point(player: Record, point: complex) -> Command:
    """Move as near to `point` as one cycle allows."""
    offset = point - get_next_pos(player)
    angle = get_turn_degrees(player, offset)
    if abs(angle) > max(90.0, math.degrees(get_max_turn(norm(get_vel(player))))):
        angle -= math.copysign(180.0, angle)
    if abs(angle) > 15:
        return w.TURN, 0.0, angle
    return make_dash(player, (offset * from_angle(-player.angle)).real, 0.0)


@device_function
def intercept_ball(objects: np.ndarray, player: Record, ball_vel: complex) -> Command:
    """Reach the ball as early as possible. A fast forward ball is taken later if that saves a turn."""
    ball = get_pos(objects[0])
    holder_index = _find_holder_to_press(objects, player)
    if holder_index:
        return _approach_point(player, get_next_pos(objects[holder_index]))
    if can_kick(player, objects[0]):
        return turn_to(player, ball + ball_vel * ROLL_DIST[HORIZON])
    reach = get_reach(player, ball)
    cycles = count_intercept_cycles(player, ball, ball_vel, reach - 0.15)
    offset = ball + ball_vel * ROLL_DIST[cycles] - extrapolate(player, cycles)
    local = offset * from_angle(-player.angle)
    is_aligned = _is_aligned(player, local, reach - (0.15 if cycles == 1 else 0.25))
    for cycle in range(1, min(cycles + (not is_aligned), 3)):
        early_offset = ball + ball_vel * ROLL_DIST[cycle] - extrapolate(player, cycle)
        command = (
            _dash_sideways(player, early_offset, cycle, reach)
            if norm(early_offset) < reach + DASH_DIST[cycle]
            else NO_COMMAND
        )
        if command[0] == w.DASH:
            return command
    if norm(offset) < w.REACH - 0.3:  # The ball will arrive anyway, so turn to the goal.
        return turn_to(player, complex(player.side * 50.5, 0.75 * player.y))
    if not is_aligned:
        is_fast = player.side * ball_vel.real > 0.1 and norm(ball_vel) * w.BALL_DECAY**cycles > 0.9
        last = int(0.7 * count_team_cycles(objects, -player.side, NO_PLAYER, ball_vel)) if is_fast else 0
        cycles = _find_cycle_without_turn(player, ball, ball_vel, cycles, last)
        if cycles == 0:
            is_reversed = player.is_goalie and local.real < 0 and norm(ball_vel) > 1
            return w.TURN, 0.0, get_turn_degrees(player, -offset if is_reversed else offset)
        local = (ball + ball_vel * ROLL_DIST[cycles] - extrapolate(player, cycles)) * from_angle(-player.angle)
    if cycles == 1:
        forward = math.sqrt(max(0.0, _TRAP_DISTANCE**2 - local.imag**2))
        return make_dash(player, local.real - math.copysign(forward, local.real), 0.0)
    return make_dash(player, (local.real - 0.3) / (COAST_DIST[cycles] if abs(local.real) < 1.6 else 1.0), 0.0)
