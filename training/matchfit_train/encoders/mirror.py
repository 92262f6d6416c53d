"""Mirroring of HFO's features. The field is symmetric about its long axis, so a network learns only one side."""

import torch
from torch import Tensor, nn

from matchfit.hfo.player import features as f
from matchfit_train.tensors import register_constants

_PLAYER_SIZE = 8  # The features of another player.
_MIRRORED_LANDMARK_PAIRS = ((1, 2), (4, 5), (7, 10), (8, 9))
_CENTER = f.LANDMARKS + 3 * 6


class Mirror(nn.Module):
    """Mirrors the features in the rows where the ball is at y < 0. The actions' angles must then be negated."""

    permutation: Tensor
    signs: Tensor

    def __init__(self, feature_count: int) -> None:
        super().__init__()
        permutation = torch.arange(feature_count)
        landmarks = permutation[f.LANDMARKS : f.LINES].view(-1, 3)
        for pair in _MIRRORED_LANDMARK_PAIRS:
            landmarks[list(pair)] = landmarks[list(pair[::-1])]
        permutation[[f.LINES + 2, f.LINES + 3]] = permutation[[f.LINES + 3, f.LINES + 2]]
        sines = [f.OWN_VELOCITY, f.BODY_ANGLE, *range(f.LANDMARKS, f.LINES, 3), f.BALL, f.BALL_VELOCITY + 1]
        player_count = (feature_count - f.PLAYERS - 1) // (_PLAYER_SIZE + 1)
        sines += [f.PLAYERS + _PLAYER_SIZE * player + offset for player in range(player_count) for offset in (0, 3, 6)]
        signs = torch.ones(feature_count).index_fill(0, torch.tensor(sines), -1)
        register_constants(self, permutation=permutation, signs=signs)

    def forward(self, obs: Tensor) -> tuple[Tensor, Tensor]:
        """Return the features [N, F], and [N, 1] signs that are −1 in the mirrored rows."""
        is_mirrored = _compute_y_offset(obs, f.BALL) < _compute_y_offset(obs, _CENTER)
        mirrored = obs.index_select(1, self.permutation) * self.signs
        return torch.where(is_mirrored, mirrored, obs), 1 - 2 * is_mirrored.float()


def _compute_y_offset(obs: Tensor, index: int) -> Tensor:
    """Return [N, 1]: the y of the object whose features start at `index`, minus the player's, in proximity units."""
    sin, cos, proximity = obs[:, index : index + 3].split(1, 1)
    body_sin, body_cos = obs[:, f.BODY_ANGLE : f.BODY_ANGLE + 2].split(1, 1)
    return (1 - proximity) * (sin * body_cos + cos * body_sin)
