"""The on-policy network: an encoder and a recurrent core, shared by an actor and a critic."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from matchfit.policy.base import LAST_ACTION
from matchfit_train.config.settings import SettingValues, read_settings, setting
from matchfit_train.encoders.normalizer import Normalizer
from matchfit_train.encoders.observation import ObservationEncoder
from matchfit_train.gridworld import is_gridworld
from matchfit_train.networks.base import MLP, Network, initialize_orthogonal, make_shortcut
from matchfit_train.networks.distributions import Distribution, Parameterized
from matchfit_train.networks.heads import HEADS
from matchfit_train.networks.odometry import POSE, POSE_INPUT, Odometry, OdometrySettings
from matchfit_train.networks.recurrent import RecurrentCore, RecurrentSettings
from matchfit_train.spaces import AUXILIARY_TARGET, GLOBAL_STATE, Spaces
from matchfit_train.tensors import TensorDict
from matchfit_train.wrappers.exploration import ExplorationSettings
from matchfit_train.wrappers.visit_counts import RECALL_TARGET_SIZE

_ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {"tanh": nn.Tanh, "relu": partial(nn.ReLU, inplace=True)}


@dataclass(frozen=True)
class ActorCriticSettings:
    hidden_sizes: tuple[int, ...] = setting(
        (64,), "The widths of the hidden layers of the actor, and of the critic", key="hidden", defines_network=True
    )
    activation: Literal["tanh", "relu"] = setting("tanh", "The activation of those layers", defines_network=True)
    shortcut: bool = setting(False, "Add a linear path around the actor's hidden layers", defines_network=True)
    value_gain: float = setting(0.1, "The scale of the initial weights of the critic's output layer")
    bfloat16: bool = setting(False, "Multiply large batches in bfloat16 where that is faster")


@dataclass(frozen=True)
class CentralCriticSettings:
    central_critic: bool = setting(False, "Give the critic the global state as well", defines_network=True)


@dataclass(frozen=True)
class DistillationSettings:
    distillation_weight: float = setting(
        0.0,
        "The weight of a loss that imitates a shipped agent or the scripted attackers",
        key="distillation",
        requires="mixed_line_ups",
    )


class Prediction(NamedTuple):
    """The network's outputs for T × B rows, and the state after the last step."""

    distribution: Distribution
    value: Tensor
    features: Tensor
    head_input: Tensor
    state: TensorDict


class ActorCritic(Network):
    def __init__(self, encoder: ObservationEncoder, spaces: Spaces, values: SettingValues) -> None:
        super().__init__(encoder, spaces.actions)
        settings = read_settings(ActorCriticSettings, values)
        self.global_state_size = spaces.global_state_size * read_settings(CentralCriticSettings, values).central_critic
        self.core = RecurrentCore(encoder.size, encoder.is_embedding, read_settings(RecurrentSettings, values))
        self.state_shapes = self.core.state_shapes
        is_normalized = self.global_state_size and spaces.domain != "hfo"  # HFO's global state is scaled already.
        self.global_state_normalizer = Normalizer(self.global_state_size) if is_normalized else None
        odometry = read_settings(OdometrySettings, values)
        self.odometry = Odometry(spaces.inputs[0], encoder.size, odometry) if odometry.odometry else None
        head_class = HEADS[spaces.actions.type]
        self.head = head_class.from_settings(spaces.actions, read_settings(head_class.Settings, values))
        make_mlp = partial(MLP, activation=_ACTIVATIONS[settings.activation], bfloat16=settings.bfloat16)
        self.actor = initialize_orthogonal(make_mlp([self.core.size, *settings.hidden_sizes, self.head.size]), 0.01)
        critic = make_mlp([self.core.size + self.global_state_size, *settings.hidden_sizes, 1])
        self.critic = initialize_orthogonal(critic, settings.value_gain)
        self.shortcut = make_shortcut(self.core.size, self.head.size) if settings.shortcut else None
        self.distillation_weight = read_settings(DistillationSettings, values).distillation_weight
        self.recall_weight = read_settings(ExplorationSettings, values).recall_weight
        self.recall = nn.Linear(self.core.size, RECALL_TARGET_SIZE) if self.recall_weight else None

    @staticmethod
    def get_settings_classes(spaces: Spaces) -> tuple[type, ...]:
        odometry = (OdometrySettings,) if is_gridworld(spaces) else ()
        central_critic = (CentralCriticSettings,) if spaces.global_state_size else ()
        distillation = (DistillationSettings,) if spaces.domain == "hfo" else ()
        head = HEADS[spaces.actions.type].Settings
        return ActorCriticSettings, RecurrentSettings, *odometry, head, *central_critic, *distillation

    def make_initial_state(self, batch_size: int) -> TensorDict:
        state = super().make_initial_state(batch_size)
        return state | (self.odometry.make_initial_state(batch_size) if self.odometry else {})

    def prepare(self, observation: TensorDict, state: TensorDict) -> tuple[TensorDict, TensorDict]:
        prepared, state = super().prepare(observation, state)
        prepared |= {name: observation[name] for name in (GLOBAL_STATE, AUXILIARY_TARGET) if name in observation}
        if self.odometry:
            prepared[POSE_INPUT], pose_state = self.odometry.update_pose(state, observation)
            state = state | {POSE: pose_state}
        return prepared, state

    def forward(self, prepared: TensorDict, state: TensorDict, is_first: Tensor | None = None) -> Prediction:
        """Run one step of B rows or, with `is_first` [T, B], T steps whose observations are [T × B, ...]."""
        features, state = self._compute_features(prepared, state, is_first)
        head_input = self._run_actor(features)
        distribution = self.head.make_distribution(head_input, self.encoder.get_action_mask(prepared))
        return Prediction(distribution, self._run_critic(features, prepared), features, head_input, state)

    def update_statistics(self, prepared: TensorDict) -> None:
        self.encoder.update_statistics(prepared)
        if self.global_state_normalizer:
            self.global_state_normalizer.update_statistics(prepared[GLOBAL_STATE])

    def sharpen_distribution(self, prediction: Prediction, prepared: TensorDict, sharpness: Tensor) -> Distribution:
        """Return the predicted distribution with each row's logits multiplied by `sharpness` [N]."""
        logit_count, head_input = sum(self.head.actions.sizes), prediction.head_input
        head_input = torch.cat([head_input[:, :logit_count] * sharpness[:, None], head_input[:, logit_count:]], 1)
        return self.head.make_distribution(head_input, self.encoder.get_action_mask(prepared))

    def compute_auxiliary_loss(self, prediction: Prediction, prepared: TensorDict, weights: Tensor) -> Tensor | float:
        """Return the head's regularizer plus any supervised loss, whose samples are weighted by `weights` [N]."""
        loss = self.head.compute_penalty(prediction.distribution)
        if self.distillation_weight and isinstance(prediction.distribution, Parameterized):
            imitation_losses = prediction.distribution.compute_imitation_loss(prepared[AUXILIARY_TARGET])
            return loss + self.distillation_weight * imitation_losses @ weights
        if not self.recall:
            return loss
        logits = self.recall(prediction.features)
        errors = binary_cross_entropy_with_logits(logits, prepared[AUXILIARY_TARGET], reduction="none")
        return loss + self.recall_weight * errors.sum(1) @ weights

    def act(self, prepared: TensorDict, state: TensorDict) -> tuple[TensorDict, TensorDict]:
        features, state = self._compute_features(prepared, state, None)
        outputs = self.head.select_greedy(self._run_actor(features), self.encoder.get_action_mask(prepared))
        if "logits" in outputs and not self.global_state_size:
            outputs["value"] = self.critic(features)[:, 0]
        return outputs, state

    def record_action(self, state: TensorDict, action: TensorDict) -> TensorDict:
        return state | {LAST_ACTION: action["action"]} if self.odometry else state

    def _compute_features(
        self, prepared: TensorDict, state: TensorDict, is_first: Tensor | None
    ) -> tuple[Tensor, TensorDict]:
        features = self.encoder(prepared)
        if self.odometry:
            features = features + self.odometry(prepared[POSE_INPUT])
        return self.core(features, state, is_first)

    def _run_critic(self, features: Tensor, prepared: TensorDict) -> Tensor:
        if self.global_state_size:
            global_state, normalizer = prepared[GLOBAL_STATE], self.global_state_normalizer
            features = torch.cat([features, normalizer(global_state) if normalizer else global_state], 1)
        return self.critic(features).squeeze(-1)

    def _run_actor(self, features: Tensor) -> Tensor:
        return self.actor(features) + self.shortcut(features) if self.shortcut else self.actor(features)
