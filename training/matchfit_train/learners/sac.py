"""Soft actor-critic (Haarnoja et al., 2018), for continuous, discrete and parameterized actions.

Expectations over the action type are exact (Christodoulou, 2019), and the type and the real values each have their
own temperature (Delalleau et al., 2019).
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from matchfit_train.buffers.replay import ReplayBatch
from matchfit_train.buffers.rollout import Rollout
from matchfit_train.config.settings import SettingValues, read_settings, setting
from matchfit_train.encoders.observation import ObservationEncoder
from matchfit_train.learners.base import UpdateSettings
from matchfit_train.learners.off_policy import OffPolicyLearner, OffPolicySettings
from matchfit_train.networks.base import PolicyOutput
from matchfit_train.networks.critics import CriticSettings, MultiPassCritic, ParameterEncoder, ResidualEnsemble
from matchfit_train.networks.distributions import Categorical, Gaussian
from matchfit_train.networks.recurrent import RecurrentSettings, validate_recurrent_settings
from matchfit_train.networks.stochastic import StochasticNetwork, StochasticSettings, sample_squashed_gaussian
from matchfit_train.schedules import Progress
from matchfit_train.spaces import Spaces
from matchfit_train.tensors import TensorDict

_MIN_LOG_TEMPERATURE = -14.0
_STATE_PREFIX = "state/"  # Of the replay fields that hold the recurrent state before each step.


@dataclass(frozen=True)
class SACSettings:
    initial_temperature: float = setting(0.01, "The initial weight of the entropy", minimum=1e-6)
    temperature_rate: float = setting(1e-3, "The step size of the logarithm of that weight; 0 keeps it constant")
    target_entropy: float = setting(-0.5, "The entropy to maintain for each real value, scaled to ±1", minimum=-10)
    type_entropy_fraction: float = setting(
        0.2, "The entropy to maintain for the discrete choice, as a fraction of its maximum", maximum=1
    )
    pessimism: float = setting(1.0, "The weight of the critics' minimum, as opposed to their mean", maximum=1)
    actor_interval: int = setting(2, "The number of critic updates per actor update", key="actor_every", minimum=1)
    history_length: int = setting(
        8, "The steps of backpropagation through time", key="recurrence", minimum=2, requires="attention or lstm"
    )


class _Temperatures(nn.Module):
    log_values: Tensor  # For the action type, and for the real values.

    def __init__(self, initial_value: float) -> None:
        super().__init__()
        self.register_buffer("log_values", torch.full((2,), initial_value).log())


class SACLearner(OffPolicyLearner):
    network: StochasticNetwork
    critic: MultiPassCritic

    def __init__(self, network: StochasticNetwork, settings: SettingValues, device: torch.device) -> None:
        self.sac_settings = read_settings(SACSettings, settings)
        encode_params = ParameterEncoder(network, network.bounds, bool(network.actions.angle_indices))
        make_layers = partial(ResidualEnsemble, settings=read_settings(CriticSettings, settings))
        critic = MultiPassCritic(network.core.size, encode_params, make_layers)
        super().__init__(network, critic, settings, device)
        self.replay.history_length = self.sac_settings.history_length - 1 if network.state_shapes else 0
        self.temperatures = _Temperatures(self.sac_settings.initial_temperature).to(device)

    @staticmethod
    def get_settings_classes(spaces: Spaces) -> tuple[type, ...]:
        return UpdateSettings, OffPolicySettings, SACSettings, StochasticSettings, CriticSettings, RecurrentSettings

    @staticmethod
    def build_network(encoder: ObservationEncoder, spaces: Spaces, settings: SettingValues) -> StochasticNetwork:
        return StochasticNetwork(encoder, spaces.actions, settings)

    @staticmethod
    def validate_settings(settings: SettingValues) -> None:
        OffPolicyLearner.validate_settings(settings)
        validate_recurrent_settings(settings)

    def select_action(self, observation: TensorDict, state: TensorDict) -> PolicyOutput:
        network = self.network
        features, next_state = network.core(network.encoder(observation), state, None)
        logits, mean, log_std = network.run_actor(features, network.encoder.get_action_mask(observation))
        action_type = Categorical(logits).sample()[:, 0].long()
        params = Gaussian(mean, log_std).sample().tanh()
        fields = {"action_type": action_type, "action": params} | {
            _STATE_PREFIX + name: state[name] for name in network.state_shapes
        }
        outputs = network.undo_reflection(network.to_outputs(action_type, params), observation)
        return PolicyOutput(outputs, fields, next_state)

    def learn(self, rollout: Rollout, progress: Progress) -> dict[str, float]:
        return super().learn(rollout._replace(fields=rollout.fields | {"is_first": rollout.is_first}), progress)

    def compute_next_values(self, batch: ReplayBatch) -> Tensor:
        is_first = torch.zeros_like(batch.is_valid)
        features = self.compute_features(batch.next_observations, batch.next_history, is_first)
        mask = self.network.encoder.get_action_mask(batch.next_observations)
        return self._compute_soft_values(self.target_critic, features, mask)[0]

    def update_networks(self, batch: ReplayBatch, targets: Tensor, update_index: int) -> TensorDict:
        features = self.compute_features(batch.observations, batch.history, batch.fields["is_first"])
        values = self.critic(features, batch.fields["action_type"], batch.fields["action"])
        metrics = {"train/critic_loss": self.update_critic(values, targets, batch.is_valid)}
        if update_index % self.sac_settings.actor_interval:
            return metrics
        mask = self.network.encoder.get_action_mask(batch.observations)
        soft_values, entropies, usage = self._compute_soft_values(self.critic, features.detach(), mask)
        self.actor_optimizer.step(actor_loss := -soft_values.mean())  # Equation 12.
        self._update_temperatures(entropies.detach(), usage, mask)
        temperature = self.temperatures.log_values[1 if self.network.actions.low else 0].exp()
        entropy_loss = -entropies.detach().sum(0).mean()
        return metrics | {
            "train/actor_loss": actor_loss.detach(), "train/entropy_loss": entropy_loss, "train/ent_coef": temperature
        }  # fmt: skip

    def get_components(self) -> dict[str, Any]:
        return super().get_components() | {"temperatures": self.temperatures}

    def compute_features(self, observations: TensorDict, history: TensorDict, is_first: Tensor) -> Tensor:
        """Unroll the core from the state that was stored at the start of `history` (Kapturowski et al., 2019)."""
        if not history:
            return self.network.encoder(observations)
        sequences = {
            name: torch.cat([history[name].transpose(0, 1), tensor[None]]).flatten(0, 1)
            for name, tensor in observations.items()
        }
        state = {name: history[_STATE_PREFIX + name][:, 0] for name in self.network.state_shapes}
        is_first = torch.cat([history["is_first"].T, is_first[None]])
        return self.network.core(self.network.encoder(sequences), state, is_first)[0][-len(is_first[0]) :]

    def _compute_soft_values(
        self, critic: MultiPassCritic, features: Tensor, mask: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        """Return V = E[Q − α log π] (equation 3), the two entropies [2, N], and how often each real value is used."""
        logits, mean, log_std = self.network.run_actor(features, mask)
        params, log_densities = sample_squashed_gaussian(mean, log_std) if mean.numel() else (mean, mean)
        values = critic.compute_all_values(features, params)
        pessimism = self.sac_settings.pessimism
        values = values.amin(0) if pessimism == 1 else values.mean(0).lerp(values.amin(0), pessimism)
        if critic.type_count == 1:
            values, usage, type_entropy = values[:, 0], None, features.new_zeros(len(features))
        else:
            choice = Categorical(logits)
            probabilities = choice.log_probs.exp()
            # The usage is detached, so that the temperature of the real values does not favor a type.
            usage = probabilities.detach() @ critic.encode_params.parameter_mask
            values, log_densities = (probabilities * values).sum(-1), usage * log_densities
            type_entropy = -(probabilities * choice.log_probs).sum(-1)
        entropies = torch.stack([type_entropy, -log_densities.sum(-1)])
        return values.addmv(entropies.T, self.temperatures.log_values.exp()), entropies, usage

    def _update_temperatures(self, entropies: Tensor, usage: Tensor | None, mask: Tensor | None) -> None:
        """Raise a temperature while its entropy is below the target, and lower it otherwise (equation 18)."""
        settings, excess = self.sac_settings, entropies.mean(1)
        max_type_entropy = math.log(self.critic.type_count) if mask is None else (mask == 0).sum(-1).log().mean()
        excess[0] -= settings.type_entropy_fraction * max_type_entropy
        excess[1] -= settings.target_entropy * (len(self.network.actions.low) if usage is None else usage.sum(1).mean())
        self.temperatures.log_values.sub_(excess.sign(), alpha=settings.temperature_rate)
        self.temperatures.log_values.clamp_(min=_MIN_LOG_TEMPERATURE)
