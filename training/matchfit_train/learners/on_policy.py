"""PPO (Schulman et al., 2017) and A2C (Mnih et al., 2016), for any action head, with or without recurrent state."""

from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor

from matchfit.errors import MatchfitError
from matchfit_train.buffers.rollout import Rollout
from matchfit_train.buffers.sequences import SequenceBatch
from matchfit_train.config.settings import SettingValues, read_settings, setting
from matchfit_train.cuda_graphs import make_graphed
from matchfit_train.encoders.observation import ObservationEncoder
from matchfit_train.learners.base import Learner, UpdateSettings
from matchfit_train.learners.losses import compute_clipped_surrogate
from matchfit_train.learners.optimizers import OPTIMIZERS
from matchfit_train.learners.process import LearnerProcess, can_fork
from matchfit_train.learners.returns import compute_gae
from matchfit_train.networks.actor_critic import ActorCritic, Prediction
from matchfit_train.networks.base import PolicyOutput
from matchfit_train.networks.distributions import Distribution
from matchfit_train.networks.heads import BarrierSettings
from matchfit_train.networks.recurrent import validate_recurrent_settings
from matchfit_train.schedules import Progress, adapt_learning_rate_factor, compute_linear_decay
from matchfit_train.spaces import Spaces
from matchfit_train.tensors import TensorDict, flatten_time, map_tensors

_SHARPENED_INTERVAL = 4  # One environment in this many uses `sharpness`.


@dataclass(frozen=True)
class OnPolicySettings:
    objective: Literal["ppo", "a2c"] = setting("ppo", "The clipped surrogate, or the plain policy gradient")
    learning_rate: float = setting(1e-3, "The initial learning rate", key="rate")
    adam_epsilon: float = setting(1e-5, "The constant in the denominator of Adam's update", minimum=1e-12)
    epochs: int = setting(3, "The number of passes over each rollout", minimum=1)
    overlap: bool = setting(False, "Learn from each rollout while the next is collected, on a second core if possible")
    gae_lambda: float = setting(0.95, "The λ of generalized advantage estimation", maximum=1)
    clip_range: float = setting(0.2, "The clip range of the probability ratio", key="clip", requires="objective=ppo")
    target_kl: float = setting(0.0, "Lower the learning rate while the KL divergence exceeds this; 0 disables that")
    entropy_weight: float = setting(0.01, "The initial weight of the entropy bonus", key="entropy")
    final_entropy_fraction: float = setting(
        0.1, "That weight decays linearly to this fraction", key="final_entropy_share", maximum=1, requires="entropy"
    )
    value_weight: float = setting(0.5, "The weight of the value loss")
    normalize_advantages: bool = setting(True, "Standardize each rollout's advantages", key="normalise_advantages")
    advantage_floor: float = setting(
        0.0,
        "Added to their standard deviation, so that noise on a solved task is not amplified",
        requires="normalise_advantages",
    )
    sequence_length: int = setting(
        8, "The steps of backpropagation through time", key="recurrence", minimum=1, requires="attention or lstm"
    )


@dataclass(frozen=True)
class SharpnessSettings:
    sharpness: float = setting(
        1.0, "The multiplier of the logits in every fourth environment, which then acts almost greedily", minimum=1
    )


class OnPolicyLearner(Learner):
    """Override `objective` to change the policy loss."""

    network: ActorCritic

    def __init__(self, network: ActorCritic, settings: SettingValues, device: torch.device) -> None:
        super().__init__(network, settings, device)
        self.settings = read_settings(OnPolicySettings, settings)
        self.barrier_settings = read_settings(BarrierSettings, settings)
        optimizer_class = OPTIMIZERS[self.update_settings.optimizer]
        self.optimizer = optimizer_class(network, self.update_settings.max_grad_norm, eps=self.settings.adam_epsilon)
        self.learning_rate_factor = 1.0
        self.sequence_length = self.settings.sequence_length if network.state_shapes else 1
        # Without this the policy can depend on sampling, and its greedy action then performs poorly.
        sharpness = read_settings(SharpnessSettings, settings).sharpness
        is_sharpened = (torch.arange(self.run_settings.num_envs, device=device) + 1) % _SHARPENED_INTERVAL == 0
        self._sharpness = {"sharpness": torch.where(is_sharpened, sharpness, 1.0)} if sharpness > 1 else {}
        self._entropy_weight = torch.full((), self.settings.entropy_weight, device=device)
        self._barrier_weight = torch.zeros((), device=device)
        self._update_minibatch = make_graphed(self.update_minibatch, device, network.is_static)
        self._pending: tuple[SequenceBatch, Progress] | None = None  # With `overlap`, the update in progress.
        self._process: LearnerProcess | None = None

    @staticmethod
    def get_settings_classes(spaces: Spaces) -> tuple[type, ...]:
        sharpness = (SharpnessSettings,) if spaces.actions.sizes else ()
        return UpdateSettings, OnPolicySettings, *ActorCritic.get_settings_classes(spaces), *sharpness

    @staticmethod
    def build_network(encoder: ObservationEncoder, spaces: Spaces, settings: SettingValues) -> ActorCritic:
        return ActorCritic(encoder, spaces, settings)

    @staticmethod
    def validate_settings(settings: SettingValues) -> None:
        validate_recurrent_settings(settings)
        length, rollout, batch = settings.get("recurrence", 1), settings["rollout"], settings["batch"]
        if rollout % length or batch % length:
            raise MatchfitError(f"recurrence = {length} must divide both rollout = {rollout} and batch = {batch}")

    def select_action(self, observation: TensorDict, state: TensorDict) -> PolicyOutput:
        prediction = self.network(observation, state)
        distribution = self._get_behavior_distribution(prediction, observation, self._sharpness)
        action = distribution.sample()
        fields = {"value": prediction.value, "action": action, "log_prob": distribution.log_prob(action)}
        env_action = self.network.undo_reflection(self.network.head.to_outputs(action), observation)
        return PolicyOutput(env_action, fields | self._sharpness, prediction.state)

    def learn(self, rollout: Rollout, progress: Progress) -> dict[str, float]:
        if self.network.needs_calibration():  # The first rollout only provides the observation statistics.
            self.network.update_statistics(flatten_time(rollout.observations))
            return {}
        batch = self.make_batch(rollout)
        if not self.settings.overlap:
            metrics = self.run_epochs(batch, self._get_schedule_values(progress))
        else:  # The behavior policy is one iteration old. PPO's ratio is relative to it, which corrects for that.
            metrics = self._process.finish_update() if self._process else {}
        self.optimizer.raise_if_diverged()
        if metrics and self.settings.target_kl:
            kl, target_kl = metrics.pop("last_kl"), self.settings.target_kl
            self.learning_rate_factor = adapt_learning_rate_factor(self.learning_rate_factor, kl, target_kl)
        # Updating the statistics any earlier would move PPO's first ratio away from 1.
        self.network.update_statistics(flatten_time(rollout.observations))
        if self.settings.overlap:
            self._start_update(batch, progress)
        return {name: value for name, value in metrics.items() if name.startswith("train/")}

    @torch.no_grad()
    def make_batch(self, rollout: Rollout) -> SequenceBatch:
        """Add advantages, value targets and sample weights to the rollout's fields."""
        gamma, fields = self.run_settings.gamma, dict(rollout.fields)
        # Shaping by a constant potential lowers every value, and keeps the optimal policy (Ng et al., 1999).
        rewards = (rollout.reward - (1 - gamma * ~rollout.terminated) * rollout.value_offset) * rollout.reward_scale
        if rollout.final_observations:  # A time limit is not part of the task, so bootstrap (Pardo et al., 2018).
            rewards[rollout.truncated] += gamma * self.network(rollout.final_observations, rollout.final_states).value
        next_value = self.network(rollout.next_observation, rollout.next_state).value
        values = torch.cat([fields.pop("value"), next_value[None]])
        advantages = compute_gae(rewards, values, rollout.done, gamma, self.settings.gae_lambda)
        fields["target"] = advantages + values[:-1]
        fields["weight"] = weights = (~rollout.is_autoreset_step).float()
        if self.settings.normalize_advantages:
            count = weights.sum().clamp(min=1)
            advantages = advantages - (advantages * weights).sum() / count
            deviation = ((advantages.square() * weights).sum() / count).sqrt()
            advantages = advantages / (deviation + self.settings.advantage_floor + 1e-8)
        rollout = rollout._replace(initial_state=self.network.exclude_frames(rollout.initial_state))
        return SequenceBatch.from_rollout(rollout, fields | {"advantage": advantages}, self.sequence_length)

    def run_epochs(self, batch: SequenceBatch, schedule_values: TensorDict) -> dict[str, float]:
        """Update the network on shuffled minibatches, and return the mean metrics of the last epoch."""
        self.optimizer.learning_rate.copy_(schedule_values["learning_rate"])
        self._entropy_weight.copy_(schedule_values["entropy_weight"])
        self._barrier_weight.copy_(schedule_values["barrier_weight"])
        generator = torch.Generator(self.device).manual_seed(int(schedule_values["seed"]))
        for _ in range(self.settings.epochs):
            order = torch.randperm(batch.sequence_count, generator=generator, device=self.device)
            minibatches = order.split(self.update_settings.batch_size // self.sequence_length)
            results = [self._update_minibatch(batch.select_sequences(indices)) for indices in minibatches]
        return self._compute_metrics(results) | {"train/learning_rate": schedule_values["learning_rate"].item()}

    def update_minibatch(self, minibatch: SequenceBatch) -> TensorDict:
        """Take one gradient step, and return the terms of its metrics."""
        observation, fields = flatten_time(minibatch.observations), flatten_time(minibatch.fields)
        weights = fields["weight"] / len(fields["weight"])
        prediction = self.network(observation, minibatch.state, minibatch.fields["is_first"])

        distribution = self._get_behavior_distribution(prediction, observation, fields)
        log_ratio = distribution.log_prob(fields["action"]) - fields["log_prob"]
        policy_loss = -self.objective(log_ratio, fields["advantage"]) @ weights
        value_loss = (prediction.value - fields["target"]).square() @ weights
        entropy = prediction.distribution.entropy() @ weights

        loss = policy_loss + self.settings.value_weight * value_loss - self._entropy_weight * entropy  # Equation 9.
        loss = loss + self.network.compute_auxiliary_loss(prediction, observation, weights)
        if self.barrier_settings.barrier_weight:
            loss = loss + self._barrier_weight * prediction.distribution.compute_log_barrier().mean()
        self.optimizer.step(loss)
        return {
            "losses": torch.stack([policy_loss, value_loss, -entropy]).detach(),
            "log_ratio": log_ratio.detach(),
            "target": fields["target"],
            "value": prediction.value.detach(),
        }

    def objective(self, log_ratio: Tensor, advantages: Tensor) -> Tensor:
        """Return the quantity to maximize for each sample.

        Args:
            log_ratio: log π(a|s) minus the behavior policy's log probability, [N].
            advantages: The advantage estimates, [N].
        """
        if self.settings.objective == "a2c":  # The gradient is A ∇ log π, since the behavior policy is constant.
            return log_ratio * advantages
        return compute_clipped_surrogate(log_ratio, advantages, self.settings.clip_range)

    def get_components(self) -> dict[str, Any]:
        return {"network": self.network, "optimizer": self.optimizer}

    def state_dict(self) -> dict[str, Any]:
        state = super().state_dict() | {"learning_rate_factor": self.learning_rate_factor}
        if self._pending:
            state["pending"] = {"batch": self._pending[0]._asdict(), "progress": list(self._pending[1])}
        return state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.learning_rate_factor = state["learning_rate_factor"]
        if pending := state.get("pending"):
            batch = map_tensors(lambda tensor: tensor.to(self.device), SequenceBatch(**pending["batch"]))
            self._start_update(batch, Progress(*pending["progress"]))

    def close(self) -> None:
        if self._process:
            self._process.close()

    def _start_update(self, batch: SequenceBatch, progress: Progress) -> None:
        if not self._process:
            # A subclass may change state that the child process would not return, so it learns in this process.
            should_fork = can_fork(self.device) and type(self) is OnPolicyLearner
            saved_names = self.network.state_dict().keys()
            statistics = [buffer for name, buffer in self.network.named_buffers() if name in saved_names]
            self._process = LearnerProcess(self.run_epochs, [*self.optimizer.list_state(), *statistics], should_fork)
        self._pending = batch, progress
        self._process.start_update(batch, self._get_schedule_values(progress))

    def _get_schedule_values(self, progress: Progress) -> TensorDict:
        """Return the current learning rate and loss weights, and the seed of the minibatch permutations."""
        settings, barrier = self.settings, self.barrier_settings
        entropy_decay = compute_linear_decay(progress.fraction, settings.final_entropy_fraction)
        barrier_decay = compute_linear_decay(progress.fraction, barrier.final_barrier_fraction)
        values = {
            "learning_rate": self.learning_rate_factor * self.compute_learning_rate(settings.learning_rate, progress),
            "entropy_weight": settings.entropy_weight * entropy_decay,
            "barrier_weight": barrier.barrier_weight
            * barrier_decay
            * progress.get_convergence_ramp(barrier.start_ratio),
            "seed": progress.steps,
        }
        return {name: torch.tensor(value) for name, value in values.items()}

    def _get_behavior_distribution(
        self, prediction: Prediction, observation: TensorDict, fields: TensorDict
    ) -> Distribution:
        if not self._sharpness:
            return prediction.distribution
        return self.network.sharpen_distribution(prediction, observation, fields["sharpness"])

    def _compute_metrics(self, results: list[TensorDict]) -> dict[str, float]:
        """Return the metrics of an epoch as Stable-Baselines3 defines them, and the last minibatch's KL divergence."""
        log_ratio, targets, values = (
            torch.cat([result[name] for result in results]) for name in ("log_ratio", "target", "value")
        )
        policy_loss, value_loss, entropy_loss = torch.stack([result["losses"] for result in results]).mean(0)
        metrics = {
            "train/policy_gradient_loss": policy_loss,
            "train/value_loss": value_loss,
            "train/entropy_loss": entropy_loss,
            "train/approx_kl": (log_ratio.expm1() - log_ratio).mean(),
            "train/clip_fraction": (log_ratio.expm1().abs() > self.settings.clip_range).float().mean(),
            "train/explained_variance": 1 - (targets - values).var(correction=0) / targets.var(correction=0),
            "last_kl": results[-1]["log_ratio"].square().mean() / 2,
        }
        return dict(zip(metrics, torch.stack(list(metrics.values())).tolist(), strict=True))
