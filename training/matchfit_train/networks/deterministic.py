"""The networks of P-DDPG and MP-DQN. Their action is a score for each action type, followed by all parameters."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

from matchfit.envs.spaces.actions import ActionSpec
from matchfit_train.config.settings import SettingValues, read_settings, setting
from matchfit_train.encoders.observation import ObservationEncoder
from matchfit_train.networks.base import MLP, Bounds, Network, apply_mask, make_shortcut
from matchfit_train.networks.critics import CriticSettings, MultiPassCritic, ParameterEncoder, ResidualEnsemble
from matchfit_train.tensors import TensorDict, register_constants


def declare_proposal_count(requires: str = "") -> int:
    help = "The number of actions that the actor proposes, of which the one with the highest score is taken"
    return setting(1, help, key="proposals", minimum=1, maximum=64, requires=requires, defines_network=True)


@dataclass(frozen=True)
class DeterministicSettings:
    hidden_sizes: tuple[int, ...] = setting(
        (128, 128),
        "The widths of the hidden layers of the actor, and of a critic that is not residual",
        key="hidden",
        defines_network=True,
    )
    shortcut: bool = setting(True, "Add a linear path around the actor's hidden layers", defines_network=True)
    bounding: Literal["invert", "zero", "squash"] = setting(
        "invert", "How the actor's outputs are kept within their bounds", defines_network=True
    )
    proposal_count: int = declare_proposal_count()
    unit_params: bool = setting(True, "Scale the action parameters to ±1 inside the networks", defines_network=True)
    negative_slope: float = setting(0.0, "The slope of the leaky ReLUs", key="leak", maximum=1, defines_network=True)
    init_std: float = setting(0.0, "The standard deviation of the initial weights; 0 uses torch's default")
    kaiming: bool = setting(False, "Initialize the hidden layers as in He et al. (2015) instead", requires="init_std")
    initial_value: float = setting(0.0, "The critic's initial estimate", key="first_value", requires="init_std")
    bfloat16: bool = setting(False, "Multiply large batches in bfloat16 where that is faster")


class DeterministicActor(nn.Module):
    """Maps features [N, ·] to K proposals each, [N × K, ·]: `score_count` scores followed by all parameters.

    `low` and `high` bound those outputs. Each proposal starts at the center of its own cell, `cell_low` to `cell_high`,
    which covers a K-th of each parameter's range. A single proposal would converge to the nearest local optimum.
    """

    low: Tensor
    high: Tensor
    cell_low: Tensor
    cell_high: Tensor
    offsets: Tensor

    def __init__(self, feature_size: int, score_count: int, bounds: Bounds, settings: DeterministicSettings) -> None:
        super().__init__()
        count, parameter_count = settings.proposal_count, len(bounds.low)
        output_size = count * (score_count + parameter_count)
        self.layers = _make_mlp(feature_size, output_size, settings)
        self.shortcut = make_shortcut(feature_size, output_size) if settings.shortcut else None
        self.is_squashed = settings.bounding == "squash"
        ones, width = torch.ones(score_count), (bounds.high - bounds.low) / count
        low, high = torch.cat([-ones, bounds.low]), torch.cat([ones, bounds.high])
        cell_indices = (torch.arange(count)[:, None] + torch.arange(parameter_count)) % count  # A Latin hypercube.
        cell_low = torch.cat([-ones.expand(count, -1), bounds.low + cell_indices * width], 1)
        cell_high = cell_low + torch.cat([2 * ones, width])
        offsets = (cell_low + cell_high - low - high) / 2 * (count > 1)
        offsets = (2 * offsets / (high - low).clamp(min=1e-30)).atanh() if self.is_squashed else offsets
        register_constants(self, low=low, high=high, cell_low=cell_low, cell_high=cell_high, offsets=offsets.flatten())

    def forward(self, features: Tensor) -> Tensor:
        outputs = self.layers(features) + self.shortcut(features) if self.shortcut else self.layers(features)
        if len(self.cell_low) > 1:
            outputs = (outputs + self.offsets).reshape(-1, len(self.low))
        return self.low + (outputs.tanh() + 1) / 2 * (self.high - self.low) if self.is_squashed else outputs


class DeterministicNetwork(Network):
    """P-DDPG's network, whose actor outputs both the scores and the parameters."""

    actor_outputs_scores = True

    def __init__(self, encoder: ObservationEncoder, actions: ActionSpec, values: SettingValues) -> None:
        super().__init__(encoder, actions)
        self.settings = settings = read_settings(DeterministicSettings, values)
        self.critic_settings = read_settings(CriticSettings, values)
        (self.type_count,) = actions.sizes
        self.bounds = Bounds(actions, settings.unit_params)
        self.bounds.validate_finite()
        self.actor = DeterministicActor(
            encoder.size, self.type_count * self.actor_outputs_scores, self.bounds, settings
        )

    def make_parameter_encoder(self) -> ParameterEncoder:
        is_periodic = bool(self.actions.angle_indices) or not self.critic_settings.is_residual
        return ParameterEncoder(self, self.bounds, is_periodic, self.critic_settings.frequency_count)

    def make_critic_layers(self, input_size: int, output_size: int) -> nn.Module:
        if self.critic_settings.is_residual:
            return ResidualEnsemble(input_size, output_size, self.critic_settings)
        layers = _make_mlp(input_size, output_size, self.settings)
        if self.settings.initial_value:  # This is how P-DDPG's authors initialize the output layer.
            weight, bias = layers[-1].parameters()
            nn.init.normal_(weight, std=5 * self.settings.init_std)
            nn.init.constant_(bias, self.settings.initial_value)
        return layers

    def compute_proposals(self, features: Tensor) -> Tensor:
        return self.actor(features)

    def repeat_rows(self, rows: Tensor) -> Tensor:
        """Return each of `rows` once per proposal."""
        count = self.settings.proposal_count
        return rows if count == 1 else rows.unsqueeze(1).expand(-1, count, -1).flatten(0, 1)

    def select_proposal(self, proposals: Tensor, mask: Tensor | None) -> Tensor:
        """Return, for each observation, the proposal that has the highest score for a legal action type."""
        if self.settings.proposal_count == 1:
            return proposals
        size = self.type_count + len(self.actions.low)
        proposals = proposals.reshape(-1, self.settings.proposal_count, size)
        scores = apply_mask(proposals[:, :, : self.type_count], None if mask is None else mask.unsqueeze(1))
        return proposals.gather(1, scores.amax(2, keepdim=True).argmax(1, keepdim=True).expand(-1, -1, size))[:, 0]

    def select_type(self, action: Tensor, mask: Tensor | None) -> Tensor:
        return apply_mask(action[:, : self.type_count], mask).argmax(-1)

    def to_outputs(self, action_type: Tensor, action: Tensor) -> TensorDict:
        params = self.bounds.to_env(action[:, self.type_count :])
        return {"action": action_type + self.actions.starts[0], "params": params}

    def act(self, prepared: TensorDict, state: TensorDict) -> tuple[TensorDict, TensorDict]:
        mask = self.encoder.get_action_mask(prepared)
        action = self.select_proposal(self.compute_proposals(self.encoder(prepared)), mask)
        return self.to_outputs(self.select_type(action, mask), action), state


class MultiPassNetwork(DeterministicNetwork):
    """MP-DQN's network, whose actor outputs the parameters and whose scores are the critic's values."""

    actor_outputs_scores = False

    def __init__(self, encoder: ObservationEncoder, actions: ActionSpec, values: SettingValues) -> None:
        super().__init__(encoder, actions, values)
        self.critic = MultiPassCritic(encoder.size, self.make_parameter_encoder(), self.make_critic_layers)

    def compute_proposals(self, features: Tensor) -> Tensor:
        params = self.actor(features)
        return torch.cat([self.critic.compute_all_values(self.repeat_rows(features), params).mean(0), params], 1)


def _make_mlp(input_size: int, output_size: int, settings: DeterministicSettings) -> nn.Sequential:
    sizes = [input_size, *settings.hidden_sizes, output_size]
    layers = MLP(sizes, lambda: nn.LeakyReLU(settings.negative_slope, inplace=True), settings.bfloat16)
    for layer in layers:
        if settings.init_std and isinstance(layer, nn.Linear):
            if settings.kaiming and layer is not layers[-1]:
                nn.init.kaiming_normal_(layer.weight, settings.negative_slope)
            else:
                nn.init.normal_(layer.weight, std=settings.init_std)
            nn.init.zeros_(layer.bias)
    return layers
