"""The instances of the reference implementation that a `GridVectorEnv` uses."""

import copy
import math
from typing import Any

import numpy as np

from matchfit.grid import rules
from matchfit.grid import state as s
from matchfit.grid.reference import task_rules
from matchfit.grid.reference.provenance import has_reference_generator, list_reference_step_classes
from matchfit.grid.reference.rng_state import get_rng_state, set_rng_state
from matchfit.grid.reference.snapshot import EpisodeSnapshot, UnsupportedEpisodeError


class ReferenceEnvs:
    """Generates each episode and transfers it to the engine's arrays, or steps it if the engine cannot.

    A map with custom code has one instance per environment. MiniGrid's own generators are stateless, so all
    environments share one instance.
    """

    def __init__(self, template_env: Any, task_rule: int, arrays: Any) -> None:
        """`arrays` has the engine's `cells`, `agents`, `objects`, `clauses` and `rng_states` as attributes."""
        self.is_shared = has_reference_generator(template_env) and task_rule != rules.UNKNOWN
        self.active_envs: dict[int, Any] = {}  # The instances that step their episodes, by environment index.
        self._task_rule = task_rule
        self._margin = template_env.agent_view_size - 1
        self._cells, self._agents, self._rng_states = arrays.cells, arrays.agents, arrays.rng_states
        self._objects, self._clauses = arrays.objects, arrays.clauses
        self._snapshots: dict[int, EpisodeSnapshot] = {}
        self._generators = [np.random.default_rng() for _ in self._agents]
        self._envs = (
            [copy.copy(template_env)] if self.is_shared else [copy.deepcopy(template_env) for _ in self._agents]
        )
        for env, generator in zip(self._envs, self._generators, strict=False):
            env.np_random = generator

    def load_rng_states(self) -> None:
        """Copy the engine's random states, which were just seeded or restored, to the generators."""
        self.active_envs.clear()
        for generator, rng_state in zip(self._generators, self._rng_states, strict=True):
            set_rng_state(generator, rng_state)

    def store_rng_states(self) -> None:
        for env_index, generator in enumerate(self._generators):
            if not self._uses_engine_rng(env_index):
                self._rng_states[env_index] = get_rng_state(generator)

    def reset(self, env_index: int, seed: int | None) -> tuple[np.ndarray | None, str]:
        """Return the first observation, or None if the engine has to compute it, and the mission."""
        env = self._envs[0 if self.is_shared else env_index]
        if self.is_shared:
            env.np_random = self._generators[env_index]
        if self._uses_engine_rng(env_index):
            set_rng_state(env.np_random, self._rng_states[env_index])
        obs = self._reset_shared(env_index, env) if self.is_shared else self._reset_custom(env_index, env, seed)
        return (obs["image"], obs["mission"]) if obs else (None, env.mission)

    def step(self, env_index: int, action: int) -> tuple[dict[str, Any], float, bool, bool, bool | None]:
        """Return (obs, reward, terminated, truncated, success), where success is None if it is unknown."""
        env = self.active_envs[env_index]
        obs, reward, terminated, truncated, info = env.step(action)
        success = info.get("is_success")
        if terminated or truncated:
            self._agents[env_index]["status"] = s.AWAITING_RESET
            success = infer_success(env, terminated, float(reward)) if success is None else success
        return obs, reward, terminated, truncated, success

    def _reset_shared(self, env_index: int, env: Any) -> dict[str, Any] | None:
        env.gen_obs = dict  # Skip the observation, which the engine computes faster.
        try:
            env.reset()
        finally:
            del env.gen_obs
        if self._transfer_to_engine(env_index, env):
            return None
        self._envs[0] = copy.copy(env)
        return env.gen_obs()

    def _reset_custom(self, env_index: int, env: Any, seed: int | None) -> dict[str, Any]:
        if snapshot := self._snapshots.pop(env_index, None):
            snapshot.update_env(self._cells[env_index], self._agents[env_index])
        obs, _ = env.reset(seed=None if seed is None else int(seed))
        if obs["mission"] == env.mission:
            self._transfer_to_engine(env_index, env)
        else:  # The mission changed after the first observation.
            self._assign_to_reference(env_index, env)
        return obs

    def _assign_to_reference(self, env_index: int, env: Any) -> None:
        self._agents[env_index]["status"] = s.ON_REFERENCE
        self.active_envs[env_index] = env

    def _uses_engine_rng(self, env_index: int) -> bool:
        return self._task_rule == rules.OBSTACLES and env_index not in self.active_envs

    def _transfer_to_engine(self, env_index: int, env: Any) -> bool:
        """Transfer the new episode to the engine if it is supported, and return whether it was."""
        try:
            snapshot = task_rules.read_episode(env, self._task_rule)
            if not self.is_shared:
                snapshot.validate_custom_layout()
            snapshot.write_arrays(self._cells[env_index], self._objects[env_index], self._margin)
        except UnsupportedEpisodeError:
            self._assign_to_reference(env_index, env)
            return False
        self.active_envs.pop(env_index, None)
        self._agents[env_index] = tuple(snapshot.agent.values())
        if not self.is_shared:
            self._snapshots[env_index] = snapshot
        if self._task_rule == rules.BABYAI:
            self._clauses[env_index] = snapshot.clauses
        elif self._task_rule == rules.OBSTACLES:
            self._rng_states[env_index] = get_rng_state(env.np_random)
        return True


def infer_success(env: Any, terminated: bool, reward: float) -> bool | None:
    """Return whether the episode that just ended was a success, or None if the map's rules do not determine that.

    MiniGrid's own rules reward only success. With custom rules, success is known only if the episode ends on the map's
    only goal, or with exactly MiniGrid's success reward.
    """
    is_rewarded_termination = bool(terminated and reward > 0)
    if list_reference_step_classes(env) is not None:
        return is_rewarded_termination
    goals = [cell for cell in env.grid.grid if cell and cell.type == "goal"]
    is_on_goal = len(goals) == 1 and env.grid.get(*env.agent_pos) is goals[0]
    has_success_reward = math.isclose(reward, 1 - 0.9 * env.step_count / env.max_steps)
    return True if is_rewarded_termination and (is_on_goal or has_success_reward) else None
