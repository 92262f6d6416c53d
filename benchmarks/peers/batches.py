"""The fastest vector environment that a peer can use for each task, with flat observations and same-step autoreset.

LunarLander is trained on EnvPool's C++ version, and evaluated on Gymnasium's. CartPole and Pendulum are solved in less
time than EnvPool's import would save. The maps and HFO use matchfit's native vector environments, which are faster than
EnvPool's maps.
"""

from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from solve_timer import EMPTY_GOAL, LANDER, MAPS

# Maps observations and the recurrent state, which is initially None, to actions and the next state.
Policy = Callable[[np.ndarray, Any], tuple[np.ndarray, Any]]


class FlatVectorEnv:
    """`step` returns (obs, rewards, terminated, truncated), and stores the final observations in `final_obs`."""

    observation_space: gymnasium.spaces.Box
    action_space: gymnasium.Space
    final_obs: np.ndarray

    def __init__(self, env: str, num_envs: int, seed: int) -> None:
        self.num_envs, self.seed = num_envs, seed
        if env in MAPS or env == EMPTY_GOAL:
            import matchfit.envs  # noqa: F401
        if env in MAPS:
            from matchfit.grid.vector import GridVectorEnv

            self.env = GridVectorEnv(gymnasium.make(env), num_envs, "SameStep")
        elif env == EMPTY_GOAL:
            self.env = gymnasium.make_vec(env, num_envs, flat_actions=True, autoreset_mode="SameStep")
        else:
            self.env = gymnasium.make_vec(env, num_envs, "sync", {"autoreset_mode": "SameStep"})
        self.observation_space = make_unbounded_space(self.env.single_observation_space)
        self.action_space = self.env.single_action_space

    def reset(self) -> np.ndarray:
        return self.flatten_obs(self.env.reset(seed=self.seed)[0])

    def step(self, actions: np.ndarray) -> tuple[np.ndarray, ...]:
        obs, rewards, terminated, truncated, self.info = self.env.step(actions)
        self.final_obs = self.info.get("final_obs")
        return self.flatten_obs(obs), rewards.astype(np.float32), terminated, truncated

    def flatten_obs(self, obs: np.ndarray) -> np.ndarray:
        return obs.reshape(self.num_envs, -1).astype(np.float32)


class EnvPoolVectorEnv(FlatVectorEnv):
    def __init__(self, env: str, num_envs: int, seed: int) -> None:
        import envpool

        self.num_envs = num_envs
        self.env = envpool.make_gymnasium(env, num_envs=num_envs, seed=seed)
        self.observation_space = make_unbounded_space(self.env.observation_space)
        self.action_space = self.env.action_space

    def reset(self) -> np.ndarray:
        return self.flatten_obs(self.env.reset()[0])

    def step(self, actions: np.ndarray) -> tuple[np.ndarray, ...]:
        self.final_obs, rewards, terminated, truncated, _ = self.env.step(actions)
        obs = self.flatten_obs(self.final_obs)
        if len(done := np.flatnonzero(terminated | truncated)):
            obs[done] = self.env.reset(done)[0]
        return obs, rewards, terminated, truncated


def make_unbounded_space(space: gymnasium.Space) -> gymnasium.spaces.Box:
    return gymnasium.spaces.Box(-np.inf, np.inf, (int(np.prod(space.shape)),), np.float32)


def make_training_env(env: str, num_envs: int, seed: int) -> FlatVectorEnv:
    return (EnvPoolVectorEnv if env == LANDER and num_envs > 1 else FlatVectorEnv)(env, num_envs, seed * num_envs)


def evaluate_policy(env: str, episodes: int, seed: int, policy: Policy) -> float:
    """Return the success rate or mean return of each environment's first episode."""
    vector_env = FlatVectorEnv(env, episodes, seed)
    obs, recurrent_state = vector_env.reset(), None
    scores, is_running = np.zeros(episodes), np.ones(episodes, bool)
    while is_running.any():
        actions, recurrent_state = policy(obs, recurrent_state)
        obs, rewards, terminated, truncated = vector_env.step(actions)
        scores += is_running * vector_env.info.get("is_success", rewards)
        is_running &= ~(terminated | truncated)
    return float(scores.mean())
