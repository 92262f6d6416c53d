"""The Gymnasium vector environment and single environment that wrap the kernels of Platform and Goal."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode
from PIL import Image

from matchfit.envs.kernels.batched import BatchedEnv, StepResult

BODY_COUNT = 3  # In both tasks.


@dataclass(frozen=True)
class TaskSpec:
    """The definition of a task. Its kernels update `objects` [num_envs, BODY_COUNT] in place."""

    body_dtype: np.dtype
    observation_bounds: list[tuple[float, float]]
    parameter_bounds: list[list[tuple[float, float]]]  # Indexed by action type, then by parameter.
    max_steps: int
    reset_kernel: Callable[..., None]  # (objects, rng_states, reset_mask, obs)
    # (objects, rng_states, action, params, is_last_step, obs, reward, terminated, success)
    step_kernel: Callable[..., None]
    render_frame: Callable[[np.ndarray], Image.Image]  # Takes the objects of one environment.


def _make_box(bounds: list[tuple[float, float]]) -> spaces.Box:
    low, high = np.array(bounds, np.float32).T
    return spaces.Box(low, high)


class TaskVectorEnv(BatchedEnv):
    """Takes Gymnasium's batched action, `(actions [B], (parameters of action 0 [B, n], of action 1, ...))`."""

    STATE = ("objects", "steps", "obs")
    task_spec: ClassVar[TaskSpec]

    def __init__(
        self,
        num_envs: int = 1,
        max_steps: int | None = None,
        render_mode: str | None = None,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        restart: bool = True,
    ) -> None:
        """If `restart` is false, an environment whose episode has ended is not reset until `reset` is called."""
        self.max_steps = self.task_spec.max_steps if max_steps is None else max_steps
        if not isinstance(self.max_steps, int | np.integer) or self.max_steps < 1:
            raise ValueError(f"max_steps must be a positive integer, got {max_steps!r}")
        observation_space = _make_box(self.task_spec.observation_bounds)
        parameter_spaces = [_make_box(bounds) for bounds in self.task_spec.parameter_bounds]
        action_space = spaces.Tuple((spaces.Discrete(len(parameter_spaces)), spaces.Tuple(parameter_spaces)))
        super().__init__(num_envs, num_envs, observation_space, action_space, render_mode, autoreset_mode)
        self.restart = restart
        self.objects = np.zeros((num_envs, BODY_COUNT), self.task_spec.body_dtype)
        self.steps = np.zeros(num_envs, np.int64)
        self.obs = np.zeros((num_envs, *observation_space.shape), np.float32)
        self._parameter_shapes = [(num_envs, *space.shape) for space in parameter_spaces]
        self._low, self._high = np.concatenate(self.task_spec.parameter_bounds).T

    def _start_episodes(self) -> np.ndarray:
        self._reset_envs(np.ones(self.num_envs, bool))
        return self.obs

    def _reset_envs(self, reset_mask: np.ndarray) -> None:
        self.obs = self.obs.copy()  # The caller may still reference the previous array.
        self.steps[reset_mask] = 0
        self.task_spec.reset_kernel(self.objects, self.rng_states, reset_mask, self.obs)

    def _step_envs(self, actions: Any) -> StepResult:
        action, params = self._validate_actions(actions)
        self.steps += 1
        is_last_step = self.steps >= self.max_steps
        self.obs = final_obs = np.empty_like(self.obs)
        reward = np.empty(self.num_envs)
        terminated = np.empty(self.num_envs, bool)
        success = np.empty(self.num_envs, bool)
        self.task_spec.step_kernel(
            self.objects, self.rng_states, action, params, is_last_step, self.obs, reward, terminated, success
        )
        done = terminated | is_last_step
        if self.restart and done.any():
            self._reset_envs(done)
        return self.obs, reward, terminated, done & ~terminated, self._make_info(final_obs, done, is_success=success)

    def _validate_actions(self, actions: Any) -> tuple[np.ndarray, np.ndarray]:
        """Return the action types [B], and the concatenated parameters [B, P] clipped to their bounds."""
        shapes = self._parameter_shapes
        try:
            action, parameter_values = actions
            action = np.asarray(action)
            has_valid_shape = (
                action.shape == (self.num_envs,) and [np.shape(values) for values in parameter_values] == shapes
            )
        except (TypeError, ValueError):
            has_valid_shape = False
        if not has_valid_shape:
            raise ValueError(f"expected (action, parameters) of {self.single_action_space}, for {self.num_envs} envs")
        if action.dtype.kind not in "iu" or action.min() < 0 or action.max() >= len(shapes):
            raise ValueError(f"an action type must be an integer from 0 to {len(shapes) - 1}, got {action}")
        params = np.concatenate(parameter_values, axis=1, dtype=np.float64)
        if np.isnan(params).any():
            raise ValueError("the action's parameters contain NaN")
        return action.astype(np.int64), np.minimum(np.maximum(params, self._low), self._high, order="C")

    def render(self) -> Any:
        return tuple(np.asarray(self.task_spec.render_frame(objects)) for objects in self.objects)


class TaskEnv(gymnasium.Env):
    """An action is `(action, (parameters of action 0, of action 1, ...))`; only the chosen action's are used."""

    metadata: ClassVar = {"render_modes": ["rgb_array"], "render_fps": 2}  # type: ignore[misc]
    vector_env_class: ClassVar[type[TaskVectorEnv]]

    def __init__(self, max_steps: int | None = None, render_mode: str | None = None) -> None:
        self.vector_env = self.vector_env_class(1, max_steps, autoreset_mode=AutoresetMode.SAME_STEP, restart=False)
        self.observation_space = self.vector_env.single_observation_space
        self.action_space = self.vector_env.single_action_space
        self.render_mode = render_mode

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        return self.vector_env.reset(seed=seed)[0][0], {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        try:
            action_type, parameter_values = action
            batch_of_one = [action_type], [[values] for values in parameter_values]
        except (TypeError, ValueError):
            raise ValueError(f"expected (action, parameters) of {self.action_space}") from None
        obs, reward, terminated, truncated, info = self.vector_env.step(batch_of_one)
        step_info = {"is_success": bool(info["is_success"][0])}
        return obs[0], float(reward[0]), bool(terminated[0]), bool(truncated[0]), step_info

    def render(self) -> Any:
        return self.vector_env.render()[0] if self.render_mode else None
