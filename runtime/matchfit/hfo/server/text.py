"""Formatting of protocol text in kernels, because formatting numbers in Python would take most of a cycle.

Each function writes into the bytes `out` from `offset`, and returns the offset of the end.
"""

import math

import numpy as np

from matchfit.envs.kernels.jit import device_function

_PLACEHOLDER, _MINUS, _POINT, _ZERO, _EXPONENT = b"#-.0e"


def make_templates(*texts: str) -> np.ndarray:
    """Return a table with one text in each row, padded with NULs."""
    return np.array([text.encode() for text in texts]).view(np.uint8).reshape(len(texts), -1)


def make_template(text: str) -> np.ndarray:
    return make_templates(text)[0]


@device_function
def _write_digits(out: np.ndarray, offset: int, value: int, decimals: int) -> int:
    """Write value / 10^decimals, without trailing zeros."""
    while decimals and value % 10 == 0:
        value //= 10
        decimals -= 1
    count = 1
    remainder = value // 10
    while remainder or count <= decimals:
        remainder //= 10
        count += 1
    end = offset + count + (decimals > 0)
    for position in range(end - 1, offset - 1, -1):
        if decimals and position == end - 1 - decimals:
            out[position] = _POINT
        else:
            out[position] = _ZERO + value % 10
            value //= 10
    return end


@device_function
def _write_number(out: np.ndarray, offset: int, value: float) -> int:
    """Write six significant digits, like C's %g, except that a large number has no exponent."""
    if value < 0:
        out[offset] = _MINUS
        offset += 1
    value = abs(value)
    exponent = 0
    if 1e-300 < value < 1e-4:
        exponent = math.ceil(-math.log10(value))
        value *= 10.0**exponent
    decimals, scale = 0, 1.0
    while value * scale < 1e5 and decimals < 9:
        scale *= 10
        decimals += 1
    offset = _write_digits(out, offset, int(np.rint(value * scale)), decimals)
    if exponent:
        out[offset], out[offset + 1] = _EXPONENT, _MINUS
        offset = _write_digits(out, offset + 2, exponent, np.int64(0))  # type: ignore[arg-type]
    return offset


@device_function
def write_text(out: np.ndarray, offset: int, text: np.ndarray) -> int:
    for character in text:
        if not character:
            break
        out[offset] = character
        offset += 1
    return offset


@device_function
def fill_template(out: np.ndarray, offset: int, text: np.ndarray, values: tuple[float, ...]) -> int:
    """Write a template, replacing each # with the next of `values`."""
    value_index = 0
    for character in text:
        if character == _PLACEHOLDER:
            offset = _write_number(out, offset, values[value_index])
            value_index += 1
        elif character:
            out[offset] = character
            offset += 1
    return offset


@device_function
def end_message(out: np.ndarray, offset: int) -> int:
    """Write a message's closing bracket, and the NUL that ends each datagram."""
    out[offset], out[offset + 1] = ord(")"), 0
    return offset + 2
