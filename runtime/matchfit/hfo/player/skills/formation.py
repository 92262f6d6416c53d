"""Each player's formation position, as a function of the ball's position.

Each coordinate is a polynomial of degree 4 in the ball's, fitted by least squares to the positions of upstream's base
team. The mean error is 0.7 m, and 1.4 m for attackers 9 and 10.
"""

import numpy as np

from matchfit.envs.kernels.jit import Record, device_function
from matchfit.hfo.game import world as w
from matchfit.hfo.game.world import clip

_DEGREE, _ROLES = 4, 6
# By number: the role, and whether the player is the mirror image of the role's own number.
_ROLE = np.array([0, 0, 0, 0, 1, 1, 2, 3, 3, 4, 4, 5])
_MIRROR = np.array([1, 1, 1, -1, 1, -1, 1, 1, -1, 1, -1, 1])
_GOALIE_X = 50.0
# For each side and role, a row for x and one for y. The terms are 1, y, …, y⁴, x, xy, …, x⁴, in fractions of the pitch.
_COEFFICIENTS = np.array([
    [-13.9, -0.7, -1.3, 1.2, -0.9, 18.3, 8.2, 3.2, -2.8, 28.8, -4, -3.4, -57.1, -0.8, 26.7],  # attacking 2
    [-5.3, 17.1, -3.5, -4.3, 2.7, -2.8, -16.7, -6.6, 4.9, 8.2, 16.2, 5.8, -12.4, -10.2, 6.2],
    [-11.1, -2.9, -2.3, 9.5, 2.5, 36.3, -1.7, 1.3, -12.9, -1, 26.1, 1.1, -34.8, -9.6, 17.8],  # attacking 4
    [-16.4, 11.4, -4.4, -0.9, 2, -6.7, -7.3, 12.7, 0.1, -4.7, 16.2, -8.2, 17.2, -10.1, -8.1],
    [-6.2, 0, -1.7, 0, -0.6, 34.9, 0, 6.1, 0, 21.1, 0, -2.7, -40.2, 0, 16.8],  # attacking 6
    [-0.9, 20.1, 4.7, -4.4, -5.5, 2.1, -7.5, 0.9, -5.1, -10.3, 25.1, -0.9, 15.9, -14.9, -7.7],
    [1.1, 11.6, -0.9, -11.7, -0.5, 21.4, 22.6, 18.3, 10.6, 39.3, -74.6, -28, -0.2, 46, -21.1],  # attacking 7
    [-11.8, 15.3, 1.1, -3, 0.4, 0.8, 7.2, 0.1, 0.3, -6, -3.7, -12.1, 33.2, -1.6, -20.4],
    [7.9, 1.4, 3.7, -3.6, -0.7, 30.1, -7.3, 13.8, -0.8, 7.9, 24.1, -25, 59.2, -14.5, -57.6],  # attacking 9
    [-24.9, 9.4, -0.5, -2.8, 2.3, 14.3, 12.4, 7, -15.2, -97.2, -17.2, -25.6, 241.8, 20.9, -143.8],
    [8.9, 0, 8.1, 0, -2.8, 57.6, 0, -11, 0, -39.6, 0, 5.5, 34.4, 0, -16.6],  # attacking 11
    [-1.4, 26.8, 5.4, -11.6, -4.5, 4.3, 13.6, -6.8, 0, -3.6, -34.1, 6.2, -4.5, 15.7, 4.6],
    [13.5, -2.8, -0.8, 4, 3.9, -0.1, -1.2, -13.4, -3.8, 156.9, 15.4, 9.8, -171.6, -11.3, 47.9],  # defending 2
    [4.9, 21.8, 5.5, -12, -3.4, 0.1, -0.9, 3.9, 10.9, -3.1, -28.2, -5.9, -18, 15.3, 19.4],
    [11.2, 0.5, -1.3, 1.1, 0.4, 28, 2.7, -6.7, -0.9, 73.4, -13, 6.3, -91.5, 9.9, 28],  # defending 4
    [16.6, 13.4, 4, -7.5, -2.7, -3.5, 13.5, 19.7, 6.3, -24.2, -28, -16.4, 3.1, 10.5, 15.3],
    [5.6, 0, 2.1, 0, -0.5, 36.7, 0, -14.1, 0, 53, 0, 12.4, -85, 0, 33.1],  # defending 6
    [0.6, 26.1, -1.9, -15.5, 1.2, -0.9, 3.3, 1.6, 12, -2.6, -34.7, 0.2, 8.5, 16.7, -6.2],
    [-0.6, 2.8, 2.4, 0.5, 0, 51.4, -18.8, -9.9, -0.8, -3.8, 47.6, 7.7, -6, -29.7, -0.6],  # defending 7
    [12.3, 14.5, -0.7, -1.5, -0.3, 3.8, -3.1, 3.6, 0.7, -34.8, 1.9, -1.5, 48.3, -1.9, -21],
    [-7.1, -2.5, -3.5, 0.3, -0.6, 44.7, -5.5, 0.2, -0.8, -33.2, 19.4, 1.9, 34.2, -12.3, -15.9],  # defending 9
    [25.7, 7.9, -2.8, -0.4, 0.4, 10.7, -1.5, -0.9, 1.2, -46.6, -1.1, 1, 58.6, 0.8, -26.4],
    [-7.9, 0, -11, 0, 4.6, 53.7, 0, -6.9, 0, -21.5, 0, 8.3, 0, 0, 3.4],  # defending 11
    [0.4, 23.1, 0.2, -10.2, -1.6, -0.3, -26.3, 0.8, 9, -13.3, 25.6, 3, 33.8, -16.7, -23.4],
])  # fmt: skip


@device_function
def get_home_position(player: Record, ball: complex) -> complex:
    if player.number == 1:
        return complex(_GOALIE_X, 0.0)
    mirror = _MIRROR[player.number]
    row = 2 * (_ROLE[player.number] + _ROLES * (player.side == w.DEFENSE))
    ball_x = clip(ball.real / w.HALF_LENGTH, 0.0, 1.0)
    ball_y = clip(mirror * ball.imag / w.HALF_WIDTH, -1.0, 1.0)
    x = y = 0.0
    column = 0
    power_of_x = 1.0
    for i in range(_DEGREE + 1):
        term = power_of_x
        for _ in range(_DEGREE + 1 - i):
            x += _COEFFICIENTS[row, column] * term
            y += _COEFFICIENTS[row + 1, column] * term
            term *= ball_y
            column += 1
        power_of_x *= ball_x
    return complex(x, mirror * y)
