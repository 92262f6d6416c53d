"""Separate Gymnasium environments, stepped sequentially in this process."""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from matchfit.envs.spaces.actions import ActionSpec
from matchfit.envs.spaces.observations import InputSpec, stack_observations
from matchfit.envs.vector.base import INFO_WINDOW_SIZE, VectorEnv, VectorStep, concatenate_rows, select_numbers
from matchfit.envs.vector.wrappers import insert_reward_recorder
from matchfit.errors import MatchfitError, environment_code
from matchfit.policy.prediction import select_action, to_env_actions
from matchfit.policy.signature import Tensors

EnvConstructor = Callable[[], Any]


def make_old_api_error(symptom: str) -> MatchfitError:
    return MatchfitError(
        f"the environment uses the old Gym API: {symptom}; in Gymnasium it subclasses gymnasium.Env, reset(seed=None, "
        "options=None) returns (obs, info), and step returns (obs, reward, terminated, truncated, info)"
    )


class SyncVectorEnv(VectorEnv):
    @environment_code()
    def __init__(
        self, make_env: EnvConstructor, num_envs: int, inputs: Sequence[InputSpec], actions: ActionSpec
    ) -> None:
        self.envs = [make_env() for _ in range(num_envs)]
        if len({id(env.unwrapped) for env in self.envs}) < num_envs:
            raise MatchfitError("the function returns the same environment each time; make it construct a new one")
        self.inputs = inputs
        self.num_envs = num_envs
        self._reward_recorders = [insert_reward_recorder(env) for env in self.envs]
        self._action_layout = actions.layout
        self._recent_infos: deque[dict[str, Any]] = deque(maxlen=INFO_WINDOW_SIZE)

    @environment_code()
    def reset(self, seed: int) -> Tensors:
        return self._stack_observations(env.reset(seed=seed + index)[0] for index, env in enumerate(self.envs))

    @environment_code()
    def reset_where(self, mask: np.ndarray) -> Tensors:
        return self._stack_observations(self.envs[index].reset()[0] for index in np.flatnonzero(mask))

    @environment_code()
    def step(self, outputs: Tensors, env_indices: np.ndarray | None = None) -> VectorStep:
        indices = range(self.num_envs) if env_indices is None else env_indices.tolist()
        actions = to_env_actions(self._action_layout, outputs)
        rewards = np.empty(len(indices))
        success = np.full(len(indices), np.nan)
        terminations, truncations, is_autoreset_step = np.zeros((3, len(indices)), bool)
        observations, final_observations = [], []
        for row, index in enumerate(indices):
            if len(result := self.envs[index].step(select_action(actions, row))) != 5:
                raise make_old_api_error(f"step returns {len(result)} values")
            obs, reward, terminated, truncated, info = result
            rewards[row] = reward if isinstance(reward, float) else np.asarray(reward).item()
            if terminated or truncated:
                (terminations if terminated else truncations)[row] = True
                if info.get("is_success") is not None:
                    success[row] = bool(info["is_success"])
                if not terminated:  # It is copied now, because the reset may overwrite it.
                    final_observations.append(self._stack_observations([obs]))
                if env_indices is None:
                    self._recent_infos.append(dict(info))
                    obs = self.envs[index].reset()[0]
            observations.append(obs)
        task_rewards = rewards
        if self._reward_recorders[0]:
            recorders = filter(None, (self._reward_recorders[index] for index in indices))
            task_rewards = np.array([recorder.pop_total() for recorder in recorders], float).reshape(-1)
        obs, final_obs = self._stack_observations(observations), concatenate_rows(final_observations)
        return VectorStep(obs, rewards, terminations, truncations, success, final_obs, is_autoreset_step, task_rewards)

    def apply_to_env(self, env_index: int, function: Callable[[Any], Any]) -> Any:
        return function(self.envs[env_index])

    def get_recent_infos(self) -> list[dict[str, float]]:
        return [select_numbers(info) for info in self._recent_infos]

    @environment_code()
    def close(self) -> None:
        for env in self.envs:
            env.close()

    def _stack_observations(self, observations: Iterable[Any]) -> Tensors:
        return stack_observations(self.inputs, list(observations))
