"""Conversion of HFO's low-level features to the vectors that they describe. It has no weights.

A proximity changes by only 0.023 per meter, too little for a network to locate the ball at the player's feet.
Velocities are given as a speed and a direction on the field, whereas actions are relative to the body.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from matchfit.hfo.player import features as f
from matchfit_train.tensors import register_constants

_LANDMARK_SIZE = 3  # The sine and cosine of a bearing, and a proximity.
_GOAL, _TOP_POST, _BOTTOM_POST, _CENTER = (f.LANDMARKS + _LANDMARK_SIZE * landmark for landmark in (0, 1, 2, 6))
_PLAYER_SIZE = 8  # Another player's features are those of a landmark, followed by a heading and a velocity.
_HEADING, _VELOCITY = 3, 5
_BALL_TRAVEL_FACTOR = 6.5  # The distance that the ball rolls in eight cycles, per unit of its speed.


class _Vector(NamedTuple):
    """The indices of the features that encode a vector. Its length is slope × obs[level] + base."""

    cosine: int
    sine: int
    level: int
    slope: float
    base: float


def _describe_position(index: int) -> _Vector:
    return _Vector(cosine=index + 1, sine=index, level=index + 2, slope=-f.MAX_DISTANCE / 2, base=f.MAX_DISTANCE / 2)


def _describe_velocity(index: int, top_speed: float) -> _Vector:
    return _Vector(cosine=index + 2, sine=index + 1, level=index, slope=top_speed / 2, base=top_speed / 2)


def _describe_heading(index: int) -> _Vector:
    return _Vector(cosine=index + 1, sine=index, level=0, slope=0, base=1)


class Geometry(nn.Module):
    directions: Tensor
    levels: Tensor
    slope: Tensor
    base: Tensor
    offset: Tensor
    matrix: Tensor
    ball_indices: Tensor
    passthrough: Tensor

    def __init__(self, feature_count: int) -> None:
        super().__init__()
        players = (feature_count - f.PLAYERS - 1) // (_PLAYER_SIZE + 1)  # Each also has a uniform number, at the end.
        others = [f.PLAYERS + _PLAYER_SIZE * player for player in range(players)]
        relative = [_describe_position(index) for index in (_CENTER, f.BALL, *others, _GOAL, _TOP_POST, _BOTTOM_POST)]
        absolute = [_describe_velocity(f.BALL_VELOCITY, f.BALL_MAX_SPEED)]
        absolute += [_describe_velocity(index + _VELOCITY, f.PLAYER_MAX_SPEED) for index in others]
        absolute += [_describe_heading(index + _HEADING) for index in others]
        own_velocity = _describe_position(f.OWN_VELOCITY)._replace(slope=f.OWN_MAX_SPEED, base=f.OWN_MAX_SPEED)
        cosines, sines, levels, slope, base = torch.tensor([*relative, *absolute, own_velocity], dtype=torch.float32).T
        self.position_count = len(relative)
        self.mover_count = 1 + players  # The ball and the other players.

        # `_arrange_columns` is linear, so it is applied as one matrix. The operation count dominates a step's time.
        terms = 6 * len(levels)
        probes = torch.cat([torch.zeros(1, terms), torch.eye(terms)]).double()
        parts = self._arrange_columns(*probes.chunk(6, 1))
        self.widths = [part.shape[1] for part in parts]
        arranged = torch.cat(parts, 1)
        constants = {
            "directions": torch.cat([cosines, sines]).long(),
            "levels": levels.repeat(2).long(),
            "slope": slope.repeat(2),
            "base": base.repeat(2),
            "offset": arranged[0].float(),
            "matrix": (arranged[1:] - arranged[0]).float(),
            "ball_indices": torch.tensor(
                [0, 0, self.position_count - 1, self.position_count - 1]
            ),  # Now and next cycle.
            "passthrough": torch.tensor([f.BODY_ANGLE, f.BODY_ANGLE + 1, f.STAMINA, f.FROZEN, f.KICKABLE]),
        }
        register_constants(self, **constants)
        self.size = self(torch.zeros(1, feature_count)).shape[1]

    def forward(self, obs: Tensor) -> Tensor:
        """Map [B, F] to [B, size]. The last column is the kickable flag."""
        lengths = obs.index_select(1, self.levels) * self.slope + self.base
        vectors = obs.index_select(1, self.directions) * lengths
        body_sin = obs[:, f.BODY_ANGLE : f.BODY_ANGLE + 1]
        body_cos = obs[:, f.BODY_ANGLE + 1 : f.BODY_ANGLE + 2]
        terms = torch.cat([vectors, vectors * body_cos, vectors * body_sin], 1)
        linear, ahead, right, ball = torch.addmm(self.offset, terms, self.matrix).split(self.widths, 1)
        square = ahead * ahead + right * right + 1e-6
        distance = square.sqrt()
        bearing = torch.atan(right / (distance + ahead + 1e-3)) * (4 / math.pi)  # In units of 90°.
        padded = distance + 0.05
        polar = [bearing, ahead / padded, right / padded, (distance + 0.5).log() - 2]
        near_ball = ball / (1 + square.index_select(1, self.ball_indices))
        return torch.cat([linear, *polar, near_ball, obs.index_select(1, self.passthrough)], 1)

    def _arrange_columns(
        self, x: Tensor, y: Tensor, x_cos: Tensor, y_cos: Tensor, x_sin: Tensor, y_sin: Tensor
    ) -> tuple[Tensor, ...]:
        """Combine the vectors, and their products with the body angle's cosine and sine, into four groups."""
        center, ball, own_velocity = slice(0, 1), slice(1, 2), slice(-1, None)
        movers = slice(1, 1 + self.mover_count)
        relative = slice(1, self.position_count)
        absolute = slice(self.position_count, -1)

        # In the field's frame: the positions of the ball, the other players and this player, scaled to about ±1.
        east = x_cos - y_sin
        north = x_sin + y_cos
        positions = [(east[:, movers] - east[:, center]) / 15 - 2, (north[:, movers] - north[:, center]) / 10]
        positions += [east[:, center] / -15 - 2, north[:, center] / -10]

        # In the body's frame: all positions, and the ball's predicted position after one and eight cycles.
        velocity_ahead = (x_cos + y_sin)[:, absolute]
        velocity_right = (y_cos - x_sin)[:, absolute]
        own_ahead = x[:, own_velocity] / 2
        own_right = -y[:, own_velocity] / 2  # Upstream negates this sine.
        ahead = _append_ball_predictions(x[:, relative], x[:, ball], velocity_ahead[:, :1], own_ahead)
        right = _append_ball_predictions(y[:, relative], y[:, ball], velocity_right[:, :1], own_right)
        now, next_cycle = 0, -2
        near_ball = 3 * torch.stack([ahead[:, now], right[:, now], ahead[:, next_cycle], right[:, next_cycle]], 1)
        linear = [
            *positions,
            x[:, absolute],
            y[:, absolute],
            velocity_ahead,
            velocity_right,
            x[:, own_velocity],
            y[:, own_velocity],
        ]
        return torch.cat(linear, 1), ahead, right, near_ball


def _append_ball_predictions(relative: Tensor, ball: Tensor, ball_velocity: Tensor, own_velocity: Tensor) -> Tensor:
    return torch.cat([relative, ball + ball_velocity - own_velocity, ball + _BALL_TRAVEL_FACTOR * ball_velocity], 1)
