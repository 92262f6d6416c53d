"""Arrival and interception times, on which every choice of shot, pass, dribble and run is based."""

import math
from typing import cast

import numpy as np

from matchfit.envs.kernels.jit import Record, device_function
from matchfit.hfo.game import world as w
from matchfit.hfo.game.world import get_distance
from matchfit.hfo.player.skills.vectors import (
    COAST_DIST,
    DASH_DIST,
    HORIZON,
    ROLL_DIST,
    extrapolate,
    from_angle,
    get_pos,
    get_vel,
    is_in_box,
    norm,
    to_unit,
)

NEVER = 1000
NO_HEAD_START = cast(int, np.int64(0))  # A NumPy integer, for the reason given in world.py.
CATCH_REACH = math.hypot(w.CATCH_LENGTH, w.CATCH_WIDTH / 2)
_MIN_TURN_SINE = math.sin(math.radians(15))  # Players do not turn by a smaller angle.
MAX_BACKWARD_RUN = 5.0  # A player dashes backwards up to this distance to save a turn.
NO_PLAYER = cast(int, np.int64(0))


@device_function
def get_max_turn(speed: float) -> float:
    return math.pi / (1 + w.INERTIA * speed)


@device_function
def _is_on_axis(local: complex, dist_sq: float, tolerance: float) -> bool:
    """Return whether the point `local`, in the body's frame, is reachable without a turn."""
    is_aligned = local.imag**2 <= max(tolerance**2, _MIN_TURN_SINE**2 * dist_sq)
    return is_aligned and (local.real > 0 or dist_sq < MAX_BACKWARD_RUN**2)


@device_function
def _count_turns_off_axis(player: Record, local: complex, tolerance: float) -> int:
    """Return the number of turns towards a point that is not on the body's axis."""
    distance = norm(local)
    forward = abs(local.real) if distance < MAX_BACKWARD_RUN else local.real
    max_turn = get_max_turn(norm(get_vel(player)))
    if forward > 0 and max_turn > 1.3:  # The common case, which needs no trigonometry.
        return 1
    return (
        1 if forward >= distance * math.cos(min(math.pi, max_turn + max(tolerance / distance, _MIN_TURN_SINE))) else 2
    )


@device_function
def count_turns(player: Record, offset: complex, tolerance: float) -> int:
    """Return the number of turns before a player can dash to within `tolerance` of the point at `offset`."""
    local = offset * from_angle(-player.angle)
    return (
        0
        if _is_on_axis(local, offset.real**2 + offset.imag**2, tolerance)
        else _count_turns_off_axis(player, local, tolerance)
    )


@device_function
def can_arrive(player: Record, point: complex, cycles: int, reach: float, turn_delay: float) -> bool:
    """Return whether a player can be within `reach` of `point` in `cycles`. A turn costs `turn_delay` more cycles."""
    offset = point - extrapolate(player, cycles)
    free_cycles = max(0, cycles - player.frozen)
    dist_sq = offset.real**2 + offset.imag**2
    if dist_sq > (reach + DASH_DIST[free_cycles]) ** 2:
        return False
    if dist_sq <= (reach + DASH_DIST[max(0, free_cycles - 2 - int(turn_delay))]) ** 2:
        return True
    turn_count = count_turns(player, offset, get_reach(player, point))
    return turn_count == 0 or dist_sq <= (reach + DASH_DIST[max(0, free_cycles - turn_count - int(turn_delay))]) ** 2


@device_function
def count_intercept_cycles(player: Record, ball: complex, ball_vel: complex, reach: float) -> int:
    """Return the number of cycles that a player needs to get within `reach` of a rolling ball."""
    x = ball.real - player.x
    y = ball.imag - player.y
    speed = norm(ball_vel) + norm(get_vel(player))
    to_local = 0j
    turn_count = 0
    for cycles in range(max(1, int((norm(complex(x, y)) - reach) / (1 + speed))), HORIZON):
        dx = x + ROLL_DIST[cycles] * ball_vel.real - COAST_DIST[cycles] * player.vx
        dy = y + ROLL_DIST[cycles] * ball_vel.imag - COAST_DIST[cycles] * player.vy
        dist_sq = dx**2 + dy**2
        free_cycles = max(0, cycles - player.frozen)
        if dist_sq <= (reach + DASH_DIST[free_cycles]) ** 2:
            if turn_count == 0:
                to_local = from_angle(-player.angle)
            local = complex(dx, dy) * to_local
            if _is_on_axis(local, dist_sq, reach):
                return cycles
            if turn_count == 0:
                turn_count = _count_turns_off_axis(player, local, reach)
            if dist_sq <= (reach + DASH_DIST[max(0, free_cycles - turn_count)]) ** 2:
                return cycles
    return HORIZON


@device_function
def count_team_cycles(objects: np.ndarray, side: int, excluded_index: int, ball_vel: complex) -> int:
    """Return the number of cycles that `side` needs to reach the ball, without the player at `excluded_index`."""
    cycles = NEVER
    for index in range(len(objects) - 1, 0, -1):  # The goalie is last, because it is rarely the soonest.
        player = objects[index]
        if player.side == side and index != excluded_index:
            distance = get_distance(player, objects[0]) - w.REACH
            if distance < 0 and not player.frozen:
                return 0
            if distance < cycles + norm(ball_vel) * ROLL_DIST[min(cycles, HORIZON)]:  # Otherwise it cannot be sooner.
                cycles = min(cycles, count_intercept_cycles(player, get_pos(objects[0]), ball_vel, w.REACH))
    return cycles


@device_function
def get_reach(player: Record, point: complex) -> float:
    return CATCH_REACH if player.is_goalie and is_in_box(point) else w.REACH


@device_function
def can_intercept(
    player: Record, ball: complex, ball_vel: complex, cycles: int, head_start: int, turn_delay: float, margin: float
) -> bool:
    """Return whether a player can reach a kicked ball within `cycles`. `head_start` may be negative.

    Like upstream's players, it assumes that no interception happens before the player could be on the ball's path.
    """
    local = (get_pos(player) - ball) * to_unit(ball_vel).conjugate()
    if local.real < -1:
        return False
    for cycle in range(max(1, int(abs(local.imag))), cycles + 1):
        point = ball + ball_vel * ROLL_DIST[cycle]
        if can_arrive(
            player, point, min(HORIZON, max(0, cycle + head_start)), get_reach(player, point) + margin, turn_delay
        ):
            return True
    return False


@device_function
def get_clearance(objects: np.ndarray, side: int, point: complex) -> float:
    """Return the distance from `point` to the nearest opponent of `side`."""
    min_squared = 1e6
    for index in range(1, len(objects)):
        if objects[index].side != side:
            min_squared = min(min_squared, (objects[index].x - point.real) ** 2 + (objects[index].y - point.imag) ** 2)
    return math.sqrt(min_squared)
