"""Rendering of the half pitch."""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np
from PIL import Image, ImageDraw

from matchfit.hfo.game import world as w

SCALE, MARGIN = 6, 3.0  # Pixels per meter, and meters around the pitch.
TRAIL_CYCLES = 15
_SUPERSAMPLING = 2  # For antialiasing.
_PITCH_COLOR, _LINE_COLOR, _TRAIL_COLOR = "#2f7d4a", "#cfe6d6", "#8fc7a3"
_TEAM_COLORS = {w.OFFENSE: "#ffd23f", w.DEFENSE: "#e4457a"}


def get_poses(objects: np.ndarray) -> np.ndarray:
    """Return [objects, 3]: x, y and angle."""
    return w.view_kinematics(objects)[:, [0, 1, 4]]


def _to_pixels(x: float, y: float) -> tuple[float, float]:
    return (x + MARGIN) * SCALE * _SUPERSAMPLING, (y + w.HALF_WIDTH + MARGIN) * SCALE * _SUPERSAMPLING


@cache
def _draw_pitch() -> Image.Image:
    width, height = _to_pixels(w.HALF_LENGTH + MARGIN + 0.5, w.HALF_WIDTH + MARGIN)
    canvas = ImageDraw.Draw(image := Image.new("RGB", (int(width), int(height)), _PITCH_COLOR))
    for left, right, half_width in (
        (0, w.HALF_LENGTH, w.HALF_WIDTH),
        (w.BOX_X, w.HALF_LENGTH, w.BOX_HALF_WIDTH),
        (w.HALF_LENGTH, w.HALF_LENGTH + 2, w.GOAL_HALF_WIDTH),
    ):
        canvas.rectangle(
            [_to_pixels(left, -half_width), _to_pixels(right, half_width)], outline=_LINE_COLOR, width=_SUPERSAMPLING
        )
    canvas.arc([_to_pixels(-9.15, -9.15), _to_pixels(9.15, 9.15)], -90, 90, _LINE_COLOR, _SUPERSAMPLING)
    return image


def draw_frame(sides: Sequence[int] | np.ndarray, history: Sequence[np.ndarray] | np.ndarray) -> Image.Image:
    """Draw the last poses of `history`, with the ball's trail."""
    canvas, meter = ImageDraw.Draw(image := _draw_pitch().copy()), SCALE * _SUPERSAMPLING
    canvas.line([_to_pixels(*poses[0, :2]) for poses in history[-TRAIL_CYCLES:]], _TRAIL_COLOR, 2 * _SUPERSAMPLING)
    for side, (x, y, angle) in zip(sides[1:], history[-1][1:], strict=True):
        canvas.circle(_to_pixels(x, y), w.REACH * meter, _TEAM_COLORS[side])
        canvas.line(
            [_to_pixels(x, y), _to_pixels(x + w.REACH * math.cos(angle), y + w.REACH * math.sin(angle))],
            "black",
            2 * _SUPERSAMPLING,
        )
    canvas.circle(_to_pixels(*history[-1][0, :2]), 0.55 * meter, "white", "black")
    return image.reduce(_SUPERSAMPLING)
