"""The settings of RL Baselines3 Zoo at 22e3ff2, and training with them, for Stable-Baselines3 and SBX.

The zoo has no DoorKey-8x8 or Memory map, so they take its MiniGrid defaults, and Memory also takes the LSTM of its one
tuned task that needs recurrence, CartPoleNoVel. The mission's text, which never changes, is not observed.
HFO takes the library's defaults, with normalization and 64 environments that share the default rollout size.
A run whose settings have no schedule may go on past the zoo's budget of steps.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from batches import FlatVectorEnv, evaluate_policy, make_training_env
from solve_timer import CARTPOLE, DOOR_KEY, EMPTY_GOAL, FOUR_ROOMS, LANDER, MEMORY, PENDULUM, SolveTimer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

UNLIMITED_STEPS = 10**9


class RunConfig(NamedTuple):
    num_envs: int
    steps: int
    settings: dict[str, Any]  # what differs from the defaults
    normalize: bool = False
    policy: str = "MlpPolicy"


def make_linear_decay(start: float) -> LinearSchedule:
    return LinearSchedule(start, end=0.0, end_fraction=1.0)


MINIGRID = {"n_steps": 128, "learning_rate": 2.5e-4}
LSTM = {"ortho_init": False, "activation_fn": torch.nn.ReLU, "lstm_hidden_size": 64, "net_arch": [64]}
CONFIGS = {
    (CARTPOLE, "PPO"): RunConfig(8, 100_000, {
        "n_steps": 32, "batch_size": 256, "gae_lambda": 0.8, "gamma": 0.98, "n_epochs": 20,
        "learning_rate": make_linear_decay(1e-3), "clip_range": make_linear_decay(0.2),
    }),
    (PENDULUM, "PPO"): RunConfig(4, UNLIMITED_STEPS, {
        "n_steps": 1024, "gamma": 0.9, "learning_rate": 1e-3, "use_sde": True, "sde_sample_freq": 4,
    }),
    (LANDER, "PPO"): RunConfig(16, UNLIMITED_STEPS, {
        "n_steps": 1024, "gae_lambda": 0.98, "gamma": 0.999, "n_epochs": 4, "ent_coef": 0.01,
    }),
    (LANDER, "DQN"): RunConfig(1, 100_000, {
        "learning_rate": 6.3e-4, "batch_size": 128, "buffer_size": 50_000, "learning_starts": 0,
        "target_update_interval": 250, "gradient_steps": -1, "exploration_fraction": 0.12,
        "exploration_final_eps": 0.1, "policy_kwargs": {"net_arch": [256, 256]},
    }),
    (DOOR_KEY, "PPO"): RunConfig(8, UNLIMITED_STEPS, MINIGRID, normalize=True),
    (FOUR_ROOMS, "PPO"): RunConfig(8, UNLIMITED_STEPS, MINIGRID | {"n_steps": 512}, normalize=True),
    (MEMORY, "RecurrentPPO"): RunConfig(8, UNLIMITED_STEPS, MINIGRID | {"policy_kwargs": LSTM}, True, "MlpLstmPolicy"),
    (EMPTY_GOAL, "PPO"): RunConfig(64, UNLIMITED_STEPS, {"n_steps": 32}, normalize=True),
}  # fmt: skip


class VectorEnvAdapter(VecEnv):
    def __init__(self, vector_env: FlatVectorEnv) -> None:
        self.vector_env = vector_env
        super().__init__(vector_env.num_envs, vector_env.observation_space, vector_env.action_space)

    def reset(self) -> np.ndarray:
        return self.vector_env.reset()

    def step_async(self, actions: np.ndarray) -> None:
        self.actions = actions

    def step_wait(self) -> tuple[Any, ...]:
        obs, rewards, terminated, truncated = self.vector_env.step(self.actions)
        done = terminated | truncated
        infos: list[dict[str, Any]] = [{} for _ in done]
        for row in np.flatnonzero(done):
            final_obs = self.vector_env.final_obs[row].astype(np.float32).ravel()
            infos[row] = {"terminal_observation": final_obs, "TimeLimit.truncated": not terminated[row]}
        return obs, rewards, done, infos

    def get_attr(self, *_: Any) -> list[None]:
        return [None] * self.num_envs

    def close(self) -> None:
        self.vector_env.env.close()

    set_attr = env_method = env_is_wrapped = None  # abstract, and never called in training


class EvaluationCallback(BaseCallback):
    def __init__(self, timer: SolveTimer) -> None:
        super().__init__()
        self.timer = timer

    def compute_score(self, episodes: int, seed: int, greedy: bool) -> float:
        normalizer = self.model.get_vec_normalize_env()

        def select_actions(obs: np.ndarray, recurrent_state: Any) -> tuple[np.ndarray, Any]:
            obs = normalizer.normalize_obs(obs) if normalizer else obs
            return self.model.predict(obs, recurrent_state, deterministic=greedy)

        return evaluate_policy(self.timer.env, episodes, seed, select_actions)

    def _on_rollout_start(self) -> None:
        if self.model.num_timesteps:
            self.timer.check_progress(self.model.num_timesteps, self.compute_score)

    def _on_step(self) -> bool:
        return True

    def _on_training_end(self) -> None:
        self.timer.check_progress(self.model.num_timesteps, self.compute_score, is_last=True)


def train(algorithm: type, timer: SolveTimer) -> None:
    config = CONFIGS[timer.env, timer.config_name]
    env = VectorEnvAdapter(make_training_env(timer.env, config.num_envs, timer.seed))
    env = VecNormalize(env) if config.normalize else env
    model = algorithm(config.policy, env, seed=timer.seed, device="cpu", **config.settings)
    model.learn(config.steps, EvaluationCallback(timer))
