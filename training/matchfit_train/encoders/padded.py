"""The encoder of HFO's padded features: masked attention over the set of other players."""

from typing import Any

import torch
from torch import Tensor, nn

from matchfit.envs.spaces.observations import InputSpec
from matchfit_train.encoders.base import ILLEGAL_LOGIT, InputEncoder
from matchfit_train.tensors import register_constants

_HIDDEN_SIZE, _HEAD_COUNT, _HEAD_SIZE = 64, 4, 24
_NEAREST_COUNT = 2  # The tokens of the goalie and of this many players per team also bypass the attention.
_MIN_TACKLE_PROBABILITY = 0.05


class PaddedEncoder(InputEncoder):
    """The player's own features are the query, and the scores are additive (Bahdanau et al., 2015, section A.1.2)."""

    unpooled_columns: Tensor

    def __init__(self, source: InputSpec, settings: Any) -> None:
        from matchfit.hfo.player import padded_features as f  # This loads the simulator, which other tasks do not need.

        super().__init__(source, settings)
        self._own_size, self._token_shape = f.OWN_SIZE, (f.TOKEN_COUNT, f.TOKEN_SIZE)
        self._reflection, self._tackle, self._kickable = f.REFLECTION, f.TACKLE_PROBABILITY, f.KICKABLE
        self.query = nn.Linear(f.OWN_SIZE, _HIDDEN_SIZE)
        self.embed = nn.Linear(f.TOKEN_SIZE, _HIDDEN_SIZE, bias=False)
        self.score = nn.Linear(_HIDDEN_SIZE, _HEAD_COUNT, bias=False)
        self.value = nn.Linear(_HIDDEN_SIZE, _HEAD_COUNT * _HEAD_SIZE)
        columns = torch.arange(f.FEATURE_COUNT)
        tokens, first_opponent = columns[f.OWN_SIZE :].view(self._token_shape), 1 + f.TEAMMATE_TOKENS
        nearest = torch.cat([tokens[: 1 + _NEAREST_COUNT], tokens[first_opponent:][:_NEAREST_COUNT]])
        register_constants(self, unpooled_columns=torch.cat([columns[: f.OWN_SIZE], nearest.flatten()]))
        self.size = len(self.unpooled_columns) + _HEAD_COUNT * _HEAD_SIZE

    def forward(self, prepared: Tensor) -> Tensor:
        tokens = prepared[:, self._own_size :].reshape(-1, *self._token_shape)
        is_present = tokens[..., :1].clamp(0, 1)
        hidden = (self.embed(tokens) + self.query(prepared[:, : self._own_size])[:, None]).relu()
        weights = (self.score(hidden) + ILLEGAL_LOGIT * (1 - is_present)).softmax(1) * is_present
        values = self.value(hidden).relu().reshape(-1, self._token_shape[0], _HEAD_COUNT, _HEAD_SIZE)
        attended = (weights[..., None] * values).sum(1).flatten(1)
        return torch.cat([prepared.index_select(1, self.unpooled_columns), attended], 1)

    def get_action_mask(self, prepared: Tensor) -> Tensor:
        """The order is dash, turn, tackle and kick. The last two are legal only where they can reach the ball."""
        can_tackle, can_kick = prepared[:, self._tackle] > _MIN_TACKLE_PROBABILITY, prepared[:, self._kickable] > 0
        always = can_kick | ~can_kick
        return torch.where(torch.stack([always, always, can_tackle, can_kick], 1), 0.0, ILLEGAL_LOGIT)

    def get_reflection(self, prepared: Tensor) -> Tensor:
        return prepared[:, self._reflection : self._reflection + 1]
