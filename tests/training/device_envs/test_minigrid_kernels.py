"""The MiniGrid engine's CUDA kernels, on a machine that has no GPU."""

import os
import re
import subprocess
import sys
from types import SimpleNamespace
from unittest import mock

import gymnasium
import pytest
import torch

import cuda_launches
from matchfit.envs.kernels import cuda
from matchfit.grid import per_env
from matchfit_train.device_envs.minigrid import GridTensorEnv, verify_engine

pytestmark = pytest.mark.slow

TASKS = ("MiniGrid-DoorKey-5x5-v0", "BabyAI-GoToLocal-v0")  # With the engine's generator, and with a pool.


def make_launching_env(like):
    """Return an environment on CPU tensors that calls `cuda.launch_kernel`, as it does on a GPU."""
    env = GridTensorEnv(like, 3, torch.device("cpu"))
    env.uses_cuda_kernels = True
    return env


def test_every_kernel_compiles_to_ptx_that_takes_the_launchers_parameters():
    pytest.importorskip("numba_cuda")
    with mock.patch.object(cuda, "launch_kernel") as launch:
        for task in TASKS:
            make_launching_env(gymnasium.make(task)).step({"action": torch.zeros(3, dtype=torch.int64)})
    launches = {call.args[0]: call.args[1] for call in launch.call_args_list}
    assert launches.keys() == per_env.CPU_LAUNCHERS.keys()
    for function, arguments in launches.items():
        (entry,) = re.findall(r"\.entry .*?\)", cuda_launches.compile_without_gpu(function, arguments), re.S)
        parameter_count = 1 + sum(len(cuda.flatten_argument(argument)) for argument in arguments)
        assert re.findall(r"\.param \.(\w+)", entry) == ["u64"] * parameter_count


def test_maps_in_the_cuda_simulator_equal_the_cpus():
    variables = {"NUMBA_ENABLE_CUDASIM": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, __file__], env=os.environ | variables, check=True)


def launch_compiled_stage(function, *arguments):
    """A stage calls device functions, which Python cannot, so each simulated thread runs the compiled stage."""
    cuda_launches.launch_in_simulator(SimpleNamespace(py_func=function), *arguments)


if __name__ == "__main__":
    with mock.patch.object(cuda, "launch_kernel", launch_compiled_stage):
        for task in TASKS:
            like = gymnasium.make(task, max_steps=6)
            verify_engine(make_launching_env(like), like, step_count=20)
