"""MP-DQN (Bester, James and Konidaris, 2019): the actor outputs the parameters, and the critic picks the type."""

import torch
from torch import Tensor

from matchfit_train.buffers.replay import ReplayBatch
from matchfit_train.config.settings import SettingValues
from matchfit_train.encoders.observation import ObservationEncoder
from matchfit_train.learners.deterministic import DeterministicLearner
from matchfit_train.networks.base import apply_mask
from matchfit_train.networks.deterministic import MultiPassNetwork
from matchfit_train.spaces import Spaces


class MPDQNLearner(DeterministicLearner):
    def __init__(self, network: MultiPassNetwork, settings: SettingValues, device: torch.device) -> None:
        super().__init__(network, network.critic, settings, device)

    @staticmethod
    def build_network(encoder: ObservationEncoder, spaces: Spaces, settings: SettingValues) -> MultiPassNetwork:
        return MultiPassNetwork(encoder, spaces.actions, settings)

    def compute_next_values(self, batch: ReplayBatch) -> Tensor:
        """maxₖ Q′(s′, k, xₖ(s′))."""
        features = self.network.encoder(batch.next_observations)
        values = self.target_critic.compute_all_values(self.network.repeat_rows(features), self.target_actor(features))
        values = values.amin(0).view(len(features), -1, self.network.type_count).amax(1)
        return apply_mask(values, self.network.encoder.get_action_mask(batch.next_observations)).amax(-1)

    def compute_ascent(self, features: Tensor, outputs: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
        """Ascend Σₖ Q(s, k, xₖ) over the legal action types."""
        values = self.critic.compute_all_values(features, outputs).mean(0)
        total = (values if mask is None else values * (mask == 0)).sum(-1).mean()
        return values, torch.autograd.grad(total, outputs)[0]
