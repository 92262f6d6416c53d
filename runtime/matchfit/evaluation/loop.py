"""The episode loop that checkpoint selection, `evaluate` and `play` share."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from matchfit.errors import MatchfitError
from matchfit.policy.base import Closeable, Policy
from matchfit.policy.signature import Tensors, select_rows

Observations = np.ndarray | Tensors  # A dictionary for a policy with several inputs.


@dataclass(frozen=True)
class Episode:
    index: int
    outcome: str
    success: bool | None  # None if the task does not report success.
    steps: int
    total_reward: float


class EvalEnv(Closeable, ABC):
    """Plays up to `batch_size` episodes at once. Each episode has `agent_count` adjacent rows."""

    source: str  # The simulator or server, for reports.
    outcomes: tuple[str, ...]  # The names of the outcome codes. Code 0 means that the episode continues.
    success_outcomes: frozenset[int]
    neutral_outcomes: frozenset[int] = frozenset()  # These are neither success nor failure.
    success_means: str | None = None  # Says whose success is counted, where that is ambiguous.
    scene_type = "pitch"  # Selects how a replay draws `get_scene`.
    batch_size: int
    agent_count: int = 1

    @abstractmethod
    def bind_policy(self, policy: Policy) -> None:
        """Prepare to play `policy`, or raise if it does not fit the task."""

    @abstractmethod
    def start_episodes(self, seeds: range) -> Observations | None:
        """Start one episode per seed and return their rows, or return None if no more can be played."""

    @abstractmethod
    def step(self, env_indices: np.ndarray, outputs: Tensors) -> tuple[Observations, np.ndarray, np.ndarray] | None:
        """Step these episodes and return their rows, rewards and outcome codes, or None if no more can be played."""

    @abstractmethod
    def get_scene(self, env_index: int) -> Any:
        """Return what a replay needs to draw one episode's current step."""

    def get_rows(self, env_indices: np.ndarray) -> np.ndarray:
        if self.agent_count == 1:
            return env_indices
        return (env_indices[:, None] * self.agent_count + np.arange(self.agent_count)).ravel()


class StepRecorder(Protocol):
    def record_step(
        self, env: EvalEnv, first_index: int, env_indices: np.ndarray, obs: Observations, outputs: Tensors
    ) -> None:
        """Called before each step. Environment i plays the episode `first_index + i`."""


def play_episodes(
    policy: Policy,
    env: EvalEnv,
    episode_count: int,
    seed: int = 0,
    sample: bool = False,
    recorder: StepRecorder | None = None,
) -> Iterator[Episode]:
    """Yield each episode as it ends. Episode i has the seed `seed + i`, and every episode is played to its end."""
    env.bind_policy(policy)
    output_names = {spec.name for spec in policy.signature.outputs}
    if sample and not ({"action", "logits"} <= output_names or {"action_mean", "action_std"} <= output_names):
        raise MatchfitError(f"{policy.name} has no output logits or action_std to sample from; leave out --sample")
    with policy.start(env.batch_size * env.agent_count) as players:
        for first_index in range(0, episode_count, env.batch_size):
            seeds = range(seed + first_index, seed + min(first_index + env.batch_size, episode_count))
            if (obs := env.start_episodes(seeds)) is None:
                return
            players.reset()
            rngs = [np.random.default_rng([episode_seed, 1]) for episode_seed in seeds] if sample else None
            env_indices, returns, step_count = np.arange(len(seeds)), np.zeros(len(seeds)), 0
            while len(env_indices):
                outputs = players.step(obs, None if len(env_indices) == env.batch_size else env.get_rows(env_indices))
                if rngs:
                    outputs["action"] = sample_actions(policy, outputs, [rngs[index] for index in env_indices])
                    players.took(outputs["action"], env.get_rows(env_indices))
                if recorder:
                    recorder.record_step(env, first_index, env_indices, obs, outputs)
                if (result := env.step(env_indices, outputs)) is None:
                    return
                obs, rewards, outcomes = result
                returns += rewards
                step_count += 1
                if np.count_nonzero(outcomes):
                    for position in np.flatnonzero(outcomes):
                        outcome, index = outcomes[position], first_index + int(env_indices[position])
                        success = None if outcome in env.neutral_outcomes else outcome in env.success_outcomes
                        yield Episode(index, env.outcomes[outcome], success, step_count, float(returns[position]))
                    continues = outcomes == 0
                    env_indices, returns = env_indices[continues], returns[continues]
                    rows = continues.repeat(env.agent_count)
                    obs = select_rows(obs, rows) if isinstance(obs, dict) else obs[rows]


def sample_actions(policy: Policy, outputs: Tensors, rngs: list[np.random.Generator]) -> np.ndarray:
    """Sample from the distribution in `outputs`. Each episode has its own generator, so batching has no effect."""
    parameters = outputs["logits" if "logits" in outputs else "action_mean"]
    shape = (len(parameters) // len(rngs), parameters.shape[1])
    if "logits" in outputs:  # The Gumbel-max trick.
        start = outputs["action"] - parameters.argmax(axis=1)  # The `start` of the Discrete space.
        return np.argmax(parameters + np.concatenate([rng.gumbel(size=shape) for rng in rngs]), axis=1) + start
    values = parameters + outputs["action_std"] * np.concatenate([rng.normal(size=shape) for rng in rngs])
    if bounds := policy.metadata.get("squashed_bounds"):
        low, high = np.array(bounds)
        values = low + (np.tanh(values) + 1) / 2 * (high - low)
    return values.astype(np.float32).reshape(outputs["action"].shape)
