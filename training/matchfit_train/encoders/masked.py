"""The environment's action mask, as an addition to any observation encoder."""

import numpy as np
import torch
from torch import Tensor

from matchfit.envs.spaces.observations import InputSpec
from matchfit.policy.action_mask import ACTION_MASK
from matchfit.policy.signature import Tensors
from matchfit_train.encoders.base import ILLEGAL_LOGIT
from matchfit_train.encoders.observation import ObservationEncoder
from matchfit_train.spaces import LEGAL_ACTIONS, Spaces
from matchfit_train.tensors import TensorDict


class MaskedEncoder(ObservationEncoder):
    """Gives illegal actions no probability, in acting and in every loss (Huang and Ontañón, 2022)."""

    def __init__(self, inner: ObservationEncoder, spaces: Spaces) -> None:
        mask_inputs: list[InputSpec] = [spec for spec in spaces.inputs if spec.modality == "mask"]
        super().__init__([*inner.inputs, *mask_inputs])
        self.inner = inner
        self.actions = spaces.actions
        self.size, self.is_embedding, self.is_static = inner.size, inner.is_embedding, inner.is_static
        self.frame_counts = inner.frame_counts

    def prepare(self, obs: TensorDict) -> TensorDict:
        return self.inner.prepare(obs) | {LEGAL_ACTIONS: obs[ACTION_MASK]}

    def forward(self, prepared: TensorDict) -> Tensor:
        return self.inner(prepared)

    def update_statistics(self, prepared: TensorDict) -> None:
        self.inner.update_statistics(prepared)

    def get_action_mask(self, prepared: TensorDict) -> Tensor:
        return torch.where(prepared[LEGAL_ACTIONS], 0.0, ILLEGAL_LOGIT)

    def make_example(self, batch_size: int, rng: np.random.Generator) -> Tensors:
        return self.inner.make_example(batch_size, rng) | {ACTION_MASK: self.actions.sample_mask(rng, batch_size)}
