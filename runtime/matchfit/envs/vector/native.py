"""An environment's own Gymnasium vector environment."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode

from matchfit.envs.spaces.actions import read_actions
from matchfit.envs.spaces.observations import InputSpec
from matchfit.envs.vector.base import INFO_WINDOW_SIZE, VectorEnv, VectorStep, select_numbers
from matchfit.errors import environment_code
from matchfit.policy.prediction import to_env_actions
from matchfit.policy.signature import Tensors, select_rows


def get_autoreset_mode(env: gymnasium.vector.VectorEnv) -> AutoresetMode:
    return AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))


class NativeVectorEnv(VectorEnv):
    def __init__(
        self, env: gymnasium.vector.VectorEnv, inputs: Sequence[InputSpec], records_infos: bool = False
    ) -> None:
        self.env: Any = env
        self.inputs = inputs
        self.num_envs = env.num_envs
        self._action_layout = read_actions(env.single_action_space).layout
        self._recent_infos: deque[dict[str, float]] | None = deque(maxlen=INFO_WINDOW_SIZE) if records_infos else None
        self._resets_in_same_step = get_autoreset_mode(env) is AutoresetMode.SAME_STEP
        self._will_autoreset = np.zeros(self.num_envs, bool)

    @environment_code()
    def reset(self, seed: int) -> Tensors:
        self._will_autoreset = np.zeros(self.num_envs, bool)
        return self._convert_batch(self.env.reset(seed=seed)[0])

    def reset_where(self, mask: np.ndarray) -> Tensors:
        return select_rows(self._convert_batch(self.env.reset(options={"reset_mask": mask})[0]), mask)

    @environment_code()
    def step(self, outputs: Tensors, env_indices: np.ndarray | None = None) -> VectorStep:
        if env_indices is None:
            return self._step_all(outputs)
        padded_outputs = self._make_filler_outputs(outputs)
        for name, array in outputs.items():
            padded_outputs[name][env_indices] = array
        step = self._step_all(padded_outputs)._replace(final_obs={})
        return VectorStep._make(
            select_rows(field, env_indices) if isinstance(field, dict) else field[env_indices] for field in step
        )

    def apply_to_env(self, env_index: int, function: Callable[[Any], Any]) -> Any:
        return function(self.env)

    def get_recent_infos(self) -> list[dict[str, float]]:
        return list(self._recent_infos or ())

    def state_dict(self) -> dict[str, np.ndarray]:
        """matchfit's simulators list the arrays that hold their state in `STATE`."""
        return self.env.state_dict() if getattr(self.env, "STATE", ()) else {}

    def load_state_dict(self, state: dict[str, np.ndarray]) -> None:
        self.env.load_state_dict(state)

    def close(self) -> None:
        self.env.close()

    def _make_filler_outputs(self, outputs: Tensors) -> Tensors:
        """Return an action for every environment, which is for those whose episodes are not needed."""
        return {name: array[:1].repeat(self.num_envs, axis=0) for name, array in outputs.items()}

    def _step_all(self, outputs: Tensors) -> VectorStep:
        batch, reward, terminated, truncated, info = self.env.step(to_env_actions(self._action_layout, outputs))
        obs = self._convert_batch(batch)
        is_autoreset_step = self._will_autoreset
        terminated = np.asarray(terminated, bool) | is_autoreset_step
        truncated = np.asarray(truncated, bool) & ~terminated
        if self._resets_in_same_step:
            final_obs = self._get_final_observations(info, truncated)
            info = info.get("final_info", info)
        else:
            final_obs = select_rows(obs, truncated)
            self._will_autoreset = (terminated | truncated) & ~is_autoreset_step
        if self._recent_infos is not None and info:
            columns = {
                key: column for key, column in info.items() if f"_{key}" in info and not isinstance(column, dict)
            }
            for row in np.flatnonzero((terminated | truncated) & ~is_autoreset_step):
                reported = {key: column[row] for key, column in columns.items() if info[f"_{key}"][row]}
                self._recent_infos.append(select_numbers(reported))
        reported_success = info.get("is_success", np.full(self.num_envs, np.nan))
        success = np.where(info.get("_is_success", True), reported_success, np.nan)
        reward = np.array(reward, float)
        return VectorStep(obs, reward, terminated, truncated, success, final_obs, is_autoreset_step, reward)

    def _convert_batch(self, batch: Any) -> Tensors:
        """Return a copy, because the environment may write its next observations into the same arrays."""
        return {spec.name: spec.convert_batch(spec.select_from(batch)) for spec in self.inputs}

    def _get_final_observations(self, info: dict[str, Any], truncated: np.ndarray) -> Tensors:
        if not truncated.any():
            return {}
        if isinstance(batch := info["final_obs"], dict | tuple):
            return {spec.name: spec.convert_batch(spec.select_from(batch)[truncated]) for spec in self.inputs}
        rows = batch[truncated]
        return {spec.name: spec.convert_batch([spec.select_from(row) for row in rows]) for spec in self.inputs}
