"""The batched engine as a Gymnasium vector environment."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode
from minigrid.core.grid import Grid

from matchfit.envs.kernels.batched import BatchedEnv, StepResult
from matchfit.grid import engine, layouts
from matchfit.grid import state as s
from matchfit.grid.maps import CornerFourRoomsEnv, TwoRoomsEnv
from matchfit.grid.plans import plan_of
from matchfit.grid.reference.envs import ReferenceEnvs

__all__ = ["GridVectorEnv", "plan_of"]

_MISSION_DTYPE = np.dtype("S1024")


class GridVectorEnv(BatchedEnv):
    """A batch of MiniGrid environments whose observation is MiniGrid's `image`.

    Args:
        like: The environment to replicate. `plan_of(like)` must not be None.
        num_envs: The number of environments.
        autoreset_mode: "NextStep" or "SameStep".

    Attributes:
        missions: The mission of each environment. A step replaces the list instead of modifying it, so the list from
            before a step corresponds to that step's `final_obs`.
    """

    STATE = ("cells", "agents", "objects", "clauses", "obs")

    def __init__(self, like: Any, num_envs: int, autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP) -> None:
        if (plan := plan_of(like)) is None:
            raise ValueError(f"the batched engine does not support {like}; use gymnasium.vector.SyncVectorEnv")
        like = like.unwrapped
        super().__init__(
            num_envs, num_envs, like.observation_space["image"], like.action_space, like.render_mode, autoreset_mode
        )
        self.plan = plan
        uses_reference = plan["layout"][0] == layouts.REFERENCE
        margin = like.agent_view_size - 1
        self.cells = np.full((num_envs, like.width + margin, like.height + margin), s.GRAY_WALL, np.int32)
        self.agents = np.zeros(num_envs, s.AGENT)
        self.objects = np.zeros((num_envs, 1 + s.MAX_OBJECTS * uses_reference), s.OBJECT)
        self.clauses = np.zeros((num_envs, s.MAX_CLAUSES), s.CLAUSE)
        self._obs_shape = (num_envs, *like.observation_space["image"].shape)
        self.obs = np.zeros(self._obs_shape, np.uint8)
        self._action_count = max(s.ACTION_COUNT, int(like.action_space.n))
        self._reference_envs = ReferenceEnvs(like, int(plan["task_rule"][0]), self) if uses_reference else None
        self.missions: list[str] = ["" if uses_reference else copy.copy(like).reset(seed=0)[0]["mission"]] * num_envs
        self._seeds: Sequence[int | None] | None = None

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        """Reset every environment, or only those in `options["reset_mask"]`, which keep their random state."""
        if self._has_reset and seed is None and options and list(options) == ["reset_mask"]:
            if (mask := np.asarray(options["reset_mask"])).dtype != bool or mask.shape != (self.num_envs,):
                raise ValueError(f"reset_mask must be {self.num_envs} booleans, not {mask.dtype} {list(mask.shape)}")
            return self._restart_envs(np.flatnonzero(mask), self.obs.copy()), {}
        if isinstance(seed, int | np.integer):
            self._seeds = range(seed, seed + self.num_envs)
        else:
            self._seeds = [None] * self.num_envs if seed is None and not self._has_reset else seed
        return super().reset(seed=seed, options=options)

    def step(self, actions: Any) -> StepResult:
        """Step every environment. `BatchedEnv.step` would undo a step, which a reference environment cannot do."""
        if not self._has_reset:
            raise ResetNeeded("call reset() before step()")
        num_envs, actions = self.num_envs, np.asarray(actions)
        obs = np.zeros(self._obs_shape, np.uint8)
        final_obs = np.zeros(self._obs_shape, np.uint8) if self._resets_in_same_step else obs
        results = reward, terminated, truncated = np.zeros(num_envs), np.zeros(num_envs, bool), np.zeros(num_envs, bool)
        pending_count = engine.INVALID_ACTION
        if actions.shape == (num_envs,) and actions.dtype.kind in "iu":
            state = self.cells, self.agents, self.objects, self.clauses, self.plan, self.rng_states
            pending_count = engine.step_envs(
                *state,
                actions.astype(np.int64),
                self._action_count,
                self._resets_in_same_step,
                obs,
                final_obs,
                *results,
            )
        if pending_count == engine.INVALID_ACTION:
            raise ValueError(f"actions must be {num_envs} integers from 0 to {self._action_count - 1}, got {actions!r}")
        self.obs = obs
        success = reward > 0  # The engine's rules give a positive reward only for success.
        unknown_success_indices = (
            self._step_reference_envs(actions, final_obs, *results, success) if pending_count else []
        )
        if self._resets_in_same_step:
            info = self._make_info(final_obs, terminated | truncated, is_success=success)
        else:
            info = {"is_success": success, "_is_success": np.ones(num_envs, bool)}
        if unknown_success_indices:
            final_info = info.get("final_info", info)
            final_info["_is_success"] = final_info["_is_success"].copy()
            final_info["_is_success"][unknown_success_indices] = False
        return obs, reward, terminated, truncated, info

    def scene(self, row: int) -> tuple[np.ndarray, int, int, int]:
        """Return the map of environment `row` in MiniGrid's encoding [width, height, 3], and x, y and heading."""
        if self._reference_envs and (env := self._reference_envs.active_envs.get(row)):
            return env.grid.encode(), int(env.agent_pos[0]), int(env.agent_pos[1]), int(env.agent_dir)
        agent = self.agents[row]
        cells = self.cells[row, : agent["width"], : agent["height"]]
        encoded = (cells[..., None] >> np.array([0, 8, 16])).astype(np.uint8)
        return encoded, int(agent["x"]), int(agent["y"]), int(agent["heading"])

    def render(self) -> Any:
        scenes = (self.scene(row) for row in range(self.num_envs))
        return tuple(Grid.decode(cells)[0].render(32, (x, y), heading) for cells, x, y, heading in scenes)

    def state_dict(self) -> dict[str, np.ndarray]:
        """Return the state, or an empty dictionary for a map with custom code, whose state is unknown."""
        if not self._reference_envs:
            return super().state_dict()
        if not self._reference_envs.is_shared:
            return {}
        self._reference_envs.store_rng_states()
        missions = np.array([mission.encode() for mission in self.missions], _MISSION_DTYPE)
        return super().state_dict() | {"missions": missions.view(np.uint8)}

    def load_state_dict(self, state: dict[str, np.ndarray]) -> None:
        """Restore `state`. Episodes that the reference implementation was stepping restart."""
        super().load_state_dict(state)
        if self._reference_envs and self._reference_envs.is_shared:
            self._reference_envs.load_rng_states()
            self.missions = [mission.decode(errors="ignore") for mission in state["missions"].view(_MISSION_DTYPE)]
            self._restart_envs(np.flatnonzero(self.agents["status"] == s.ON_REFERENCE), self.obs)

    def _start_episodes(self) -> np.ndarray:
        if self._reference_envs and self._reference_envs.is_shared and self._seeds is not None:
            self._reference_envs.load_rng_states()
        return self._restart_envs(np.arange(self.num_envs), np.zeros(self._obs_shape, np.uint8), self._seeds)

    def _restart_envs(
        self, env_indices: np.ndarray, obs: np.ndarray, seeds: Sequence[int | None] | None = None
    ) -> np.ndarray:
        """Start new episodes in `env_indices`, and write their first observations into `obs`."""
        if self._reference_envs:
            self.missions = self.missions.copy()
            engine_indices = []
            for env_index in env_indices.tolist():
                view, self.missions[env_index] = self._reference_envs.reset(
                    env_index, None if seeds is None else seeds[env_index]
                )
                if view is None:
                    engine_indices.append(env_index)
                else:
                    obs[env_index] = view
            env_indices = np.array(engine_indices, np.int64)
        engine.reset_envs(self.cells, self.agents, self.plan, self.rng_states, env_indices, obs)
        self.obs = obs
        return obs

    def _step_reference_envs(
        self,
        actions: np.ndarray,
        final_obs: np.ndarray,
        reward: np.ndarray,
        terminated: np.ndarray,
        truncated: np.ndarray,
        success: np.ndarray,
    ) -> list[int]:
        """Run the steps and resets of the reference implementation, and return where success is unknown."""
        assert self._reference_envs
        status, unknown_success_indices = self.agents["status"], []
        self.missions = self.missions.copy()
        for env_index in (status == s.ON_REFERENCE).nonzero()[0].tolist():
            observation, reward[env_index], terminated[env_index], truncated[env_index], is_success = (
                self._reference_envs.step(env_index, int(actions[env_index]))
            )
            self.obs[env_index] = final_obs[env_index] = observation["image"]
            self.missions[env_index] = observation["mission"]
            success[env_index] = bool(is_success)
            if is_success is None and status[env_index] == s.AWAITING_RESET:
                unknown_success_indices.append(env_index)
        needs_reset = status == s.AWAITING_RESET
        if not self._resets_in_same_step:
            needs_reset &= ~(terminated | truncated)
        self._restart_envs(needs_reset.nonzero()[0], self.obs)
        return unknown_success_indices


class TwoRoomsVectorEnv(GridVectorEnv):
    def __init__(self, num_envs: int = 1, autoreset_mode: AutoresetMode | str = "NextStep", **settings: Any) -> None:
        super().__init__(TwoRoomsEnv(**settings), num_envs, autoreset_mode)


class CornerFourRoomsVectorEnv(GridVectorEnv):
    def __init__(self, num_envs: int = 1, autoreset_mode: AutoresetMode | str = "NextStep", **settings: Any) -> None:
        super().__init__(CornerFourRoomsEnv(**settings), num_envs, autoreset_mode)
