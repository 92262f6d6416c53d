"""Upstream's low-level features. docs/hfo.md has the table."""

import math

import numpy as np

from matchfit.envs.kernels.jit import device_function, kernel
from matchfit.hfo.game import world as w
from matchfit.hfo.game.world import clip, get_distance, get_length
from matchfit.hfo.player.actions import can_kick, is_ball_contested

# The offset of each group. A landmark is the sine and cosine of a bearing, and a proximity.
OWN_VELOCITY, BODY_ANGLE, STAMINA, FROZEN, KICKABLE, LANDMARKS, LINES, BALL, BALL_VELOCITY, PLAYERS = (
    2, 5, 7, 8, 12, 13, 46, 51, 55, 58,
)  # fmt: skip
MAX_DISTANCE = math.hypot(w.HALF_LENGTH, 2 * w.HALF_WIDTH)
OWN_MAX_SPEED, PLAYER_MAX_SPEED, BALL_MAX_SPEED = 0.46, 0.75, 5.0
LENGTH_SCALE, WIDTH_SCALE = 1.1 * w.HALF_LENGTH, 2.1 * w.HALF_WIDTH

_LANDMARKS = np.array([
    (w.HALF_LENGTH, 0), (w.HALF_LENGTH, -w.GOAL_HALF_WIDTH), (w.HALF_LENGTH, w.GOAL_HALF_WIDTH),
    (w.BOX_X, 0), (w.BOX_X, -w.BOX_HALF_WIDTH), (w.BOX_X, w.BOX_HALF_WIDTH),
    (0, 0), (0, -w.HALF_WIDTH), (w.HALF_LENGTH, -w.HALF_WIDTH), (w.HALF_LENGTH, w.HALF_WIDTH), (0, w.HALF_WIDTH),
])  # fmt: skip


def count_features(player_count: int) -> int:
    return PLAYERS + 9 * (player_count - 1) + 1


@device_function
def _encode_flag(flag: bool) -> float:
    return 1.0 if flag else -1.0


@device_function
def _scale_value(value: float, maximum: float) -> float:
    return clip(value * (2 / maximum) - 1, -1.0, 1.0)


@device_function
def _to_polar(x: float, y: float) -> tuple[float, float, float]:
    """Return a vector's sine, cosine and length. The zero vector points along +x."""
    norm = get_length(x, y)
    if norm == 0:
        return 0.0, 1.0, 0.0
    inverse = 1 / norm
    return y * inverse, x * inverse, norm


@device_function
def _write_landmark(out: np.ndarray, offset: int, x: float, y: float, body_sin: float, body_cos: float) -> None:
    sin, cos, distance = _to_polar(x, y)
    out[offset] = sin * body_cos - cos * body_sin
    out[offset + 1] = cos * body_cos + sin * body_sin
    out[offset + 2] = -_scale_value(distance, MAX_DISTANCE)


@device_function
def _write_players(
    objects: np.ndarray, player_index: int, mirror: int, body_sin: float, body_cos: float, out: np.ndarray
) -> None:
    """Write teammates, then opponents, each nearest first. A player at x ≤ 0 in the observer's frame is omitted."""
    player = objects[player_index]
    number_offset = PLAYERS + 8 * (len(objects) - 2)
    for offset in range(PLAYERS, len(out) - 1):
        out[offset] = 0.0 if offset < number_offset else -1.0
    for i in range(1, len(objects)):
        other = objects[i]
        if i == player_index or other.is_unknown or mirror * other.x <= 0:
            continue
        rank = 0
        for j in range(1, len(objects)):
            if j != player_index and objects[j].side != other.side:
                rank += other.side != player.side
            elif j != player_index and not objects[j].is_unknown and mirror * objects[j].x > 0:
                rank += (get_distance(player, objects[j]), j) < (get_distance(player, other), i)
        offset = PLAYERS + 8 * rank
        _write_landmark(out, offset, mirror * (other.x - player.x), mirror * (other.y - player.y), body_sin, body_cos)
        out[offset + 3], out[offset + 4] = mirror * math.sin(other.angle), mirror * math.cos(other.angle)
        out[offset + 6], out[offset + 7], speed = _to_polar(mirror * other.vx, mirror * other.vy)
        out[offset + 5] = _scale_value(speed, PLAYER_MAX_SPEED)
        out[number_offset + rank] = other.number / 100


@kernel
def write_features(objects: np.ndarray, player_index: int, mirror: int, out: np.ndarray) -> None:
    """Fill `out` with the features of the player at `player_index`. A `mirror` of −1 rotates the pitch by 180°."""
    player, ball = objects[player_index], objects[0]
    x, y = mirror * player.x, mirror * player.y
    body_sin, body_cos = mirror * math.sin(player.angle), mirror * math.cos(player.angle)
    is_kickable = can_kick(player, ball)

    out[0] = out[1] = out[BALL - 1] = out[BALL_VELOCITY - 1] = 1.0  # The validity flags.
    sin, cos, speed = _to_polar(mirror * player.vx, mirror * player.vy)
    out[OWN_VELOCITY] = body_sin * cos - body_cos * sin
    out[OWN_VELOCITY + 1] = body_cos * cos + body_sin * sin
    out[OWN_VELOCITY + 2] = _scale_value(speed, OWN_MAX_SPEED)
    out[BODY_ANGLE], out[BODY_ANGLE + 1] = body_sin, body_cos
    out[STAMINA] = _scale_value(player.stamina, w.STAMINA_MAX)
    out[FROZEN] = _encode_flag(player.frozen > 0)
    out[FROZEN + 1], out[FROZEN + 2] = _encode_flag(player.hit_ball), _encode_flag(player.hit_player)
    out[FROZEN + 3] = _encode_flag(player.hit_post)
    out[KICKABLE] = _encode_flag(is_kickable)

    for i in range(len(_LANDMARKS)):
        _write_landmark(out, LANDMARKS + 3 * i, _LANDMARKS[i, 0] - x, _LANDMARKS[i, 1] - y, body_sin, body_cos)
    out[LINES], out[LINES + 1] = -_scale_value(x, LENGTH_SCALE), -_scale_value(w.HALF_LENGTH - x, LENGTH_SCALE)
    out[LINES + 2] = -_scale_value(w.HALF_WIDTH + y, WIDTH_SCALE)
    out[LINES + 3] = -_scale_value(w.HALF_WIDTH - y, WIDTH_SCALE)

    _write_landmark(out, BALL, mirror * ball.x - x, mirror * ball.y - y, body_sin, body_cos)
    velocity_sign = mirror
    if len(objects) > 2:
        _write_players(objects, player_index, mirror, body_sin, body_cos, out)
        if not is_kickable and is_ball_contested(objects, player):
            velocity_sign = 0
    out[BALL_VELOCITY + 1], out[BALL_VELOCITY + 2], speed = _to_polar(velocity_sign * ball.vx, velocity_sign * ball.vy)
    out[BALL_VELOCITY] = _scale_value(speed, BALL_MAX_SPEED)
    out[len(out) - 1] = _encode_flag(player.action_succeeded)
