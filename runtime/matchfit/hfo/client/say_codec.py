"""The `say` messages that upstream's players exchange: pass announcements and players' positions."""

import math
import string
from functools import reduce

import numpy as np

from matchfit.envs.kernels.jit import kernel
from matchfit.hfo.game import world as w
from matchfit.hfo.player.actions import Command
from matchfit.hfo.player.skills.kicking import get_max_impulse
from matchfit.hfo.player.skills.pass_action import ANY_RECEIVER, find_best_plan
from matchfit.hfo.player.skills.vectors import from_angle, get_pos, get_vel, to_unit

_DIGITS = string.digits + string.ascii_letters + " ().+-*/?<>_"
# A message is a sequence of parts: a tag, and then this many digits.
_PART_LENGTHS = {
    "b": 5, "p": 9, "i": 2, "g": 4, "e": 7, "o": 1, "d": 1, "w": 0, "h": 3, "s": 1, "r": 1, "D": 3, "G": 9, "P": 3,
    "Q": 6, "R": 9, "S": 4, "T": 4, "O": 4, "B": 9,
}  # fmt: skip
_GRID = 168, 109, 0.63  # the number of x values, the number of y values, and their spacing in meters
# For parts with players' positions: the digits to skip, the divisor that removes a body angle, the player count, and
# the grid. Each player is a mixed-radix number of its ID (1 to 11 for teammates, 12 to 22 for opponents), x and y.
_POSITION_FORMATS = {
    "P": (0, 1, 1, _GRID),
    "Q": (0, 1, 2, _GRID),
    "R": (0, 1, 3, _GRID),
    "e": (0, 1, 1, (191, 124, 0.555)),
    "B": (5, 180, 1, (106, 69, 1.0)),
}


def _pack_fields(*fields: tuple[float, float, int]) -> int:
    """Quantize each (value, limit, bits) to `bits` within ±limit, and pack them with the first in the highest bits."""
    number = 0
    for value, limit, bits in fields:
        number = number << bits | round((min(max(value, -limit), limit) + limit) / (2 * limit) * (2**bits - 1))
    return number


def _encode_digits(number: int, length: int) -> str:
    return "".join(_DIGITS[number // len(_DIGITS) ** power % len(_DIGITS)] for power in reversed(range(length)))


def encode_position(number: int, position: complex) -> str:
    """Return the message that gives the position of the teammate `number`, in its team's frame."""
    x_count, y_count, spacing = _GRID
    x = min(max(round((position.real + w.HALF_LENGTH) / spacing), 0), x_count - 1)
    y = min(max(round((position.imag + w.HALF_WIDTH) / spacing), 0), y_count - 1)
    return "P" + _encode_digits(((number - 1) * x_count + x) * y_count + y, 3)


def decode_positions(message: str) -> dict[tuple[int, int], complex]:
    """Return positions in the team's frame by (1 for a teammate or -1, number), or none if `message` is other text."""
    positions = {}
    while message:
        tag, length = message[0], _PART_LENGTHS.get(message[0], -1)
        digits, message = [_DIGITS.find(digit) for digit in message[1 : 1 + length]], message[1 + length :]
        if len(digits) != length or -1 in digits:
            return {}
        skip_count, divisor, player_count, (x_count, y_count, spacing) = _POSITION_FORMATS.get(tag, (0, 1, 0, _GRID))
        value = reduce(lambda total, digit: total * len(_DIGITS) + digit, digits[skip_count:], 0) // divisor
        for _ in range(player_count):
            value, y = divmod(value, y_count)
            value, x = divmod(value, x_count)
            value, player_id = divmod(value, 22)
            key = 1 if player_id < 11 else -1, player_id % 11 + 1
            positions[key] = complex(x * spacing - w.HALF_LENGTH, y * spacing - w.HALF_WIDTH)
    return positions


def encode_ball(position: complex, velocity: complex) -> str:
    """Return the five digits for the ball's position and velocity, in the speaker's team's frame."""
    motion = _pack_fields(
        (position.real, w.HALF_LENGTH, 10),
        (position.imag, w.HALF_WIDTH, 9),
        (velocity.real, w.BALL_MAX_SPEED, 6),
        (velocity.imag, w.BALL_MAX_SPEED, 6),
    )
    return _encode_digits(motion, 5)


def encode_pass(receiver: int, target: complex, ball: complex, ball_vel: complex) -> str:
    """Return `p`, the receiver and its target, and the ball's next position and velocity, in the team's frame."""
    packed_target = _pack_fields((target.real, w.HALF_LENGTH, 10), (target.imag, w.HALF_WIDTH, 9))
    return f"p{_encode_digits(packed_target << 4 | receiver, 4)}{encode_ball(ball, ball_vel)}"


def make_pass_message(objects: np.ndarray, player_index: int, command: Command) -> str:
    """Return the announcement for a kick of the PASS action."""
    return encode_pass(*_predict_pass(objects, player_index, command[1], command[2]))


@kernel
def _predict_pass(
    objects: np.ndarray, player_index: int, power: float, degrees: float
) -> tuple[int, complex, complex, complex]:
    player = objects[player_index]
    ball = objects[0]
    plan = find_best_plan(objects, player_index, ANY_RECEIVER)
    kick_vel = get_vel(ball) + power / 100 * get_max_impulse(player, ball) * from_angle(
        player.angle + math.radians(degrees)
    )
    target = plan.target + to_unit(plan.target - get_pos(player))
    return (
        plan.receiver,
        player.side * target,
        player.side * (get_pos(ball) + kick_vel),
        player.side * kick_vel * w.BALL_DECAY,
    )
