"""Action heads, which turn an actor's output layer into a distribution, and a sample into the agent's outputs."""

import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from matchfit.envs.spaces.actions import ActionSpec
from matchfit_train.config.settings import NoSettings, setting
from matchfit_train.networks.base import Bounds, apply_mask
from matchfit_train.networks.distributions import (
    Categorical,
    Distribution,
    Gaussian,
    GaussianMixture,
    Parameterized,
    Product,
)
from matchfit_train.tensors import TensorDict, register_constants

_MIXTURE_LOG_STD_RANGE = (-7.0, 0.5)
_MIXTURE_SHIFT_GAIN = 0.3  # The means move slowly, so that they do not all collapse to one value.
_OUT_OF_BOUNDS_WEIGHT = 0.1


@dataclass(frozen=True)
class BarrierSettings:
    barrier_weight: float = setting(
        0.0, "The weight of a loss that keeps every action and mixture component in use", key="log_barrier"
    )
    final_barrier_fraction: float = setting(
        1.0,
        "That weight decays linearly to this fraction",
        key="final_barrier_share",
        maximum=1,
        requires="log_barrier",
    )
    start_ratio: float = setting(
        0.0,
        "That loss reaches its weight at this multiple of the steps to convergence; 0 is from the start",
        key="barrier_by",
        requires="log_barrier",
    )


@dataclass(frozen=True)
class GaussianSettings:
    initial_std: float = setting(0.3, "The initial standard deviation of real values, scaled to ±1", minimum=1e-3)


@dataclass(frozen=True)
class ParameterizedSettings(BarrierSettings, GaussianSettings):
    mixture: bool = setting(
        False, "Sample each parameter from a state-dependent Gaussian mixture", defines_network=True
    )
    component_count: int = setting(
        8,
        "The number of Gaussians per parameter",
        key="components",
        minimum=2,
        requires="mixture",
        defines_network=True,
    )


class Head(nn.Module):
    """Its input is [N, size]: the logits of every choice, followed by the parameters of the real values."""

    Settings: ClassVar[type] = NoSettings
    starts: Tensor

    def __init__(self, actions: ActionSpec, settings: Any) -> None:
        super().__init__()
        self.actions = actions
        self.size = sum(actions.sizes) + len(actions.low)
        register_constants(self, starts=torch.tensor(actions.starts, dtype=torch.int64))

    @classmethod
    def from_settings(cls, actions: ActionSpec, settings: Any) -> "Head":
        return cls(actions, settings)

    def make_distribution(self, head_input: Tensor, mask: Tensor | None) -> Distribution:
        raise NotImplementedError

    def select_greedy(self, head_input: Tensor, mask: Tensor | None) -> TensorDict:
        raise NotImplementedError

    def to_outputs(self, action: Tensor) -> TensorDict:
        """Convert a sample of the distribution to the agent's outputs."""
        return {"action": (action.long() + self.starts).reshape(-1, *self.actions.shape)}

    def compute_penalty(self, distribution: Any) -> Tensor | float:
        """Return a regularizer that is added to the loss."""
        return 0.0


class CategoricalHead(Head):
    Settings = BarrierSettings

    def make_distribution(self, head_input: Tensor, mask: Tensor | None) -> Distribution:
        return Categorical(apply_mask(head_input, mask))

    def select_greedy(self, head_input: Tensor, mask: Tensor | None) -> TensorDict:
        logits = apply_mask(head_input, mask)
        return {"action": logits.argmax(-1) + self.actions.starts[0], "logits": logits}


class MultiDiscreteHead(Head):
    def make_distribution(self, head_input: Tensor, mask: Tensor | None) -> Distribution:
        groups = apply_mask(head_input, mask).split(self.actions.sizes, 1)
        return Product([Categorical(logits) for logits in groups], [1] * len(groups))

    def select_greedy(self, head_input: Tensor, mask: Tensor | None) -> TensorDict:
        groups = apply_mask(head_input, mask).split(self.actions.sizes, 1)
        return self.to_outputs(torch.stack([logits.argmax(-1) for logits in groups], 1))


class ContinuousHead(Head):
    Settings: ClassVar[type] = GaussianSettings

    def __init__(self, actions: ActionSpec, settings: GaussianSettings) -> None:
        super().__init__(actions, settings)
        self.bounds = Bounds(actions)
        self.log_std = nn.Parameter(torch.full((len(actions.low),), math.log(settings.initial_std)))

    def make_distribution(self, head_input: Tensor, mask: Tensor | None) -> Distribution:
        return Gaussian(head_input, self.log_std)

    def select_greedy(self, head_input: Tensor, mask: Tensor | None) -> TensorDict:
        mean, std = self.bounds.scale_to_env(head_input), self.bounds.gain * self.log_std.exp()
        return self.to_outputs(head_input) | {"action_mean": mean, "action_std": std + 0 * mean}

    def to_outputs(self, action: Tensor) -> TensorDict:
        return {"action": self.bounds.to_env(action).reshape(-1, *self.actions.shape)}


class ParameterizedHead(ContinuousHead):
    Settings = ParameterizedSettings
    parameter_mask: Tensor

    def __init__(self, actions: ActionSpec, settings: ParameterizedSettings) -> None:
        super().__init__(actions, settings)
        (self.type_count,) = actions.sizes
        register_constants(self, parameter_mask=torch.tensor(actions.parameter_mask, dtype=torch.float32))

    @classmethod
    def from_settings(cls, actions: ActionSpec, settings: ParameterizedSettings) -> Head:
        return (MixtureHead if settings.mixture and actions.low else cls)(actions, settings)

    def make_distribution(self, head_input: Tensor, mask: Tensor | None) -> Distribution:
        choice = Categorical(apply_mask(head_input[:, : self.type_count], mask))
        return Parameterized(choice, self._make_params_distribution(head_input), self.parameter_mask)

    def select_greedy(self, head_input: Tensor, mask: Tensor | None) -> TensorDict:
        action_type = apply_mask(head_input[:, : self.type_count], mask).argmax(-1)
        return self._make_outputs(action_type, self._select_greedy_params(head_input))

    def to_outputs(self, action: Tensor) -> TensorDict:
        return self._make_outputs(action[:, 0].long(), action[:, 1 : 1 + len(self.actions.low)])

    def _make_params_distribution(self, head_input: Tensor) -> Gaussian | GaussianMixture:
        return Gaussian(head_input[:, self.type_count :], self.log_std)

    def _select_greedy_params(self, head_input: Tensor) -> Tensor:
        return head_input[:, self.type_count :]

    def _make_outputs(self, action_type: Tensor, params: Tensor) -> TensorDict:
        return {"action": action_type + self.actions.starts[0], "params": self.bounds.to_env(params)}


class MixtureHead(ParameterizedHead):
    """Each parameter's Gaussians start spread over its range. A single one would converge to the nearest optimum."""

    centers: Tensor

    def __init__(self, actions: ActionSpec, settings: ParameterizedSettings) -> None:
        super().__init__(actions, settings)
        self.shape = (3, len(actions.low), settings.component_count)  # Logits, means and log standard deviations.
        self.size = self.type_count + math.prod(self.shape)
        edge = 1 - 1 / settings.component_count
        register_constants(self, centers=torch.linspace(-edge, edge, settings.component_count))

    def compute_penalty(self, distribution: Any) -> Tensor:
        """All samples of a mean far outside its bounds are clipped to one value, so no other gradient corrects it."""
        means = distribution.params.mean
        excess = means - means.detach().clamp(self.bounds.low[:, None], self.bounds.high[:, None])
        return _OUT_OF_BOUNDS_WEIGHT * excess.square().sum((1, 2)).mean()

    def _make_params_distribution(self, head_input: Tensor) -> GaussianMixture:
        logits, means, log_std_offsets = self._split_mixture(head_input)
        return GaussianMixture(logits, means, (self.log_std[:, None] + log_std_offsets).clamp(*_MIXTURE_LOG_STD_RANGE))

    def _select_greedy_params(self, head_input: Tensor) -> Tensor:
        logits, means, _ = self._split_mixture(head_input)
        return means.gather(2, logits.argmax(2, keepdim=True))[:, :, 0]

    def _split_mixture(self, head_input: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        logits, shifts, log_std_offsets = head_input[:, self.type_count :].reshape(-1, *self.shape).unbind(1)
        return logits, self.centers + _MIXTURE_SHIFT_GAIN * shifts, log_std_offsets


class CompositeHead(Head):
    """Independent choices and real values, for a nested action space that has both."""

    Settings = GaussianSettings

    def __init__(self, actions: ActionSpec, settings: GaussianSettings) -> None:
        super().__init__(actions, settings)
        self.choices = MultiDiscreteHead(replace(actions, low=(), high=()), settings)
        self.values = ContinuousHead(replace(actions, shape=(len(actions.low),), sizes=(), starts=()), settings)

    def make_distribution(self, head_input: Tensor, mask: Tensor | None) -> Distribution:
        logits, means = head_input.split([self.choices.size, self.values.size], 1)
        parts = self.choices.make_distribution(logits, mask), self.values.make_distribution(means, None)
        return Product(parts, (len(self.actions.sizes), self.values.size))

    def select_greedy(self, head_input: Tensor, mask: Tensor | None) -> TensorDict:
        logits, means = head_input.split([self.choices.size, self.values.size], 1)
        return self.choices.select_greedy(logits, mask) | {"params": self.values.to_outputs(means)["action"]}

    def to_outputs(self, action: Tensor) -> TensorDict:
        choices, values = action.split([len(self.actions.sizes), self.values.size], 1)
        return self.choices.to_outputs(choices) | {"params": self.values.to_outputs(values)["action"]}


# By `ActionSpec.type`.
HEADS: dict[str, type[Head]] = {
    "discrete": CategoricalHead,
    "multi_discrete": MultiDiscreteHead,
    "continuous": ContinuousHead,
    "parameterized": ParameterizedHead,
    "composite": CompositeHead,
}
