"""The base of learners that train from a replay buffer."""

import itertools
from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from matchfit.errors import MatchfitError
from matchfit_train.buffers.replay import ReplayBatch, ReplayBuffer
from matchfit_train.buffers.rollout import Rollout
from matchfit_train.config.settings import SettingValues, read_settings, setting
from matchfit_train.cuda_graphs import make_graphed
from matchfit_train.learners.base import Learner
from matchfit_train.learners.optimizers import OPTIMIZERS, Adam
from matchfit_train.networks.base import Network
from matchfit_train.schedules import Progress
from matchfit_train.tensors import TensorDict, flatten_time


@dataclass(frozen=True)
class OffPolicySettings:
    actor_learning_rate: float = setting(3e-4, "The initial learning rate of the actor", key="actor_rate")
    critic_learning_rate: float = setting(
        1e-3, "The initial learning rate of the critic and encoder", key="critic_rate"
    )
    beta1: float = setting(0.9, "Adam's decay rate for the first-moment estimate", maximum=0.9999)
    adam_epsilon: float = setting(1e-8, "The constant in the denominator of Adam's update", minimum=1e-12)
    tau: float = setting(0.02, "The fraction by which target networks move per update", maximum=1)
    target_interval: int = setting(
        1, "Target networks move after this many updates, and after an iteration's last", key="target_every", minimum=1
    )
    capacity: int = setting(500_000, "The steps in the replay buffer, limited to 1 GiB", key="replay", minimum=1)
    learning_starts: int = setting(20_000, "The number of steps before the first update")
    update_count: int = setting(1, "The number of updates after each rollout", key="updates", minimum=1)
    n_step: int = setting(1, "The number of rewards in a target before it bootstraps", minimum=1)
    monte_carlo_weight: float = setting(
        0.0, "The weight of the episode's actual return in the target", key="monte_carlo", maximum=1
    )
    timeout_terminates: bool = setting(False, "Treat a time limit as termination", key="timeout_ends")


class OffPolicyLearner(Learner):
    """The critic's loss trains the encoder and the actor's does not, as in DrQ-v2 (Yarats et al., 2022).

    Args:
        network: Has the attribute `actor`. The critic's loss trains its `encoder` and any `core`.
        critic: The action-value network.
        settings: The run's settings.
        device: Where the updates run.
    """

    def __init__(self, network: Network, critic: nn.Module, settings: SettingValues, device: torch.device) -> None:
        super().__init__(network, settings, device)
        self.settings = read_settings(OffPolicySettings, settings)
        self.critic: Any = critic.to(device)
        shared_modules = {name: module for name, module in network.named_children() if name in ("encoder", "core")}
        critic_modules = nn.ModuleDict({"critic": self.critic} | shared_modules)
        self.actor_optimizer = self._make_optimizer(network.get_submodule("actor"))
        self.critic_optimizer = self._make_optimizer(critic_modules)
        self.target_critic = self.critic_optimizer.make_target(critic_modules)["critic"]
        self.replay = ReplayBuffer(self.settings.capacity, self.run_settings.gamma, self.settings.n_step, device)
        self._run_updates = make_graphed(self.run_updates, device, network.is_static)

    @staticmethod
    def validate_settings(settings: SettingValues) -> None:
        if settings["replay"] < (minimum := settings["envs"] * (settings["n_step"] + 2)):
            raise MatchfitError(f"replay = {settings['replay']} is too small; give envs × (n_step + 2) = {minimum}")

    @abstractmethod
    def compute_next_values(self, batch: ReplayBatch) -> torch.Tensor:
        """Return the target networks' value of each next observation."""

    @abstractmethod
    def update_networks(self, batch: ReplayBatch, targets: torch.Tensor, update_index: int) -> TensorDict:
        """Update the critic and the actor, and return scalar metrics. `update_index` restarts at each rollout."""

    def learn(self, rollout: Rollout, progress: Progress) -> dict[str, float]:
        settings = self.settings
        self.network.encoder.update_statistics(flatten_time(rollout.observations))
        if settings.timeout_terminates:
            truncated = torch.zeros_like(rollout.truncated)
            rollout = rollout._replace(terminated=rollout.done, truncated=truncated, final_observations={})
        self.replay.add_rollout(rollout)
        if settings.monte_carlo_weight:
            self.replay.compute_monte_carlo_returns(rollout.done)
        if progress.steps < settings.learning_starts or self.replay.written_count <= settings.n_step:
            return {}
        learning_rate = self.compute_learning_rate(settings.critic_learning_rate, progress)
        self.critic_optimizer.learning_rate.fill_(learning_rate)
        self.actor_optimizer.learning_rate.fill_(self.compute_learning_rate(settings.actor_learning_rate, progress))
        samples = self.replay.sample(settings.update_count * self.update_settings.batch_size)
        metrics = self._run_updates(samples.scale_rewards(rollout.reward_scale))
        self.actor_optimizer.raise_if_diverged()
        self.critic_optimizer.raise_if_diverged()
        return {name: value.item() for name, value in metrics.items()} | {"train/learning_rate": learning_rate}

    def run_updates(self, samples: ReplayBatch) -> TensorDict:
        """Run one update for each batch in `samples`, and return the last one's metrics."""
        batch_size, update_indices = self.update_settings.batch_size, itertools.count()
        metrics: TensorDict = {}
        for group in samples.split_rows(batch_size * self.settings.target_interval):
            batches = group.split_rows(batch_size)
            for batch, targets in zip(batches, self.compute_targets(group).split(batch_size), strict=True):
                metrics |= self.update_networks(batch, targets, next(update_indices))
            self.update_targets(1 - (1 - self.settings.tau) ** len(batches))
        return metrics

    def update_critic(
        self, values: torch.Tensor, targets: torch.Tensor, is_valid: torch.Tensor, weight: float = 1.0
    ) -> torch.Tensor:
        """Take a gradient step on `weight` times the mean squared error of `values` [C, N], and return that error."""
        errors = (values.detach() - targets) * is_valid
        self.critic_optimizer.step(values, errors * (2 * weight / len(targets)))
        return errors.square().mean()

    def update_targets(self, tau: float) -> None:
        self.critic_optimizer.update_target(tau)

    @torch.no_grad()
    def compute_targets(self, batch: ReplayBatch) -> torch.Tensor:
        """y = r + γ Q′(s′, μ′(s′)) (Lillicrap et al., 2016), over n steps."""
        targets = batch.returns + batch.discount * self.compute_next_values(batch)
        if not self.settings.monte_carlo_weight:
            return targets
        mixed = targets.lerp(batch.monte_carlo_returns, self.settings.monte_carlo_weight)
        return torch.where(batch.monte_carlo_returns.isnan(), targets, mixed)

    def get_components(self) -> dict[str, Any]:
        names = ("network", "critic", "target_critic", "actor_optimizer", "critic_optimizer", "replay")
        return {name: getattr(self, name) for name in names}

    def end_episodes(self) -> None:
        self.replay.end_episodes()

    def _make_optimizer(self, module: nn.Module) -> Adam:
        optimizer_class, settings = OPTIMIZERS[self.update_settings.optimizer], self.settings
        return optimizer_class(module, self.update_settings.max_grad_norm, settings.beta1, settings.adam_epsilon)
