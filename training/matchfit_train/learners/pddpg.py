"""P-DDPG (Hausknecht and Stone, 2016): the actor outputs a score for each action type, and all parameters."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

from matchfit_train.buffers.replay import ReplayBatch
from matchfit_train.config.settings import SettingValues, read_settings, setting
from matchfit_train.encoders.observation import ObservationEncoder
from matchfit_train.learners.deterministic import DeterministicLearner
from matchfit_train.networks.critics import FullActionCritic, MultiPassCritic, SelectedActionCritic
from matchfit_train.networks.deterministic import DeterministicNetwork, declare_proposal_count
from matchfit_train.spaces import Spaces

_SCORE_GAIN = 10.0  # Logits per unit of score, so that scores within ±1 can express a confident choice.


@dataclass(frozen=True)
class PDDPGSettings:
    critic_input: Literal["chosen", "all"] = setting(
        "chosen",
        "The critic's input: the chosen action type with its parameters, or all of the actor's outputs",
        key="critic_sees",
        defines_network=True,
    )
    temperature: float = setting(
        0.01, "The softmax temperature of the action values that the scores imitate", requires="critic_sees=chosen"
    )
    proposal_count: int = declare_proposal_count("critic_sees=chosen")  # Other scores cannot rank the proposals.


class PDDPGLearner(DeterministicLearner):
    def __init__(self, network: DeterministicNetwork, settings: SettingValues, device: torch.device) -> None:
        self.variant = read_settings(PDDPGSettings, settings)
        uses_full_action = self.variant.critic_input == "all"
        critic: nn.Module
        if uses_full_action:
            critic = FullActionCritic(network.encoder.size, len(network.actor.low), network.make_critic_layers)
        else:
            critic_class = MultiPassCritic if network.critic_settings.is_residual else SelectedActionCritic
            critic = critic_class(network.encoder.size, network.make_parameter_encoder(), network.make_critic_layers)
        super().__init__(network, critic, settings, device)

    @staticmethod
    def get_settings_classes(spaces: Spaces) -> tuple[type, ...]:
        return *DeterministicLearner.get_settings_classes(spaces), PDDPGSettings

    @staticmethod
    def build_network(encoder: ObservationEncoder, spaces: Spaces, settings: SettingValues) -> DeterministicNetwork:
        return DeterministicNetwork(encoder, spaces.actions, settings)

    def compute_next_values(self, batch: ReplayBatch) -> Tensor:
        features = self.network.encoder(batch.next_observations)
        mask = self.network.encoder.get_action_mask(batch.next_observations)
        action = self.network.select_proposal(self.target_actor(features), mask)
        action_type = self.network.select_type(action, mask)
        return self.run_critic(self.target_critic, features, action_type, action).amin(0)

    def compute_ascent(self, features: Tensor, outputs: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
        if self.variant.critic_input == "all":
            values = self.critic(features, None, outputs)
            (ascent,) = torch.autograd.grad(values.mean(), outputs)
            return values.mean(0)[:, None].expand(-1, self.network.type_count), ascent
        # The parameters of each legal action type ascend that type's value, and the scores learn to rank the values.
        batch_size, type_count = len(features), self.network.type_count
        mask = features.new_zeros(batch_size, type_count) if mask is None else mask
        values = self.critic.compute_all_values(features, outputs[:, type_count:]).mean(0)
        (ascent,) = torch.autograd.grad(values, outputs, (mask == 0) / batch_size)
        choice_count = self.variant.proposal_count * type_count
        target_logits = (values.detach() + mask).view(-1, choice_count) / max(self.variant.temperature, 1e-6)
        logits = (_SCORE_GAIN * outputs.detach()[:, :type_count] + mask).view(-1, choice_count)
        errors = target_logits.softmax(-1) - logits.softmax(-1)  # Following these lowers the cross-entropy.
        ascent[:, :type_count] = errors.view(-1, type_count) / batch_size
        return values, ascent
