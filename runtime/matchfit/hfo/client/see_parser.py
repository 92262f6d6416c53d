"""The parser of `see` messages. It is a kernel, because every cycle brings one with dozens of detections."""

import numpy as np

from matchfit.envs.kernels.jit import device_function, kernel
from matchfit.hfo.game.landmarks import FLAGS, LINES
from matchfit.hfo.game.visual_sensor import BALL, DIRECTION, FLAG, LINE, OPPONENT, OTHER, PLAYER, TEAMMATE

_OPEN, _CLOSE, _QUOTE, _SPACE, _MINUS, _POINT, _EXPONENT, _ZERO, _PLAYER, _TACKLING = b'()" -.e0pt'
_MAX_VALUE = 1e4
_KEY_MASK = (1 << 56) - 1  # A name's key is its last seven characters, without spaces.
_NAMES = {FLAG: list(FLAGS), LINE: list(LINES), BALL: ["b", "B"], PLAYER: ["p", "P"]}
_KEYS = np.array([int.from_bytes(name.replace(" ", "").encode()) for names in _NAMES.values() for name in names])
_TYPES = np.array([object_type for object_type, names in _NAMES.items() for _ in names])
_INDICES = np.array(
    [index * (object_type < BALL) for object_type, names in _NAMES.items() for index in range(len(names))]
)


@device_function
def _parse_digits(text: bytes, offset: int) -> tuple[float, int]:
    value = 0.0
    while offset < len(text) and 0 <= text[offset] - _ZERO <= 9:
        value = 10 * value + (text[offset] - _ZERO)
        offset += 1
    return value, offset


@device_function
def _parse_number(text: bytes, offset: int) -> tuple[float, int]:
    """Return the number that starts at `offset`, or NaN, and the offset of its end."""
    is_negative = offset < len(text) and text[offset] == _MINUS
    value, end = _parse_digits(text, offset + is_negative)
    if end == offset + is_negative:
        return np.nan, end
    if end < len(text) and text[end] == _POINT:
        point = end
        fraction, end = _parse_digits(text, point + 1)
        value += fraction / 10.0 ** (end - point - 1)
    if end + 1 < len(text) and text[end] == _EXPONENT and text[end + 1] == _MINUS:
        exponent, end = _parse_digits(text, end + 2)
        value *= 0.1**exponent
    return -value if is_negative else value, end


@device_function
def _parse_name(text: bytes, start: int, end: int, team: bytes) -> tuple[int, int]:
    """Return the object type and the identifier for the name in text[start:end]."""
    if end - start > 3 and text[start] == _PLAYER and text[start + 2] == _QUOTE:
        offset = start + 3
        is_own_team = True
        while offset < end and text[offset] != _QUOTE:
            is_own_team = is_own_team and offset - start - 3 < len(team) and text[offset] == team[offset - start - 3]
            offset += 1
        number = _parse_digits(text, offset + 2)[0] if offset + 2 < end else 0.0
        return TEAMMATE if is_own_team and offset - start - 3 == len(team) else OPPONENT, int(min(number, 99.0))
    key = 0
    for offset in range(start, end):
        if text[offset] != _SPACE:
            key = (key << 8 | text[offset]) & _KEY_MASK
    for i in range(len(_KEYS)):
        if _KEYS[i] == key:
            return _TYPES[i], _INDICES[i]
    return OTHER, 0


@kernel
def parse_see(text: bytes, team: bytes, out: np.ndarray) -> int:
    """Fill `out` with the detections that have a distance and a direction, and return their count."""
    count = offset = 0
    while offset + 2 < len(text) and count < len(out):
        offset += 1
        if text[offset - 1] != _OPEN or text[offset] != _OPEN:
            continue
        start = offset + 1
        while offset < len(text) and text[offset] != _CLOSE:
            offset += 1
        detection = out[count]
        detection.type, detection.identifier = _parse_name(text, start, offset, team)
        detection.count = 0
        offset += 1
        while offset < len(text) and text[offset] == _SPACE and detection.count < len(detection.values):
            value, offset = _parse_number(text, offset + 1)
            if not abs(value) < _MAX_VALUE:
                break
            detection.values[detection.count] = value
            detection.count += 1
        while offset < len(text) and text[offset] not in (_CLOSE, _TACKLING):
            offset += 1
        detection.is_tackling = offset < len(text) and text[offset] == _TACKLING
        count += detection.count > DIRECTION and detection.type != OTHER
    return count
