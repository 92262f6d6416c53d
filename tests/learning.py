"""Configurations and trainers without a run directory."""

import torch

from matchfit.envs.adapters import make_adapter
from matchfit_train.config.run_config import RunConfig, split_settings
from matchfit_train.device_envs import make_device_env
from matchfit_train.spaces import Spaces
from matchfit_train.trainer import Trainer, build_network


def make_config(algorithm, task, preset="default", **settings):
    overrides, env_settings = split_settings(settings)
    return RunConfig.resolve(algorithm, make_adapter(task, env_settings), preset, 0, overrides)


def make_network(algorithm, task, preset="default", **settings):
    torch.manual_seed(0)
    config = make_config(algorithm, task, preset, **settings)
    return build_network(config, Spaces.from_adapter(make_adapter(task))).requires_grad_(False)


def make_trainer(algorithm, task, preset="default", device="cpu", **settings):
    torch.set_num_threads(1)
    adapter = make_adapter(task)
    config = RunConfig.resolve(algorithm, adapter, preset, 0, settings)
    num_envs, has_central_critic = config.settings["envs"], config.settings.get("central_critic", False)
    env = device == "cuda" and make_device_env(adapter, num_envs, torch.device(device), has_central_critic)
    return Trainer(config, adapter, env or adapter.make_vector_env(num_envs), torch.device(device))


def collect_batch(trainer):
    return trainer.learner.make_batch(trainer.collector.collect())


def measure_first_kl(trainer):
    """Return the KL divergence at the first gradient step on a new rollout, and that rollout's batch."""
    batch = collect_batch(trainer)
    log_ratio = trainer.learner.update_minibatch(batch)["log_ratio"]
    return log_ratio.square().mean() / 2, batch
