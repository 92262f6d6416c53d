"""SAC's network: an encoder, an optional recurrent core, and an actor with a squashed Gaussian for real values."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from matchfit.envs.spaces.actions import ActionSpec
from matchfit_train.config.settings import SettingValues, read_settings, setting
from matchfit_train.encoders.observation import ObservationEncoder
from matchfit_train.networks.base import MLP, Bounds, Network, apply_mask, initialize_orthogonal
from matchfit_train.networks.recurrent import RecurrentCore, RecurrentSettings
from matchfit_train.tensors import TensorDict

_MIN_LOG_STD, _MAX_LOG_STD = -7.0, 1.0
_LOG_STD_OFFSET = 1.5  # With it, an output of 0 gives nearly uniform actions.


@dataclass(frozen=True)
class StochasticSettings:
    hidden_sizes: tuple[int, ...] = setting(
        (128, 128), "The widths of the actor's hidden layers", key="hidden", defines_network=True
    )


class ActorOutput(NamedTuple):
    logits: Tensor  # [N, types]. A continuous action space has one type.
    mean: Tensor  # [N, values], before the tanh.
    log_std: Tensor


class StochasticNetwork(Network):
    def __init__(self, encoder: ObservationEncoder, actions: ActionSpec, values: SettingValues) -> None:
        super().__init__(encoder, actions)
        self.bounds = Bounds(actions)
        self.bounds.validate_finite()
        self.core = RecurrentCore(encoder.size, encoder.is_embedding, read_settings(RecurrentSettings, values))
        self.state_shapes = self.core.state_shapes
        self.output_sizes = [max(actions.sizes, default=1), len(actions.low), len(actions.low)]
        sizes = [self.core.size, *read_settings(StochasticSettings, values).hidden_sizes, sum(self.output_sizes)]
        self.actor = initialize_orthogonal(MLP(sizes, lambda: nn.ReLU(inplace=True)), 0.01)

    def run_actor(self, features: Tensor, mask: Tensor | None) -> ActorOutput:
        logits, mean, raw_log_std = self.actor(features).split(self.output_sizes, 1)
        log_std = _MIN_LOG_STD + (_MAX_LOG_STD - _MIN_LOG_STD) * (raw_log_std + _LOG_STD_OFFSET).sigmoid()
        return ActorOutput(apply_mask(logits, mask), mean, log_std)

    def to_outputs(self, action_type: Tensor, params: Tensor) -> TensorDict:
        if not self.actions.sizes:
            return {"action": self.bounds.to_env(params).reshape(-1, *self.actions.shape)}
        outputs = {"action": action_type + self.actions.starts[0]}
        return outputs | ({"params": self.bounds.to_env(params)} if self.actions.outputs[1:] else {})

    def act(self, prepared: TensorDict, state: TensorDict) -> tuple[TensorDict, TensorDict]:
        features, state = self.core(self.encoder(prepared), state, None)
        logits, mean, log_std = self.run_actor(features, self.encoder.get_action_mask(prepared))
        outputs = self.to_outputs(logits.argmax(-1), mean.tanh())
        if self.actions.type == "continuous":
            outputs |= {"action_mean": mean, "action_std": log_std.exp()}
        return outputs | ({"logits": logits} if self.actions.type == "discrete" else {}), state

    def describe_outputs(self) -> dict[str, Any]:
        return {"squashed_bounds": [self.actions.low, self.actions.high]} if self.actions.type == "continuous" else {}


def sample_squashed_gaussian(mean: Tensor, log_std: Tensor) -> tuple[Tensor, Tensor]:
    """Return tanh of a reparameterized sample, and each value's log density (Haarnoja et al., 2018, equation 21)."""
    assert mean.shape == log_std.shape
    noise = torch.randn_like(mean)
    sample = torch.addcmul(mean, noise, log_std.exp())
    log_slope = 2 * (math.log(2) - sample - softplus(-2 * sample))  # log(1 − tanh²), without cancellation.
    return sample.tanh(), -0.5 * (noise.square() + math.log(2 * math.pi)) - log_std - log_slope
