"""Positions and velocities as complex numbers, x + iy, and the motion of objects without commands."""

import math
from typing import cast

import numpy as np

from matchfit.envs.kernels.jit import Record, device_function
from matchfit.hfo.game import world as w

HORIZON = 60  # The number of cycles that a skill predicts.
_CYCLES = np.arange(HORIZON + 1)
# The distance after n cycles: of a ball and of a player per unit of initial speed, and of dashes from rest.
ROLL_DIST = (1 - w.BALL_DECAY**_CYCLES) / (1 - w.BALL_DECAY)
COAST_DIST = (1 - w.PLAYER_DECAY**_CYCLES) / (1 - w.PLAYER_DECAY)
DASH_DIST = 100 * w.DASH_RATE * np.cumsum(COAST_DIST)
ONE, TWO, THREE = cast(list[int], np.arange(1, 4))  # Cycles, as NumPy integers for the reason given in world.py.


@device_function
def get_pos(obj: Record) -> complex:
    return complex(obj.x, obj.y)


@device_function
def get_vel(obj: Record) -> complex:
    return complex(obj.vx, obj.vy)


@device_function
def extrapolate(player: Record, cycles: int) -> complex:
    """Return a player's position after `cycles` without a dash."""
    return complex(player.x + COAST_DIST[cycles] * player.vx, player.y + COAST_DIST[cycles] * player.vy)


@device_function
def get_next_pos(obj: Record) -> complex:
    return complex(obj.x + obj.vx, obj.y + obj.vy)


@device_function
def get_rest_pos(player: Record) -> complex:
    """Return the position at which a player stops if it does not dash again."""
    return complex(player.x + COAST_DIST[HORIZON] * player.vx, player.y + COAST_DIST[HORIZON] * player.vy)


@device_function
def norm(vector: complex) -> float:
    return math.sqrt(vector.real**2 + vector.imag**2)


@device_function
def to_unit(vector: complex) -> complex:
    length = norm(vector)
    return vector * (1 / length) if length > 0 else 1 + 0j


@device_function
def from_angle(angle: float) -> complex:
    return complex(math.cos(angle), math.sin(angle))


@device_function
def get_turn_degrees(player: Record, vector: complex) -> float:
    """Return the direction of `vector` in degrees, relative to the player's body angle."""
    return math.degrees(w.wrap_angle(math.atan2(vector.imag, vector.real) - player.angle))


@device_function
def is_on_pitch(point: complex, margin: float) -> bool:
    return abs(point.real) < w.HALF_LENGTH - margin and abs(point.imag) < w.HALF_WIDTH - margin


@device_function
def is_in_box(point: complex) -> bool:
    return point.real > w.BOX_X and abs(point.imag) < w.BOX_HALF_WIDTH


def make_directions(first: float, last: float, count: int) -> np.ndarray:
    """Return `count` evenly spaced unit vectors from the direction `first` to `last`, in degrees."""
    return np.exp(1j * np.radians(np.linspace(first, last, count)))
