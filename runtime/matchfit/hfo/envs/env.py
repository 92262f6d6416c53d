"""The simulator as a Gymnasium environment and as a native vector environment."""

import pkgutil
from typing import Any, ClassVar

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode

from matchfit.envs.kernels.batched import BatchedEnv, StepResult
from matchfit.errors import MatchfitError
from matchfit.hfo import simulator
from matchfit.hfo.envs import global_state
from matchfit.hfo.envs.partial_observation import PartialObservationModel
from matchfit.hfo.game import world as w
from matchfit.hfo.game.task import Task
from matchfit.hfo.player.action_sets import ActionSet
from matchfit.hfo.player.feature_sets import make_observation_space
from matchfit.hfo.player.reward import RewardFunction


class HFOVectorEnv(BatchedEnv):
    """Many matches, with one row for each agent. The rows of one match are adjacent.

    `info["outcome"]` is an index into OUTCOME_NAMES. `info["is_success"]` is true where the row's side won an episode.

    Args:
        num_envs: The number of rows, which must be a multiple of the number of agents.
        reward: A function that replaces the built-in reward, or its name as `module:function`.
        render_mode: None or "rgb_array".
        autoreset: Whether a match that has ended starts its next trial.
        autoreset_mode: Gymnasium's "NextStep" or "SameStep".
        **task: The fields of `Task`.
    """

    STATE: tuple[str, ...] = ("objects", "trials", "obs")

    def __init__(
        self,
        num_envs: int = 1,
        reward: RewardFunction | str | None = None,
        render_mode: str | None = None,
        autoreset: bool = True,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        **task: Any,
    ) -> None:
        self.task = Task.from_settings(task)
        self.player_indices, self.rules, self.autoreset = (
            self.task.get_agent_indices(),
            self.task.make_rules(),
            autoreset,
        )
        if not self.task.agents:
            raise MatchfitError("the line-up has no agent; set offense_agents or defense_agents")
        if num_envs % self.task.agents:
            raise MatchfitError(f"num_envs must be a multiple of the {self.task.agents} agents, got {num_envs}")
        match_count = num_envs // self.task.agents
        observation = make_observation_space(self.task)
        self.feature_set = self.task.feature_set
        self.action_set = ActionSet(self.task)
        mode = autoreset_mode if autoreset else AutoresetMode.SAME_STEP
        super().__init__(num_envs, match_count, observation, self.action_set.space, render_mode, mode)
        self.reward = _load_reward_function(reward) if isinstance(reward, str) else reward
        self.objects = np.tile(self.task.make_objects(), (match_count, 1))
        self.trials = np.zeros(match_count, w.TRIAL)
        self.obs = np.zeros((num_envs, *observation.shape), np.float32)
        self._is_attacker = np.tile(np.equal(self.task.get_agent_sides(), w.OFFENSE), match_count)
        self.scripted_roles = simulator.get_scripted_roles(self.objects[0])
        self._commands = np.zeros((self.task.agents, 3))
        self.observation_model = (
            None if self.task.senses == "full" else PartialObservationModel(self.task, self.objects, self.rng_states)
        )
        if self.observation_model:
            self.beliefs, self.trackers = self.observation_model.beliefs, self.observation_model.trackers
            self.STATE = (*self.STATE, "beliefs", "trackers")

    def _start_episodes(self) -> np.ndarray:
        self.obs = np.empty_like(self.obs)
        simulator.start_all(
            self.objects, self.trials, self.rules, self.rng_states, self.player_indices, self.feature_set, self.obs
        )
        if self.observation_model:
            self.observation_model.reset(self.obs)
        return self.obs

    def _step_envs(self, actions: Any) -> StepResult:
        reward, outcome, final_obs = self.step_matches(actions)
        done = outcome != w.IN_GAME
        truncated = outcome == w.OUT_OF_TIME
        is_success = done & ((outcome == w.GOAL) == self._is_attacker)
        info = self._make_info(final_obs, done, outcome=outcome, is_success=is_success)
        return self.obs, reward, done ^ truncated, truncated, info

    def step_matches(self, actions: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Step every match and replace `obs`. Return the rewards, the outcomes and the final observations."""
        action, params = self.action_set.decode(actions, self.num_envs)
        previous_obs, self.obs, final_obs = self.obs, np.empty_like(self.obs), np.zeros(self.obs.shape, np.float32)
        reward, outcome = np.empty(self.num_envs, np.float32), np.empty(self.num_envs, np.int64)
        self.simulate_step(action, params, final_obs, reward, outcome)
        if self.reward:
            next_obs = np.where((outcome != w.IN_GAME)[:, None] & self.autoreset, final_obs, self.obs)
            reward[:] = self.reward(previous_obs, action, params, next_obs, outcome)
        return reward, outcome, final_obs

    def simulate_step(
        self, action: np.ndarray, params: np.ndarray, final_obs: np.ndarray, reward: np.ndarray, outcome: np.ndarray
    ) -> None:
        """Fill `self.obs`, `final_obs`, `reward` and `outcome`."""
        action_table = self.action_set.action_table
        is_planned = action_table is not None or bool(self.observation_model)
        if is_planned:
            simulator.plan_actions(
                self.objects, np.arange(len(self.objects)), self.player_indices, action_table, action, params
            )
        if self.observation_model:
            self.observation_model.plan_actions(action_table, action, params)
        simulator.plan_scripted(self.objects, *self.scripted_roles)
        match = (
            self.objects,
            self.trials,
            self.rules,
            self.rng_states,
            self.player_indices,
            self.feature_set,
            is_planned,
        )
        simulator.step_all(*match, self._commands, action, params, self.autoreset, self.obs, final_obs, reward, outcome)
        if self.observation_model:
            self.observation_model.observe((outcome != w.IN_GAME) & self.autoreset, self.obs)

    def get_global_state(self) -> np.ndarray:
        """Return [num_envs, size]: the state for a centralized critic."""
        state = np.empty((len(self.objects), global_state.get_size(self.objects.shape[1])), np.float32)
        global_state.write_states(self.objects, self.trials, state)
        return state.repeat(self.task.agents, axis=0)

    def render(self) -> Any:
        from matchfit.hfo.game.rendering import draw_frame, get_poses

        return tuple(np.asarray(draw_frame(objects["side"], [get_poses(objects)])) for objects in self.objects)


class HFOEnv(gymnasium.Env):
    """One agent in one match. The arguments are those of `HFOVectorEnv`."""

    metadata: ClassVar = {"render_modes": ["rgb_array"], "render_fps": 10}  # type: ignore[misc]

    def __init__(self, reward: RewardFunction | str | None = None, render_mode: str | None = None, **task: Any) -> None:
        if Task.from_settings(task).agents > 1:
            raise MatchfitError("a Gymnasium environment has one agent; use matchfit.hfo.parallel or make_vec for more")
        self.match = HFOVectorEnv(1, reward, autoreset=False, **task)
        self.observation_space, self.action_space = self.match.single_observation_space, self.match.single_action_space
        self.render_mode = render_mode
        self._is_attacker = bool(self.match.task.offense_agents)
        self._has_reset = False

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self._has_reset = True
        return self.match.reset(seed=seed)[0][0], {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if not self._has_reset:
            raise gymnasium.error.ResetNeeded("call reset() before step()")
        rewards, outcomes, _ = self.match.step_matches(self.match.action_set.make_batch([action]))
        outcome = outcomes.item()
        done = outcome != w.IN_GAME
        truncated = outcome == w.OUT_OF_TIME
        info = {"outcome": w.OUTCOME_NAMES[outcome], "is_success": done and (outcome == w.GOAL) == self._is_attacker}
        return self.match.obs[0], rewards.item(), done and not truncated, truncated, info

    def render(self) -> Any:
        return self.match.render()[0] if self.render_mode else None


def _load_reward_function(name: str) -> RewardFunction:
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise MatchfitError(f"cannot load the reward {name!r} ({error}); give it as module:function") from error
