"""Upstream's high-level features, after Barrett (2014). docs/hfo.md has the table.

A defender's frame is rotated by 180°, so its own goal is at x = −52.5.
"""

import math

import numpy as np

from matchfit.envs.kernels.jit import Record, device_function, kernel
from matchfit.hfo.game import world as w
from matchfit.hfo.game.world import clip, get_length
from matchfit.hfo.player.actions import can_kick
from matchfit.hfo.player.features import MAX_DISTANCE

X, Y, BODY_ANGLE, BALL_X, BALL_Y, KICKABLE, GOAL_DISTANCE, GOAL_ANGLE, GOAL_OPENING, OPPONENT_DISTANCE, TEAMMATES = (
    range(11)
)
INVALID = -2.0
# Positions are scaled so that ±1 is a tenth of the half pitch beyond its lines.
_MIDDLE_X, _HALF_SPAN_X, _HALF_SPAN_Y = w.HALF_LENGTH / 2, 0.6 * w.HALF_LENGTH, 1.1 * w.HALF_WIDTH


def count_features(teammate_count: int, opponent_count: int) -> int:
    return TEAMMATES + 6 * teammate_count + 3 * opponent_count + 2


@device_function
def decode_position(side: int, x: float, y: float) -> complex:
    """Return the position on the pitch for a player's scaled coordinates."""
    return complex(_MIDDLE_X + side * _HALF_SPAN_X * clip(x, -1.0, 1.0), side * _HALF_SPAN_Y * clip(y, -1.0, 1.0))


@device_function
def _write_position(out: np.ndarray, offset: int, side: int, obj: Record) -> None:
    out[offset] = clip(side * (obj.x - _MIDDLE_X) / _HALF_SPAN_X, -1.0, 1.0)
    out[offset + 1] = clip(side * obj.y / _HALF_SPAN_Y, -1.0, 1.0)


@device_function
def _scale_value(value: float, maximum: float) -> float:
    return min(1.0, 2 * value / maximum - 1)


@device_function
def _get_direction(player: Record, x: float, y: float) -> float:
    return math.atan2(player.side * y - player.side * player.y, player.side * (x - player.x))


@device_function
def _get_open_angle(objects: np.ndarray, player: Record, low: float, high: float, max_distance: float) -> float:
    """Return the widest angle in [low, high] that no opponent within `max_distance` occludes."""
    for i in range(1, len(objects)):
        other = objects[i]
        other.occlusion_start = other.occlusion_end = math.inf
        distance = w.get_distance(player, other)
        if other.side != player.side and not other.is_unknown and distance < max_distance:
            center = _get_direction(player, other.x, other.y)
            half_angle = math.atan(w.REACH / 2 / distance)
            other.occlusion_start = center - half_angle
            other.occlusion_end = center + half_angle
    max_angle = 0.0
    for i in range(len(objects)):  # An open interval starts at `low`, or at the end of an occlusion.
        start = max(low, objects[i].occlusion_end) if i else low
        end = high
        for j in range(1, len(objects)):
            if objects[j].occlusion_end > start:
                end = min(end, objects[j].occlusion_start)
        max_angle = max(max_angle, end - start)
    return _scale_value(max_angle, math.pi)


@device_function
def _get_goal_open_angle(objects: np.ndarray, player: Record) -> float:
    """Return the open angle to the goal that the player's side attacks, which for a defender is the far one."""
    x = player.side * w.HALF_LENGTH
    y = player.side * w.GOAL_HALF_WIDTH
    return _get_open_angle(objects, player, _get_direction(player, x, -y), _get_direction(player, x, y), math.inf)


@device_function
def _get_opponent_distance(objects: np.ndarray, player: Record) -> float:
    nearest = INVALID
    for i in range(1, len(objects)):
        if objects[i].side != player.side:
            scaled = 1.0 if objects[i].is_unknown else _scale_value(w.get_distance(player, objects[i]), MAX_DISTANCE)
            nearest = scaled if nearest == INVALID else min(nearest, scaled)
    return nearest


@kernel
def write_features(objects: np.ndarray, player_index: int, out: np.ndarray) -> None:
    """Fill `out` with the features of the player at `player_index`."""
    player = objects[player_index]
    teammate_count = -1
    for i in range(1, len(objects)):
        teammate_count += objects[i].side == player.side
    for offset in range(TEAMMATES, len(out)):
        out[offset] = INVALID

    _write_position(out, X, player.side, player)
    rotated_angle = player.angle - math.pi if player.angle > 0 else player.angle + math.pi
    out[BODY_ANGLE] = (player.angle if player.side == w.OFFENSE else rotated_angle) / math.pi
    _write_position(out, BALL_X, player.side, objects[0])
    out[KICKABLE] = 1.0 if can_kick(player, objects[0]) else -1.0
    out[GOAL_DISTANCE] = _scale_value(get_length(w.HALF_LENGTH - player.x, player.y), MAX_DISTANCE)
    out[GOAL_ANGLE] = _get_direction(player, w.HALF_LENGTH, 0.0) / math.pi
    out[GOAL_OPENING] = _get_goal_open_angle(objects, player)
    out[OPPONENT_DISTANCE] = _get_opponent_distance(objects, player)

    for i in range(1, len(objects)):
        other = objects[i]
        if i == player_index or other.is_unknown:
            continue
        rank = w.get_distance_rank(objects, player_index, i)
        offset = TEAMMATES + 6 * teammate_count + 3 * rank
        if other.side == player.side:
            direction = _get_direction(player, other.x, other.y)
            pass_angle = _get_open_angle(
                objects, player, direction - math.pi / 4, direction + math.pi / 4, w.get_distance(player, other)
            )
            out[TEAMMATES + rank] = _get_goal_open_angle(objects, other)
            out[TEAMMATES + teammate_count + rank] = _get_opponent_distance(objects, other)
            out[TEAMMATES + 2 * teammate_count + rank] = pass_angle
            offset = TEAMMATES + 3 * teammate_count + 3 * rank
        _write_position(out, offset, player.side, other)
        out[offset + 2] = other.number
    out[len(out) - 2] = 1.0 if player.action_succeeded else -1.0
    out[len(out) - 1] = _scale_value(player.stamina, w.STAMINA_MAX)
