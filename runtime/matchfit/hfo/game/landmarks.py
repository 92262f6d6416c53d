"""The flags and lines that players use for localization, under their names in `see` messages."""

import math

from matchfit.hfo.game.world import BOX_HALF_WIDTH, BOX_X, GOAL_HALF_WIDTH, HALF_LENGTH, HALF_WIDTH

_OUTER_FLAG_MARGIN = 5.0  # The distance of the outer flags from the pitch.


def _make_flags() -> dict[str, complex]:
    ends, sides = {"l": -1, "r": 1}, {"t": -1j, "b": 1j}
    flags = {"f c": 0j}
    for side, y in sides.items():
        flags[f"f c {side}"] = y * HALF_WIDTH
        flags[f"f {side} 0"] = y * (HALF_WIDTH + _OUTER_FLAG_MARGIN)
    for end, x in ends.items():
        flags[f"g {end}"], flags[f"f {end} 0"] = x * HALF_LENGTH, x * (HALF_LENGTH + _OUTER_FLAG_MARGIN)
        flags[f"f p {end} c"] = x * BOX_X
        for side, y in sides.items():
            flags[f"f {end} {side}"] = x * HALF_LENGTH + y * HALF_WIDTH
            flags[f"f g {end} {side}"] = x * HALF_LENGTH + y * GOAL_HALF_WIDTH
            flags[f"f p {end} {side}"] = x * BOX_X + y * BOX_HALF_WIDTH
            flags |= {f"f {side} {end} {n}": x * n + y * (HALF_WIDTH + _OUTER_FLAG_MARGIN) for n in range(10, 60, 10)}
            flags |= {f"f {end} {side} {n}": x * (HALF_LENGTH + _OUTER_FLAG_MARGIN) + y * n for n in range(10, 40, 10)}
    return flags


FLAGS = _make_flags()  # Positions, as x + iy.
# Each line's outward direction, and its distance from the center spot.
LINES = {
    "l r": (0.0, HALF_LENGTH),
    "l b": (math.pi / 2, HALF_WIDTH),
    "l l": (math.pi, HALF_LENGTH),
    "l t": (-math.pi / 2, HALF_WIDTH),
}
PROXIMITY_RADIUS = 3.0  # A player senses any object within this distance, even outside its view cone.
