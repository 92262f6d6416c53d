"""What P-DDPG and MP-DQN share: ε-greedy exploration, and the deterministic policy gradient."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from matchfit_train.buffers.replay import ReplayBatch
from matchfit_train.buffers.rollout import Rollout
from matchfit_train.config.settings import SettingValues, read_settings, setting
from matchfit_train.learners.base import UpdateSettings
from matchfit_train.learners.losses import invert_gradients, zero_gradients
from matchfit_train.learners.off_policy import OffPolicyLearner, OffPolicySettings
from matchfit_train.networks.base import PolicyOutput, apply_mask
from matchfit_train.networks.critics import CriticSettings, FullActionCritic
from matchfit_train.networks.deterministic import DeterministicNetwork, DeterministicSettings
from matchfit_train.schedules import Progress
from matchfit_train.spaces import Spaces
from matchfit_train.tensors import TensorDict

_GRADIENT_BOUNDS = {"invert": invert_gradients, "zero": zero_gradients}


@dataclass(frozen=True)
class EpsilonGreedySettings:
    final_epsilon: float = setting(0.05, "The final probability ε of a uniform action; it starts at 1", maximum=1)
    epsilon_updates: int = setting(3000, "The number of updates over which ε decays", minimum=1)
    noise_std: float = setting(
        0.15, "The standard deviation of noise on the parameters, as a fraction of half their range", key="noise"
    )
    noise_spread: float = setting(
        1.0, "The ratio of the noise in the first environment to that in the last", minimum=1, requires="noise"
    )
    samples_negative_power: bool = setting(
        False, "Let a uniform action's first parameter, the dash power, be negative", key="backward_draws"
    )
    caffe_losses: bool = setting(False, "Halve the critic's loss and sum the actor's, which affects gradient clipping")


class DeterministicLearner(OffPolicyLearner):
    network: DeterministicNetwork

    def __init__(
        self, network: DeterministicNetwork, critic: nn.Module, settings: SettingValues, device: torch.device
    ) -> None:
        super().__init__(network, critic, settings, device)
        self.target_actor = self.actor_optimizer.make_target(network.actor)
        self.exploration = read_settings(EpsilonGreedySettings, settings)
        self._bound_gradients = _GRADIENT_BOUNDS.get(read_settings(DeterministicSettings, settings).bounding)
        self._parameter_mask = torch.tensor(network.actions.parameter_mask, dtype=torch.float32, device=device)
        self._epsilon = torch.ones((), device=device)
        bounds, score_bounds = network.bounds, network.bounds.low.new_ones(network.type_count)
        exponents = torch.linspace(0, -1, self.run_settings.num_envs, device=device)[:, None]
        self._noise_std = self.exploration.noise_std * (bounds.high - bounds.low) / 2
        self._noise_std = self._noise_std * self.exploration.noise_spread**exponents  # As in Horgan et al. (2018).
        self._uniform_low = torch.cat([-score_bounds, bounds.low])
        self._uniform_high = torch.cat([score_bounds, bounds.high])
        if self.exploration.samples_negative_power:
            self._uniform_low[network.type_count] -= bounds.high[0] - bounds.low[0]

    @staticmethod
    def get_settings_classes(spaces: Spaces) -> tuple[type, ...]:
        return UpdateSettings, OffPolicySettings, EpsilonGreedySettings, DeterministicSettings, CriticSettings

    @abstractmethod
    def compute_ascent(self, features: Tensor, outputs: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
        """Return the critic's values [N × K, types] of the actor's `outputs`, and the direction to move each output."""

    def set_progress(self, progress: Progress) -> None:
        steps_per_iteration = self.run_settings.num_envs * self.run_settings.rollout_length
        iteration_count = max(0, progress.steps - self.settings.learning_starts) / steps_per_iteration
        fraction = self.settings.update_count * iteration_count / self.exploration.epsilon_updates
        self.epsilon = 1 - (1 - self.exploration.final_epsilon) * min(1.0, fraction)
        self._epsilon.fill_(self.epsilon)

    def select_action(self, observation: TensorDict, state: TensorDict) -> PolicyOutput:
        """Add noise to the parameters, and with probability ε take a uniform action type with uniform parameters."""
        network, bounds, mask = self.network, self.network.bounds, self.network.encoder.get_action_mask(observation)
        action = network.select_proposal(network.compute_proposals(network.encoder(observation)), mask)
        if self.exploration.noise_std:
            params = action[:, network.type_count :]
            params += self._noise_std * torch.randn_like(params)
            params.clamp_(bounds.low, bounds.high)
        uniform = self._uniform_low + (self._uniform_high - self._uniform_low) * torch.rand_like(action)
        action = torch.where(torch.rand_like(action[:, :1]) < self._epsilon, uniform, action)
        action_type = network.select_type(action, mask)
        outputs = network.to_outputs(action_type, action)
        if self.exploration.samples_negative_power:
            power = bounds.scale_to_env(action[:, network.type_count :])[:, 0]
            outputs["params"][:, 0] = power.clamp(-bounds.env_high[0], bounds.env_high[0])
        fields = {"action_type": action_type, "action": action}
        return PolicyOutput(network.undo_reflection(outputs, observation), fields, state)

    def learn(self, rollout: Rollout, progress: Progress) -> dict[str, float]:
        return super().learn(rollout, progress) | {"rollout/exploration_rate": self.epsilon}

    def update_networks(self, batch: ReplayBatch, targets: Tensor, update_index: int) -> TensorDict:
        features = self.network.encoder(batch.observations)
        values = self.run_critic(self.critic, features, batch.fields["action_type"], batch.fields["action"])
        critic_loss = self.update_critic(values, targets, batch.is_valid, 0.5 if self.exploration.caffe_losses else 1)
        value = self._update_actor(features.detach(), self.network.encoder.get_action_mask(batch.observations))
        return {"train/critic_loss": critic_loss, "train/actor_loss": -value.detach()}

    def run_critic(self, critic: nn.Module, features: Tensor, action_type: Tensor | None, action: Tensor) -> Tensor:
        """Return [C, N] values for `action`, which holds the scores followed by the parameters."""
        takes_scores = isinstance(critic, FullActionCritic)
        return critic(features, action_type, action if takes_scores else action[:, self.network.type_count :])

    def update_targets(self, tau: float) -> None:
        super().update_targets(tau)
        self.actor_optimizer.update_target(tau)

    def get_components(self) -> dict[str, Any]:
        return super().get_components() | {"target_actor": self.target_actor}

    def _update_actor(self, features: Tensor, mask: Tensor | None) -> Tensor:
        """Follow the deterministic policy gradient ∇ₐQ ∇μ (Silver et al., 2014), with ∇ₐQ bounded."""
        network = self.network
        row_count = math.ceil(len(features) / network.settings.proposal_count)  # More proposals then cost no more.
        features, mask = features[:row_count], None if mask is None else network.repeat_rows(mask[:row_count])
        outputs = network.actor(features)
        values, ascent = self.compute_ascent(network.repeat_rows(features), outputs.detach().requires_grad_(), mask)
        values = apply_mask(values.detach(), mask).view(row_count, -1, network.type_count)
        if self._bound_gradients:
            ascent = self._bound_gradients(ascent, outputs.detach(), *self._get_output_bounds(values))
        self.actor_optimizer.step(outputs, ascent * (-len(outputs) if self.exploration.caffe_losses else -1))
        return values.amax((1, 2)).mean()

    def _get_output_bounds(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """Confine each proposal to its cell, except for the types where it is best. `values` is [N, K, types]."""
        actor = self.network.actor
        if values.shape[1] == 1:
            return actor.low, actor.high
        is_best = values == values.amax(1, keepdim=True)
        is_free = is_best.float() @ self._parameter_mask > 0
        is_free = nn.functional.pad(is_free, (len(actor.low) - is_free.shape[2], 0))  # Cells do not limit the scores.
        low, high = actor.low.where(is_free, actor.cell_low), actor.high.where(is_free, actor.cell_high)
        return low.flatten(0, 1), high.flatten(0, 1)
