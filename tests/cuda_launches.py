"""The simulator's CUDA launches, on a machine that has no GPU."""

import ctypes
import math
from dataclasses import replace
from types import SimpleNamespace
from unittest import mock

import numpy as np
import torch

from matchfit.envs.kernels import cuda
from matchfit.hfo.game.task import Task
from matchfit_train.device_envs.hfo import HFOTensorEnv, verify_simulator

CAPABILITY = (9, 0)
EVERY_STAGE_TASK = Task(offense_agents=2, offense_npcs=1, defense_npcs=3, opponents="varied", senses="mixed")


def make_launching_env(task, num_envs):
    """Return an environment on CPU tensors that calls `cuda.launch_kernel`, as it does on a GPU."""
    env = HFOTensorEnv(task, num_envs, torch.device("cpu"), provides_global_state=True)
    env.uses_cuda_kernels = True
    return env


def record_launches():
    """Return the arguments of every kernel."""
    env = make_launching_env(EVERY_STAGE_TASK, 4)
    with mock.patch.object(cuda, "launch_kernel") as launch:
        env.step({"action": torch.zeros(4, dtype=torch.int64), "params": torch.zeros(4, 6)})
    return {call.args[0]: call.args[1] for call in launch.call_args_list}


def compile_without_gpu(function, arguments):
    device = SimpleNamespace(compute_capability=CAPABILITY)
    with mock.patch("numba.cuda.dispatcher.get_current_device", return_value=device):
        return cuda.compile_to_ptx(function, arguments, CAPABILITY)


def view_array(argument):
    if not isinstance(argument, cuda.DeviceArray):
        return int(argument)
    memory = (ctypes.c_char * (math.prod(argument.shape) * argument.dtype.itemsize)).from_address(argument.address)
    return np.frombuffer(memory, argument.dtype).reshape(argument.shape)


def launch_in_simulator(function, arguments, world_count, block_size, stream):
    """This needs NUMBA_ENABLE_CUDASIM=1. Each block has two threads, so that the last may be idle."""
    import numba.cuda

    arrays = [view_array(argument) for argument in arguments]  # The simulator would copy them as arguments.
    kernel = numba.cuda.jit(cuda.make_kernel(lambda index: function.py_func(int(index), *arrays)))
    kernel[math.ceil(world_count / 2), 2](world_count, ())


if __name__ == "__main__":
    short_trials = {"frames_per_trial": 5}
    with mock.patch.object(cuda, "launch_kernel", launch_in_simulator):
        for task in (replace(EVERY_STAGE_TASK, **short_trials), Task(1, 0, 2, features="padded", **short_trials)):
            verify_simulator(make_launching_env(task, 3 * task.agents), task, step_count=14, max_mismatch_fraction=0.1)
