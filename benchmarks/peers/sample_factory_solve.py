"""Sample Factory 2.1's time from process start to a solved task. It writes into the working directory.

Every config samples a batch in one process, as its examples for EnvPool do; its workers would need more than two cores.

- `example` has the settings of its own example for the task: train_gym_env.py for CartPole, its notebook for
  LunarLander, and otherwise its defaults.
- `mujoco` and `envpool` are its two tuned sets for vector observations, from sf_examples/mujoco and
  sf_examples/envpool/mujoco. On the maps they keep its default bonus for entropy, and on Memory they gain a GRU.
"""

import argparse
from functools import partial
from typing import Any

import gymnasium
import numpy as np
import torch
from batches import evaluate_policy, make_training_env
from sample_factory.algo.runners.runner import AlgoObserver, Runner
from sample_factory.algo.utils.action_distributions import argmax_actions
from sample_factory.algo.utils.rl_utils import prepare_and_normalize_obs
from sample_factory.cfg.arguments import parse_full_cfg, parse_sf_args
from sample_factory.envs.env_utils import register_env
from sample_factory.model.model_utils import get_rnn_size
from sample_factory.train import make_runner
from sf_examples.envpool.mujoco.envpool_mujoco_params import mujoco_envpool_override_defaults
from sf_examples.mujoco.mujoco_params import mujoco_override_defaults
from solve_timer import CARTPOLE, EMPTY_GOAL, LANDER, MAPS, MEMORY, SolveTimer

NUM_ENVS = 64
ONE_PROCESS = {
    "device": "cpu", "serial_mode": True, "async_rl": False, "batched_sampling": True,
    "num_workers": 1, "num_envs_per_worker": 1, "worker_num_splits": 1, "use_env_info_cache": True,
}  # fmt: skip
EXAMPLES = {
    CARTPOLE: {"use_rnn": False, "recurrence": 1, "batch_size": 512, "reward_scale": 0.1},
    LANDER: {"reward_scale": 0.05, "gae_lambda": 0.99},
}
TUNED = {"mujoco": mujoco_override_defaults, "envpool": mujoco_envpool_override_defaults}
GRU = {"use_rnn": True, "rnn_size": 64, "recurrence": 32}
CONFIGS = [(env, config_name) for env in (CARTPOLE, LANDER, *MAPS, EMPTY_GOAL) for config_name in ("example", *TUNED)]

# Sample Factory reads this through its wrappers. Those of Gymnasium 1, which matchfit needs, do not pass it on.
gymnasium.Wrapper.num_agents = NUM_ENVS


class VectorEnvAdapter(gymnasium.Env):
    num_agents = NUM_ENVS

    def __init__(self, env: str, name: str, cfg: argparse.Namespace, *_: Any, **__: Any) -> None:
        self.vector_env = make_training_env(env, NUM_ENVS, cfg.seed)
        self.observation_space, self.action_space = self.vector_env.observation_space, self.vector_env.action_space

    def reset(self, **_: Any) -> tuple[np.ndarray, dict]:
        return self.vector_env.reset(), {}

    def step(self, actions: np.ndarray) -> tuple[Any, ...]:
        obs, rewards, terminated, truncated = self.vector_env.step(clip_actions(self.action_space, actions))
        return obs, rewards, terminated, truncated, {"time_outs": torch.from_numpy(truncated & ~terminated)}


def clip_actions(space: gymnasium.Space, actions: np.ndarray) -> np.ndarray:
    return actions.clip(space.low, space.high) if isinstance(space, gymnasium.spaces.Box) else actions.ravel()


class EvaluationCallback(AlgoObserver):
    def __init__(self, timer: SolveTimer) -> None:
        self.timer = timer

    def on_training_step(self, runner: Runner, training_iteration_since_resume: int) -> None:
        self.learner = runner.learners[0].learner
        steps = self.learner.env_steps
        self.timer.check_progress(steps, self.compute_score, is_last=steps >= runner.cfg.train_for_env_steps)

    def compute_score(self, episodes: int, seed: int, greedy: bool) -> float:
        network = self.learner.actor_critic

        @torch.no_grad()
        def select_actions(obs: np.ndarray, recurrent_state: Any) -> tuple[np.ndarray, Any]:
            recurrent_state = (
                torch.zeros(episodes, get_rnn_size(self.learner.cfg)) if recurrent_state is None else recurrent_state
            )
            outputs = network(prepare_and_normalize_obs(network, {"obs": torch.from_numpy(obs)}), recurrent_state)
            actions = argmax_actions(network.action_distribution()) if greedy else outputs["actions"]
            return clip_actions(self.learner.env_info.action_space, actions.numpy()), outputs["new_rnn_states"]

        was_training = network.training
        network.eval()  # Otherwise evaluation would update the normalizer.
        score = evaluate_policy(self.timer.env, episodes, seed, select_actions)
        network.train(was_training)
        return score


def main() -> None:
    timer = SolveTimer(__doc__, CONFIGS)
    name = timer.env.replace("/", "-")  # it names a file after this
    register_env(name, partial(VectorEnvAdapter, timer.env))
    arguments = [f"--env={name}", f"--seed={timer.seed}", "--restart_behavior=overwrite"]
    parser, defaults = parse_sf_args(arguments)
    if timer.config_name in TUNED:
        TUNED[timer.config_name](timer.env, parser)
        if timer.env in MAPS:
            parser.set_defaults(exploration_loss_coeff=defaults.exploration_loss_coeff)
        if timer.env == MEMORY:
            parser.set_defaults(**GRU)
    else:
        parser.set_defaults(**EXAMPLES.get(timer.env, {}))
    parser.set_defaults(**ONE_PROCESS)
    _, runner = make_runner(parse_full_cfg(parser, arguments))
    runner.register_observer(EvaluationCallback(timer))
    runner.init()
    runner.run()


if __name__ == "__main__":
    main()
