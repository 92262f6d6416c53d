"""The base class of the batched simulators' Gymnasium vector environments."""

from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from matchfit.envs.kernels import rng
from matchfit.envs.kernels.seeding import make_consecutive_rng_states

StepResult = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]


class BatchedEnv(VectorEnv):
    """Many simulations ("worlds") in flat arrays, with either of Gymnasium's autoreset modes.

    A subclass implements `SameStep`: it resets a world in the step that ends it, and returns the last observation in
    `info["final_obs"]`. For `NextStep`, the default, this class delays the new episode by one step.
    """

    metadata: dict[str, Any] = {  # noqa: RUF012
        "autoreset_mode": AutoresetMode.NEXT_STEP,
        "render_modes": ["rgb_array"],
        "render_fps": 10,
    }
    STATE: tuple[str, ...]  # The names of the arrays that, with `rng_states`, hold the entire state.

    def __init__(
        self,
        num_envs: int,
        world_count: int,
        observation_space: Space,
        action_space: Space,
        render_mode: str | None,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
    ) -> None:
        mode = AutoresetMode(autoreset_mode)
        if mode is AutoresetMode.DISABLED:
            raise ValueError("autoreset_mode must be NextStep or SameStep, got Disabled")
        self.metadata = self.metadata | {"autoreset_mode": mode}
        self._resets_in_same_step = mode is AutoresetMode.SAME_STEP
        self._pending_reset: tuple[np.ndarray, np.ndarray] | None = None  # (done, first_obs)
        self.num_envs, self.render_mode = num_envs, render_mode
        self.single_observation_space, self.observation_space = (
            observation_space,
            batch_space(observation_space, num_envs),
        )
        self.single_action_space, self.action_space = action_space, batch_space(action_space, num_envs)
        self.rng_states = np.zeros(world_count, rng.RNG_STATE)
        self._has_reset = False

    def reset(
        self, *, seed: int | list[int] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """Reset every world. World i gets the seed `seed + i`, or `seed[i]` if `seed` is a list."""
        if options:
            raise ValueError(f"reset accepts no options, got {sorted(options)}")
        world_count = len(self.rng_states)
        if isinstance(seed, int | np.integer):
            self.rng_states[:] = make_consecutive_rng_states(int(seed), world_count)
        elif seed is not None or not self._has_reset:
            if len(seeds := [None] * world_count if seed is None else seed) != world_count:
                raise ValueError(f"expected one seed or a list of {world_count}, got a list of {len(seeds)}")
            self.rng_states[:] = rng.make_rng_states(seeds)
        self._has_reset = True
        self._pending_reset = None
        return self._start_episodes(), {}

    def step(self, actions: Any) -> StepResult:
        if not self._has_reset:
            raise ResetNeeded("call reset() before step()")
        if self._resets_in_same_step:
            return self._step_envs(actions)
        obs, reward, terminated, truncated, info = (
            self._step_envs(actions) if self._pending_reset is None else self._step_with_pending_reset(actions)
        )
        final_obs = info["final_obs"]
        fields = {name: field for name, field in info.items() if not name.lstrip("_").startswith("final_")}
        done = terminated | truncated
        self._pending_reset = None
        if np.count_nonzero(done):
            self._pending_reset = done, obs[done]
            obs = obs.copy()
            obs[done] = final_obs[done]
        return obs, reward, terminated, truncated, fields | {f"_{name}": np.ones_like(done) for name in fields}

    def _step_with_pending_reset(self, actions: Any) -> StepResult:
        """Step all worlds, except that those which ended in the previous step only return their first observation."""
        assert self._pending_reset is not None
        row_mask, first_obs = self._pending_reset
        world_mask = row_mask[:: len(row_mask) // len(self.rng_states)]
        masks = {
            name: row_mask if len(getattr(self, name)) == len(row_mask) else world_mask
            for name in ("rng_states", *self.STATE)
        }
        saved = {name: getattr(self, name)[mask] for name, mask in masks.items()}
        obs, reward, terminated, truncated, info = self._step_envs(actions)
        for name, mask in masks.items():
            getattr(self, name)[mask] = saved[name]
        obs[row_mask] = first_obs
        for array in (reward, terminated, truncated, *(info[name] for name in info["final_info"] if name in info)):
            array[row_mask] = 0
        return obs, reward, terminated, truncated, info

    def state_dict(self) -> dict[str, np.ndarray]:
        return {name: getattr(self, name).view(np.uint8) for name in ("rng_states", *self.STATE)}

    def load_state_dict(self, state: dict[str, np.ndarray]) -> None:
        for name, array in self.state_dict().items():
            array[:] = state[name]

    @staticmethod
    def _make_info(final_obs: np.ndarray, done: np.ndarray, **fields: np.ndarray) -> dict[str, Any]:
        """Return a step's info, with Gymnasium's `final_*` keys for the rows where `done` is true."""
        final_info = fields | {f"_{name}": done for name in fields}
        return {**fields, "final_obs": final_obs, "_final_obs": done, "final_info": final_info, "_final_info": done}

    def _start_episodes(self) -> np.ndarray:
        raise NotImplementedError

    def _step_envs(self, actions: Any) -> StepResult:
        raise NotImplementedError
