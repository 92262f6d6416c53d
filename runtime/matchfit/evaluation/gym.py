"""Evaluation on any vector environment."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from matchfit.envs.spaces.actions import ActionSpec
from matchfit.envs.spaces.observations import InputSpec
from matchfit.envs.vector.base import VectorEnv
from matchfit.errors import MatchfitError
from matchfit.evaluation.loop import EvalEnv
from matchfit.evaluation.policy_binding import PolicyBinding
from matchfit.policy.base import Policy
from matchfit.policy.signature import Tensors, select_rows

_RUNNING, _SUCCESS, _FAILURE, _TIMEOUT, _TERMINATED, _TRUNCATED, _STEP_LIMIT = range(7)
DEFAULT_MAX_STEPS = 100_000  # Per episode, for an environment that declares no longer time limit.


class GymEvalEnv(EvalEnv):
    outcomes = ("running", "success", "failure", "timeout", "terminated", "truncated", "stopped at the step limit")
    success_outcomes = frozenset([_SUCCESS])
    neutral_outcomes = frozenset([_TERMINATED, _TRUNCATED, _STEP_LIMIT])
    source = "Gymnasium"
    scene_type = "frames"

    def __init__(
        self,
        envs: VectorEnv,
        name: str,
        inputs: Sequence[InputSpec],
        actions: ActionSpec,
        fold_seed: Callable[[int], int],
        time_limit: int | None = None,
        agent_count: int = 1,
    ) -> None:
        self.envs = envs
        self.name = name
        self.inputs = inputs
        self.actions = actions
        self.agent_count = agent_count
        self.batch_size = envs.num_envs // agent_count
        self.max_steps = max(DEFAULT_MAX_STEPS, time_limit or 0)
        self._fold_seed = fold_seed
        self._step_count = 0

    def bind_policy(self, policy: Policy) -> None:
        self._binding = PolicyBinding(policy, self.name, self.inputs, self.actions)

    def start_episodes(self, seeds: range) -> Tensors:
        self._step_count = 0
        obs = self.envs.reset(self._fold_seed(seeds.start))
        return self._binding.convert_inputs(select_rows(obs, slice(len(seeds) * self.agent_count)))

    def step(self, env_indices: np.ndarray, outputs: Tensors) -> tuple[Tensors, np.ndarray, np.ndarray]:
        """With several agents, the reward is their mean, and an episode succeeds if it does so for all that report."""
        step = self.envs.step(self._binding.convert_outputs(outputs), self.get_rows(env_indices))
        if not np.isfinite(step.reward).all():
            raise MatchfitError(f"{self.name} returned a reward that is NaN or infinite; fix the environment")
        self._step_count += 1
        by_episode = (len(env_indices), self.agent_count)
        is_over = step.done.reshape(by_episode).all(1)
        done = is_over | (self._step_count >= self.max_steps)
        outcomes = np.zeros(len(env_indices), int)
        if done.any():
            terminated = step.terminated.reshape(by_episode).all(1)
            success = np.fmin.reduce(step.success.reshape(by_episode).astype(float), 1)
            failures = np.where(terminated, _FAILURE, _TIMEOUT)
            neutral = np.select([terminated, is_over], [_TERMINATED, _TRUNCATED], _STEP_LIMIT)
            outcomes = done * np.select([success == 1, success == 0], [_SUCCESS, failures], neutral)
        rewards = step.task_reward if self.agent_count == 1 else step.task_reward.reshape(by_episode).mean(1)
        return self._binding.convert_inputs(step.obs), rewards, outcomes

    def get_scene(self, env_index: int) -> Any:
        return self.envs.apply_to_env(env_index * self.agent_count, _render_frame)

    def close(self) -> None:
        self.envs.close()


def _render_frame(env: Any) -> np.ndarray:
    frame = np.asarray(env.render() if env.render_mode == "rgb_array" else None)
    if frame.ndim != 3:
        raise MatchfitError("a replay needs images; give the environment the render mode rgb_array, or omit --replay")
    return frame
