"""Simulators whose state is in tensors, so that training on a GPU never waits for the host."""

import torch

from matchfit.envs.adapters.base import EnvAdapter
from matchfit.envs.adapters.hfo import HFOAdapter
from matchfit.envs.adapters.minigrid import MiniGridAdapter
from matchfit_train.envs import TensorEnv


def make_device_env(
    adapter: EnvAdapter, num_envs: int, device: torch.device, provides_global_state: bool = False
) -> TensorEnv | None:
    """Return the training environments on `device`, or None if the task needs the host."""
    if isinstance(adapter, MiniGridAdapter):
        from matchfit_train.device_envs.minigrid import make_grid_env  # This loads the engine.

        return make_grid_env(adapter, num_envs, device)
    if not (isinstance(adapter, HFOAdapter) and adapter.can_simulate_on_device()):
        return None
    from matchfit_train.device_envs.hfo import make_verified_env  # This loads the simulator.

    return make_verified_env(
        adapter.make_task(adapter.get_training_settings()), num_envs, device, provides_global_state
    )


def make_device_eval_env(adapter: EnvAdapter, episode_count: int, device: torch.device) -> TensorEnv | None:
    """Return the environments of checkpoint selection on `device`, or None if the task needs the host."""
    if not (isinstance(adapter, HFOAdapter) and adapter.can_simulate_on_device()):
        return None
    from matchfit_train.device_envs.hfo import make_verified_env

    task = adapter.make_task(adapter.get_evaluation_settings())
    return make_verified_env(task, episode_count * task.agents, device)
