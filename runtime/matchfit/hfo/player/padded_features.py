"""Features of one size for every line-up: the player's own, then a token for each of up to ten others.

The first token is the goalie's. Four teammates and five opponents follow, in order of their distance from the player
and the ball. The token of a player who is absent or unknown is all zeros. The pitch is reflected so that the ball has
y ≥ 0, and the first feature is the sign that undoes this for an action's angles.
"""

import math

import numpy as np

from matchfit.envs.kernels.jit import Record, device_function
from matchfit.hfo.game import world as w
from matchfit.hfo.game.physics import get_tackle_probability
from matchfit.hfo.game.world import clip, get_distance, get_length
from matchfit.hfo.player.actions import can_kick

REFLECTION, TACKLE_PROBABILITY, KICKABLE = range(3)  # The indices of the first features.
OWN_SIZE, TOKEN_SIZE = 56, 24
TEAMMATE_TOKENS, OPPONENT_TOKENS = 4, 5
TOKEN_COUNT = 1 + TEAMMATE_TOKENS + OPPONENT_TOKENS
FEATURE_COUNT = OWN_SIZE + TOKEN_COUNT * TOKEN_SIZE
MAX_MAGNITUDE = 16.0

_BALL_TRAVEL_FACTOR = 6.5  # The distance that the ball rolls in eight cycles, per unit of its speed.
_SHOT_Y = 6.0  # Meters from the center of the goal.

Frame = tuple[float, float, float]  # The reflection's sign, and the sine and cosine of the unreflected body angle.


@device_function
def _to_body(frame: Frame, x: float, y: float) -> tuple[float, float]:
    sign, sin, cos = frame
    return x * cos + y * sin, sign * (y * cos - x * sin)


@device_function
def _write_polar(out: np.ndarray, offset: int, frame: Frame, x: float, y: float) -> None:
    """Write a vector's bearing in units of 90°, its direction and its log length."""
    ahead, right = _to_body(frame, x, y)
    length = get_length(x, y)
    out[offset] = math.atan2(right, ahead + 1e-9) * (2 / math.pi)  # The zero vector points ahead.
    out[offset + 1], out[offset + 2] = ahead / (length + 0.05), right / (length + 0.05)
    out[offset + 3] = math.log(length + 0.5) - 2


@device_function
def _write_near(out: np.ndarray, offset: int, frame: Frame, x: float, y: float) -> None:
    """Write a vector with a fine resolution near zero."""
    ahead, right = _to_body(frame, x, y)
    scale = 3 / (1 + x * x + y * y)
    out[offset], out[offset + 1] = scale * ahead, scale * right


@device_function
def _get_clearance(objects: np.ndarray, x: float, y: float) -> float:
    """Return how open the path from the ball to (x, y) is, in [−1, 1], by the defenders' smallest angle from it."""
    ball = objects[0]
    length = get_length(x - ball.x, y - ball.y) + 1e-6
    cos, sin = (x - ball.x) / length, (y - ball.y) / length
    clearance = 1.0
    for i in range(1, len(objects)):
        if objects[i].side == w.DEFENSE and not objects[i].is_unknown:
            dx, dy = objects[i].x - ball.x, objects[i].y - ball.y
            along = clip(dx * cos + dy * sin, 0.0, length)
            clearance = min(clearance, get_length(dx - along * cos, dy - along * sin) / (along + 2))
    return 2 * clearance - 1


@device_function
def _get_remoteness(player: Record, ball: Record, other: Record) -> float:
    return (other.x - player.x) ** 2 + (other.y - player.y) ** 2 + (other.x - ball.x) ** 2 + (other.y - ball.y) ** 2


@device_function
def _get_token_index(objects: np.ndarray, player_index: int, other_index: int) -> int:
    """Return the index of the other player's token, or −1 if it is too far away to have one."""
    player, other = objects[player_index], objects[other_index]
    if other.is_goalie:
        return 0
    remoteness, rank = _get_remoteness(player, objects[0], other), 0
    for i in range(1, len(objects)):
        peer = objects[i]
        if i != player_index and peer.side == other.side and not (peer.is_goalie or peer.is_unknown):
            difference = _get_remoteness(player, objects[0], peer) - remoteness
            rank += i != other_index and (difference < 0 or (difference == 0 and i < other_index))
    if other.side == player.side:
        return 1 + rank if rank < TEAMMATE_TOKENS else -1
    return 1 + TEAMMATE_TOKENS + rank if rank < OPPONENT_TOKENS else -1


@device_function
def _write_token(objects: np.ndarray, player: Record, other: Record, frame: Frame, out: np.ndarray, start: int) -> None:
    ball, sign = objects[0], frame[0]
    out[start], out[start + 1], out[start + 2] = 1.0, other.side * player.side, 1.0 if other.is_goalie else 0.0
    _write_polar(out, start + 3, frame, other.x - player.x, other.y - player.y)
    out[start + 7], out[start + 8] = other.x / 12 - 3, sign * other.y / 10
    distance = get_distance(other, ball)
    x, y = (other.x - ball.x) / (distance + 1), (other.y - ball.y) / (distance + 1)
    out[start + 9], out[start + 10] = x, sign * y
    out[start + 11], out[start + 12] = _to_body(frame, x, y)
    out[start + 13], out[start + 14] = math.log(distance + 0.5) - 2, max(0.0, 4 - distance) / 2
    sin, cos = math.sin(other.angle), math.cos(other.angle)
    out[start + 15], out[start + 16], out[start + 17] = cos, sign * sin, x * cos + y * sin
    out[start + 18], out[start + 19] = 2.5 * other.vx, 2.5 * sign * other.vy
    out[start + 20] = 1.0 if other.frozen > 0 else 0.0
    if other.side == w.OFFENSE:
        out[start + 21] = _get_clearance(objects, other.x, other.y)
    else:  # Its offset from the line between the ball and the goal.
        out[start + 22] = 2 * sign * (y * (w.HALF_LENGTH - ball.x) + x * ball.y) / (_get_goal_distance(ball) + 1)
    nearest = 20.0
    for i in range(1, len(objects)):
        if objects[i].side != other.side and not objects[i].is_unknown:
            nearest = min(nearest, get_distance(objects[i], other))
    out[start + 23] = math.log(nearest + 0.5) - 2


@device_function
def _get_goal_distance(ball: Record) -> float:
    return get_length(w.HALF_LENGTH - ball.x, ball.y)


@device_function
def _write_own(objects: np.ndarray, player_index: int, frame: Frame, out: np.ndarray) -> None:
    player, ball = objects[player_index], objects[0]
    sign, sin, cos = frame
    out[REFLECTION], out[TACKLE_PROBABILITY] = sign, get_tackle_probability(player, ball)
    out[KICKABLE] = 1.0 if can_kick(player, ball) else 0.0
    out[3], out[4], out[5] = player.side, 1.0 if player.is_goalie else 0.0, 1.0 if player.frozen > 0 else 0.0
    out[6], out[7] = 2 * player.stamina / w.STAMINA_MAX - 1, 5 * (1 - player.effort)
    teammate_count = opponent_count = nearer_teammates = nearer_opponents = 0
    for i in range(1, len(objects)):
        is_teammate = objects[i].side == player.side
        is_nearer = not objects[i].is_unknown and get_distance(objects[i], ball) < get_distance(player, ball)
        if i != player_index:
            teammate_count += is_teammate
            opponent_count += not is_teammate
            nearer_teammates += is_teammate and is_nearer
            nearer_opponents += is_nearer and not is_teammate
    out[8], out[9] = min(teammate_count, 6) / 3 - 1, min(opponent_count, 6) / 3 - 1
    out[10], out[11] = min(nearer_teammates, 3) - 1, min(nearer_opponents, 3) - 1
    out[12], out[13], out[14], out[15] = player.x / 12 - 3, sign * player.y / 10, cos, sign * sin
    out[16], out[17] = _to_body(frame, 2.5 * player.vx, 2.5 * player.vy)
    out[18], out[19], out[20], out[21] = ball.x / 12 - 3, sign * ball.y / 10 - 1, ball.vx, sign * ball.vy
    out[22], out[23] = _to_body(frame, ball.vx, ball.vy)
    x, y = ball.x - player.x, ball.y - player.y
    _write_polar(out, 24, frame, x, y)
    _write_polar(out, 28, frame, x + ball.vx - player.vx, y + ball.vy - player.vy)
    _write_polar(out, 32, frame, x + _BALL_TRAVEL_FACTOR * ball.vx, y + _BALL_TRAVEL_FACTOR * ball.vy)
    _write_near(out, 36, frame, x, y)
    _write_near(out, 38, frame, x + ball.vx - player.vx, y + ball.vy - player.vy)
    for i in range(3):
        target_y = sign * _SHOT_Y * (i - 1)
        _write_polar(out, 40 + 4 * i, frame, w.HALF_LENGTH - player.x, target_y - player.y)
        out[52 + i] = _get_clearance(objects, w.HALF_LENGTH, target_y)
    out[55] = math.log(_get_goal_distance(ball) + 0.5) - 3


@device_function
def write_features(objects: np.ndarray, player_index: int, out: np.ndarray) -> None:
    """Fill `out` [FEATURE_COUNT] with the features of the player at `player_index`."""
    player = objects[player_index]
    frame = (-1.0 if objects[0].y < 0 else 1.0, math.sin(player.angle), math.cos(player.angle))
    _write_own(objects, player_index, frame, out)
    for i in range(OWN_SIZE, FEATURE_COUNT):
        out[i] = 0.0
    for i in range(1, len(objects)):
        if i != player_index and not objects[i].is_unknown:
            token_index = _get_token_index(objects, player_index, i)
            if token_index >= 0:
                _write_token(objects, player, objects[i], frame, out, OWN_SIZE + TOKEN_SIZE * token_index)
