"""The parts of the GPU simulator that can be tested without a GPU."""

import os
import re
import subprocess
import sys

import pytest
import torch

import cuda_launches
from matchfit.envs.adapters import make_adapter
from matchfit.envs.adapters.base import SELECTION_SEEDS
from matchfit.envs.kernels import cuda
from matchfit.errors import MatchfitError
from matchfit.evaluation.loop import play_episodes
from matchfit.hfo.envs import per_match
from matchfit.hfo.game.task import Task
from matchfit_train.config.run_config import RunConfig
from matchfit_train.device_envs import make_device_env, make_device_eval_env
from matchfit_train.device_envs.hfo import HFOTensorEnv, list_verified_tasks, verify_simulator
from matchfit_train.export.agent import ExportedAgent
from matchfit_train.run.device_evaluation import DeviceEvaluator
from matchfit_train.trainer import CPU, Trainer

STAGES = [name for name, value in vars(per_match).items() if hasattr(value, "py_func")]
LINE_UP = {"offense_agents": 2, "defense_npcs": 2, "frames_per_trial": 20}


@pytest.mark.slow
@pytest.mark.parametrize("name", STAGES)
def test_a_kernel_compiles_to_ptx_that_takes_the_launchers_parameters(name):
    pytest.importorskip("numba_cuda")
    function = getattr(per_match, name)
    arguments = cuda_launches.record_launches()[function]
    (entry,) = re.findall(r"\.entry .*?\)", cuda_launches.compile_without_gpu(function, arguments), re.S)
    parameter_count = 1 + sum(len(cuda.flatten_argument(argument)) for argument in arguments)
    assert re.findall(r"\.param \.(\w+)", entry) == ["u64"] * parameter_count


@pytest.mark.slow
def test_matches_in_the_cuda_simulator_equal_the_cpus():
    subprocess.run([sys.executable, cuda_launches.__file__], env=os.environ | {"NUMBA_ENABLE_CUDASIM": "1"}, check=True)


@pytest.mark.parametrize("senses", ["full", "mixed", "sight"])
def test_a_large_line_up_is_verified_with_full_state_and_sight_in_a_small_one(senses):
    task = Task(offense_agents=0, offense_npcs=6, defense_agents=7, agent_play_goalie=True, senses=senses)
    variants = [(variant.senses, variant.agents, variant.offense_npcs) for variant in list_verified_tasks(task)]
    assert variants == [("full", 7, 6), *[("sight", 1, 1)] * (senses != "full")]


def test_a_simulator_that_differs_is_rejected():
    with pytest.raises(MatchfitError, match="differs from the CPU"):
        verify_simulator(HFOTensorEnv(Task(deterministic=True), 4, CPU), Task())


def make_trainer(is_device_resident):
    adapter = make_adapter("matchfit/HFO-v0", LINE_UP)
    config = RunConfig.resolve("hppo", adapter, "default", 0, {"envs": 8, "rollout": 16, "batch": 64})
    adapter.training_settings = {"opponents": "graded", "senses": "mixed"}
    env = make_device_env(adapter, 8, CPU, True) if is_device_resident else adapter.make_vector_env(8)
    return Trainer(config, adapter, env)


def train_weights(trainer, iterations):
    for _ in range(iterations):
        trainer.run_iteration()
    return trainer.network.state_dict()


@pytest.mark.slow
@pytest.mark.parametrize("starts_on_device", [False, True])
def test_a_run_moves_between_the_host_and_the_device_resident_simulator_unchanged(starts_on_device):
    expected = train_weights(make_trainer(False), 4)
    first = make_trainer(starts_on_device)
    train_weights(first, 2)
    state = first.state_dict()
    second = make_trainer(not starts_on_device)
    second.load_state_dict(state)
    torch.testing.assert_close(train_weights(second, 2), expected, atol=0, rtol=0)


@pytest.mark.slow
def test_evaluation_on_the_device_plays_the_hosts_episodes():
    adapter, network = make_adapter("matchfit/HFO-v0", LINE_UP), make_trainer(False).network
    evaluator = DeviceEvaluator(make_device_eval_env(adapter, 5, CPU), network, agent_count=2)
    played = play_episodes(ExportedAgent(network, {}).policy, adapter.make_eval_env(5), 5, SELECTION_SEEDS)
    expected = [
        (episode.success, episode.steps, episode.total_reward)
        for episode in sorted(played, key=lambda episode: episode.index)
    ]
    for _ in range(2):
        actual = [
            (episode.success, episode.steps, episode.total_reward) for episode in evaluator.play_episodes(network)
        ]
        assert actual == [pytest.approx(row, abs=1e-3) for row in expected]


@pytest.mark.parametrize("settings", [{"actions": "high"}, {"reward": "numpy:zeros"}, {"flat_actions": True}], ids=str)
def test_a_task_that_needs_the_host_has_no_device_env(settings):
    assert make_device_env(make_adapter("matchfit/HFO-v0", settings), 4, CPU) is None
