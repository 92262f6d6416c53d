"""The action-value networks of the off-policy learners.

Each is an ensemble of C critics. `forward` returns [C, N] values of the given action types and parameters.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm

from matchfit_train.config.settings import setting
from matchfit_train.networks.base import Bounds, Network
from matchfit_train.tensors import register_constants

MLPFactory = Callable[[int, int], nn.Module]  # Takes the input size and the output size.

_EXPANSION = 2  # The width of a residual block's hidden layer, relative to its input.


@dataclass(frozen=True)
class CriticSettings:
    is_residual: bool = setting(
        False, "Use critics with layer normalization and residual blocks", key="residual_critic", defines_network=True
    )
    ensemble_size: int = setting(
        2,
        "The number of critics. Targets use their minimum",
        key="critics",
        minimum=1,
        maximum=16,
        requires="residual_critic",
        defines_network=True,
    )
    width: int = setting(
        128, "The width of a critic", key="critic_width", minimum=2, requires="residual_critic", defines_network=True
    )
    block_count: int = setting(
        1,
        "The number of residual blocks in a critic",
        key="critic_blocks",
        minimum=1,
        requires="residual_critic",
        defines_network=True,
    )
    frequency_count: int = setting(
        0,
        "The number of octaves of sines and cosines in which a critic sees each real action value",
        key="critic_octaves",
        maximum=8,
        requires="residual_critic",
        defines_network=True,
    )


class MultiPassCritic(nn.Module):
    """Has one output per action type, which sees only that type's parameters (Bester et al., 2019).

    Types that take the same parameters share a pass. A continuous action space counts as one type.
    """

    pass_masks: Tensor
    output_indices: Tensor

    def __init__(self, feature_size: int, encode_params: "ParameterEncoder", make_layers: MLPFactory) -> None:
        super().__init__()
        self.encode_params = encode_params
        rows = encode_params.mask_rows
        self.type_count = len(rows)
        distinct_rows = list(dict.fromkeys(rows))
        indices = [distinct_rows.index(row) * self.type_count + index for index, row in enumerate(rows)]
        register_constants(self, pass_masks=torch.tensor(distinct_rows).float(), output_indices=torch.tensor(indices))
        self.layers = make_layers(feature_size + encode_params.size, self.type_count)

    def forward(self, features: Tensor, action_type: Tensor, params: Tensor) -> Tensor:
        if self.type_count == 1:
            return self.compute_all_values(features, params)[..., 0]
        params = self.encode_params(params, self.encode_params.parameter_mask[action_type])
        outputs = self.layers(torch.cat([features, params], 1)).view(-1, len(features), self.type_count)
        return outputs.gather(2, action_type.expand(len(outputs), -1)[..., None])[..., 0]

    def compute_all_values(self, features: Tensor, params: Tensor) -> Tensor:
        """Return [C, N, types]."""
        batch_size, pass_count = features.shape[0], len(self.pass_masks)
        if pass_count == 1:
            outputs = self.layers(torch.cat([features, self.encode_params(params, self.pass_masks)], 1))
            return outputs.view(-1, batch_size, self.type_count)
        pass_params = self.encode_params(params.unsqueeze(1), self.pass_masks)
        inputs = torch.cat([features.unsqueeze(1).expand(-1, pass_count, -1), pass_params], -1)
        outputs = self.layers(inputs.flatten(0, 1)).view(-1, batch_size, pass_count * self.type_count)
        return outputs.index_select(2, self.output_indices)


class SelectedActionCritic(nn.Module):
    """Takes the chosen type and only its parameters, so unused parameters add no noise and get no gradient."""

    def __init__(self, feature_size: int, encode_params: "ParameterEncoder", make_layers: MLPFactory) -> None:
        super().__init__()
        self.type_count = len(encode_params.parameter_mask)
        self.encode_params = encode_params
        self.layers = make_layers(feature_size + self.type_count + encode_params.size, 1)

    def forward(self, features: Tensor, action_type: Tensor, params: Tensor) -> Tensor:
        params = self.encode_params(params, self.encode_params.parameter_mask[action_type])
        one_hot = nn.functional.one_hot(action_type, self.type_count)
        return self.layers(torch.cat([features, one_hot, params], 1)).view(-1, len(features))

    def compute_all_values(self, features: Tensor, params: Tensor) -> Tensor:
        """Return [C, N, types]."""
        types = torch.arange(self.type_count, device=features.device).repeat(len(features))
        features, params = (tensor.repeat_interleave(self.type_count, 0) for tensor in (features, params))
        return self(features, types, params).unflatten(1, (-1, self.type_count))


class FullActionCritic(nn.Module):
    """The critic of Hausknecht and Stone (2016), which takes the scores of all types and all parameters."""

    def __init__(self, feature_size: int, action_size: int, make_layers: MLPFactory) -> None:
        super().__init__()
        self.layers = make_layers(feature_size + action_size, 1)

    def forward(self, features: Tensor, action_type: Tensor | None, action: Tensor) -> Tensor:
        return self.layers(torch.cat([features, action], 1)).view(-1, len(features))


class ParameterEncoder(nn.Module):
    """Encodes parameters for a critic. With `is_periodic`, sines and cosines make the angles −180° and 180° equal.

    Fourier features at `frequency_count` octaves let a small critic fit narrow peaks (Tancik et al., 2020).
    """

    parameter_mask: Tensor
    center: Tensor
    half_range: Tensor
    radians: Tensor
    frequencies: Tensor

    def __init__(self, network: Network, bounds: Bounds, is_periodic: bool, frequency_count: int = 0) -> None:
        super().__init__()
        low, high, actions = bounds.low, bounds.high, network.actions
        self.is_periodic = is_periodic
        self.size = len(low) * (1 + 2 * (is_periodic + frequency_count))
        self.mask_rows = actions.parameter_mask or ((True,) * len(low),) * max(actions.sizes, default=1)
        register_constants(
            self,
            parameter_mask=torch.tensor(self.mask_rows, dtype=torch.float32, device=low.device),
            center=(high + low) / 2,
            half_range=((high - low) / 2).clamp(min=1e-30),
            radians=network.is_angle * math.pi,
            frequencies=math.pi * 2.0 ** torch.arange(frequency_count),
        )

    def forward(self, params: Tensor, is_used: Tensor) -> Tensor:
        scaled = (params - self.center) / self.half_range * is_used
        parts = [2 * scaled]
        if self.is_periodic:
            angles = scaled * self.radians
            parts += [2 * angles.sin(), 1 - angles.cos()]
        if len(self.frequencies):
            phases = (scaled.unsqueeze(-1) * self.frequencies).flatten(-2)
            parts += [phases.sin(), 1 - phases.cos()]
        return torch.cat(parts, -1)


class ResidualEnsemble(nn.Module):
    """Independent networks with pre-normalized residual blocks, as in SimBa (Lee et al., 2025). It returns [C, N, ·].

    The normalization bounds the outputs on unseen inputs, which keeps bootstrapping stable at high learning rates.
    """

    def __init__(self, input_size: int, output_size: int, settings: CriticSettings) -> None:
        super().__init__()
        count, width = settings.ensemble_size, settings.width
        self.ensemble_size, self.width = count, width
        self.input = _EnsembleLinear(count, input_size, width, 1.0)
        self.blocks = nn.ModuleList(
            nn.Sequential(
                nn.LayerNorm(width, elementwise_affine=False),
                _EnsembleLinear(count, width, _EXPANSION * width, math.sqrt(2)),
                nn.ReLU(inplace=True),
                _EnsembleLinear(count, _EXPANSION * width, width, math.sqrt(2)),
            )
            for _ in range(settings.block_count)
        )
        self.output = _EnsembleLinear(count, width, output_size, 0.1)

    def forward(self, inputs: Tensor) -> Tensor:
        hidden = self.input(inputs.expand(self.ensemble_size, -1, -1))
        for block in self.blocks:
            hidden = hidden + block(hidden)
        return self.output(layer_norm(hidden, (self.width,)))


class _EnsembleLinear(nn.Module):
    def __init__(self, count: int, input_size: int, output_size: int, gain: float) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(count, input_size, output_size) * gain / math.sqrt(input_size))
        self.bias = nn.Parameter(torch.zeros(count, 1, output_size))

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, inputs, self.weight)
