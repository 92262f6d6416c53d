"""The interface of a learner."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Literal

import torch

from matchfit.policy.base import Closeable
from matchfit_train.buffers.rollout import Rollout
from matchfit_train.config.settings import RunSettings, SettingValues, read_settings, setting
from matchfit_train.encoders.observation import ObservationEncoder
from matchfit_train.networks.base import Network, PolicyOutput
from matchfit_train.schedules import Progress, compute_linear_decay
from matchfit_train.spaces import Spaces
from matchfit_train.tensors import TensorDict


@dataclass(frozen=True)
class UpdateSettings:
    optimizer: Literal["adam", "muon"] = setting(
        "adam", "The optimizer. Muon updates the large matrices and uses Adam for other weights", key="optimiser"
    )
    batch_size: int = setting(1024, "The number of samples in one gradient step", key="batch", minimum=1)
    max_grad_norm: float = setting(0.5, "The norm to which gradients are clipped", minimum=1e-12)
    final_learning_rate_fraction: float = setting(
        0.02, "Learning rates decay linearly to this fraction of their initial value", key="final_rate_share", maximum=1
    )
    averaging_fraction: float = setting(
        0.0, "The exported weights are averaged over about this last fraction of the run", key="averaging", maximum=1
    )


class Learner(Closeable, ABC):
    """Selects actions for the collector and updates `network` from its rollouts. It never steps an environment.

    Args:
        network: The result of `build_network`, on `device`.
        settings: The run's settings.
        device: Where the updates run.
    """

    def __init__(self, network: Network, settings: SettingValues, device: torch.device) -> None:
        self.network = network
        self.device = device
        self.run_settings = read_settings(RunSettings, settings)
        self.update_settings = read_settings(UpdateSettings, settings)

    @staticmethod
    @abstractmethod
    def get_settings_classes(spaces: Spaces) -> tuple[type, ...]:
        """Return the settings dataclasses of this learner and its network."""

    @staticmethod
    @abstractmethod
    def build_network(encoder: ObservationEncoder, spaces: Spaces, settings: SettingValues) -> Network:
        """Return the network that is trained and exported."""

    @staticmethod
    def validate_settings(settings: SettingValues) -> None:
        """Raise `MatchfitError` for settings that are inconsistent with each other."""

    def set_progress(self, progress: Progress) -> None:
        """Update any exploration schedule before a rollout."""

    @abstractmethod
    def select_action(self, observation: TensorDict, state: TensorDict) -> PolicyOutput:
        """Return an exploratory action for each environment. This must not branch on a tensor's value."""

    @abstractmethod
    def learn(self, rollout: Rollout, progress: Progress) -> dict[str, float]:
        """Update the network and return metrics. The rollout's tensors must be copied if they are retained."""

    @abstractmethod
    def get_components(self) -> dict[str, Any]:
        """Return the objects that a checkpoint stores, each of which has `state_dict` and `load_state_dict`."""

    def end_episodes(self) -> None:
        """Handle a restart of the environments, after which the next rollout does not continue the last one."""

    def state_dict(self) -> dict[str, Any]:
        return {name: component.state_dict() for name, component in self.get_components().items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, component in self.get_components().items():
            component.load_state_dict(state[name])

    def compute_learning_rate(self, initial_rate: float, progress: Progress) -> float:
        return initial_rate * compute_linear_decay(progress.fraction, self.update_settings.final_learning_rate_fraction)
