"""The encoder of MiniGrid's cells together with the mission text."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from matchfit.envs.adapters.missions import encode_mission
from matchfit.envs.spaces.observations import InputSpec
from matchfit.policy.signature import Tensors
from matchfit_train.encoders.cells import CellEncoder, CellSettings
from matchfit_train.encoders.observation import ObservationEncoder
from matchfit_train.gridworld import COLOR, OBJECT_TYPE, OBJECT_TYPES
from matchfit_train.tensors import TensorDict, register_constants

# MiniGrid's words for object types and colors, in the order of their codes.
_TYPE_WORDS = "unseen empty wall floor door key ball box goal lava agent"
_COLOR_WORDS = "red green blue purple yellow grey"
_MAX_WORDS = 48  # Any further words of a mission are merged into the last.
_VOCABULARY_SIZE = 1021  # Words are hashed, so any text can be read.
_NO_WORD = _VOCABULARY_SIZE  # For a code that MiniGrid has no word for.
_WORD_EMBEDDING_SIZE = 16


class MissionEncoder(ObservationEncoder):
    """Adds a fourth channel to each object in view, which says whether the mission mentions its color and its type.

    The rest of the mission is a sum of word embeddings that are weighted by position (Sukhbaatar et al., 2015).
    """

    is_embedding = True
    size = CellEncoder.size
    letter_hashes: Tensor
    is_letter: Tensor
    is_object: Tensor
    type_words: Tensor
    color_words: Tensor

    def __init__(self, inputs: Sequence[InputSpec], settings: CellSettings) -> None:
        super().__init__(inputs)
        view = inputs[0]
        self.cells = CellEncoder(replace(view, shape=(*view.shape[:2], 4)), settings)
        self.words = nn.Embedding(_VOCABULARY_SIZE, _WORD_EMBEDDING_SIZE, padding_idx=0)
        self.position_weights = nn.Parameter(1 + 0.3 * torch.randn(_MAX_WORDS, _WORD_EMBEDDING_SIZE))
        self.sentence = nn.Linear(_WORD_EMBEDDING_SIZE, self.size, bias=False)
        nn.init.normal_(self.sentence.weight, std=0.01)
        lower_case = [bytes([byte]).lower()[0] for byte in range(256)]
        is_letter = torch.tensor([bytes([byte]).isalnum() or byte > 127 for byte in range(256)])
        register_constants(
            self,
            letter_hashes=torch.tensor([pow(byte, 7, _VOCABULARY_SIZE) for byte in lower_case]) * is_letter,
            is_letter=is_letter.long(),
            is_object=torch.isin(torch.arange(256), torch.tensor(OBJECT_TYPES)).long(),
        )
        register_constants(
            self, type_words=self._make_word_table(_TYPE_WORDS), color_words=self._make_word_table(_COLOR_WORDS)
        )

    def prepare(self, obs: TensorDict) -> TensorDict:
        views = obs[self.inputs[0].name]
        words = self._hash_words(obs[self.inputs[1].name])
        is_mentioned = torch.zeros_like(words[:, :1]).repeat(1, _NO_WORD + 1).scatter(1, words, torch.ones_like(words))
        types, colors = views[..., OBJECT_TYPE].flatten(1).long(), views[..., COLOR].flatten(1).long()
        is_type_mentioned = is_mentioned.gather(1, self.type_words[types])
        is_color_mentioned = is_mentioned.gather(1, self.color_words[colors])
        mentions = (is_color_mentioned + 2 * is_type_mentioned) * self.is_object[types]
        cells = torch.cat([views, mentions.reshape(-1, *self.inputs[0].shape[:2], 1).byte()], -1)
        return {"cells": cells, "words": words}

    def forward(self, prepared: TensorDict) -> Tensor:
        sentence = (self.words(prepared["words"]) * self.position_weights).sum(1)
        return self.cells(prepared["cells"]) + self.sentence(sentence)

    def make_example(self, batch_size: int, rng: np.random.Generator) -> Tensors:
        texts = [" ".join(rng.choice(f"go to {_TYPE_WORDS} {_COLOR_WORDS}".split(), 6)) for _ in range(batch_size)]
        views = np.ascontiguousarray(self.cells.make_example(batch_size, rng)[..., :3])
        return {self.inputs[0].name: views, self.inputs[1].name: np.array([encode_mission(text) for text in texts])}

    def _make_word_table(self, text: str) -> Tensor:
        """Return the hash of the word for each code from 0 to 255."""
        words = self._hash_words(torch.tensor(encode_mission(text))[None])[0, : len(text.split())]
        return torch.cat([words, words.new_full((256 - len(words),), _NO_WORD)])

    def _hash_words(self, text: Tensor) -> Tensor:
        """Map bytes [N, 256] to word hashes [N, _MAX_WORDS], with 0 where there is no word."""
        text = text.long()
        is_letter = self.is_letter[text]
        is_word_end = is_letter[:, :-1] * (1 - is_letter[:, 1:])
        word_indices = (is_word_end.cumsum(1) - is_word_end).clamp(max=_MAX_WORDS - 1)
        sums = torch.zeros_like(text[:, :_MAX_WORDS]).scatter_add(1, word_indices, self.letter_hashes[text[:, :-1]])
        return sums % _VOCABULARY_SIZE
