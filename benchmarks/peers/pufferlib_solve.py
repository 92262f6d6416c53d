"""PufferLib 3.0's time from process start to a solved task. It writes into the working directory.

The config `published` is its own config file for the task: ocean/cartpole.ini, minigrid.ini, or else default.ini.
Those are sized for a GPU. The config `small` keeps default.ini's Muon and its other settings, with a batch that suits
two cores. Only the Memory map and the published CartPole have an LSTM.

CartPole is PufferLib's own, in C, whose episodes end at 200 steps; the policy is scored on Gymnasium's. The other tasks
are given to it as native environments. It clips rewards to ±1, so larger ones are scaled to fit.
"""

import sys
from typing import Any

import numpy as np
import pufferlib
import pufferlib.models
import torch
from batches import evaluate_policy, make_training_env
from pufferlib import pufferl
from solve_timer import CARTPOLE, EMPTY_GOAL, LANDER, MAPS, MEMORY, SolveTimer

REWARD_SCALES = {LANDER: 0.01, EMPTY_GOAL: 0.2}
SMALL = {"minibatch_size": 2048}
# The config's name, the number of environments, and what differs from the config.
CONFIGS = {
    (CARTPOLE, "published"): ("puffer_cartpole", 8192, {}),
    (CARTPOLE, "small"): ("default", 128, SMALL | {"total_timesteps": 2_000_000}),
    **{(env, "published"): ("minigrid", 48, {"total_timesteps": 10**9}) for env in MAPS},
    **{(env, "small"): ("default", 256, SMALL) for env in (LANDER, *MAPS, EMPTY_GOAL)},
}


class VectorEnvAdapter(pufferlib.PufferEnv):
    def __init__(self, env: str, num_envs: int, seed: int) -> None:
        self.vector_env = make_training_env(env, num_envs, seed)
        self.reward_scale = REWARD_SCALES.get(env, 1.0)
        self.single_observation_space = self.vector_env.observation_space
        self.single_action_space = self.vector_env.action_space
        self.num_agents = self.agents_per_batch = num_envs  # Its LSTM reads `agents_per_batch`.
        super().__init__()

    def reset(self, seed: int | None = None) -> tuple[np.ndarray, list]:
        self.observations[:] = self.vector_env.reset()
        return self.observations, []

    def step(self, actions: np.ndarray) -> tuple[Any, ...]:
        self.observations[:], rewards, terminated, truncated = self.vector_env.step(actions)
        self.rewards[:] = rewards * self.reward_scale
        self.terminals[:] = terminated | truncated  # its trainer does not read truncations
        return self.observations, self.rewards, self.terminals, self.truncations, []


def make_env(env: str, num_envs: int, seed: int) -> pufferlib.PufferEnv:
    if env != CARTPOLE:
        return VectorEnvAdapter(env, num_envs, seed)
    from pufferlib.ocean.cartpole.cartpole import Cartpole

    return Cartpole(num_envs, seed=seed)


def main() -> None:
    timer = SolveTimer(__doc__, CONFIGS)
    name, num_envs, overrides = CONFIGS[timer.env, timer.config_name]
    del sys.argv[1:]  # load_config reads the command line
    has_lstm = timer.env == MEMORY or (timer.env, timer.config_name) == (CARTPOLE, "published")
    config = pufferl.load_config(name)["train"] | overrides
    config.update(env=name, device="cpu", seed=timer.seed, use_rnn=has_lstm)
    if config["batch_size"] != "auto":
        config["bptt_horizon"] = "auto"
    torch.manual_seed(timer.seed)
    env = make_env(timer.env, num_envs, timer.seed)
    network = pufferlib.models.Default(env)
    network = pufferlib.models.LSTMWrapper(env, network) if has_lstm else network

    def compute_score(episodes: int, seed: int, greedy: bool) -> float:
        @torch.no_grad()
        def select_actions(obs: np.ndarray, recurrent_state: Any) -> tuple[np.ndarray, Any]:
            recurrent_state = recurrent_state or {"lstm_h": None, "lstm_c": None}
            logits, _ = network.forward_eval(torch.from_numpy(obs), recurrent_state)
            if isinstance(logits, torch.distributions.Normal):
                return logits.mean.clamp(-1, 1).numpy(), recurrent_state
            actions = logits.argmax(-1) if greedy else torch.multinomial(logits.softmax(-1), 1)[:, 0]
            return actions.numpy(), recurrent_state

        return evaluate_policy(timer.env, episodes, seed, select_actions)

    trainer = pufferl.PuffeRL(config, env, network)
    while True:
        trainer.evaluate()  # its name for collecting a rollout
        trainer.train()
        timer.check_progress(
            trainer.global_step, compute_score, is_last=trainer.global_step >= config["total_timesteps"]
        )


if __name__ == "__main__":
    main()
