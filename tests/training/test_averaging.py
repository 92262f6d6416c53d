"""The exported agent is a moving average of the network's weights."""

import numpy as np
import pytest
import torch
from torch.nn.utils import parameters_to_vector

import matchfit
from learning import make_trainer
from matchfit_train import train
from matchfit_train.export.agent import export_run
from matchfit_train.run.checkpoints import read_checkpoint

EMPTY_GOAL = "matchfit/HFO-EmptyGoal-v0"
SMALL_SETTINGS = {"envs": 16, "batch": 32, "learning_starts": 64, "hidden": [8], "eval_episodes": 1, "averaging": 0.5}


def test_iterations_are_weighted_linearly_when_averaging_is_one_half():
    """An averaging coefficient of 2 / n at iteration n gives that iteration a weight proportional to n − 1."""
    trainer, weight_history = make_trainer("ppo", "Pendulum-v1", envs=4, rollout=8, averaging=0.5), []
    for _ in range(5):
        trainer.run_iteration()
        weight_history.append(parameters_to_vector(trainer.network.parameters()).detach())
    expected = torch.arange(5.0) @ torch.stack(weight_history) / 10
    torch.testing.assert_close(parameters_to_vector(trainer.agent.parameters()), expected)
    assert not torch.allclose(expected, weight_history[-1])
    torch.testing.assert_close(list(trainer.agent.buffers()), list(trainer.network.buffers()))


def test_a_resumed_run_has_the_same_mean(tmp_path):
    train("pddpg", EMPTY_GOAL, tmp_path / "uninterrupted", steps=640, settings=SMALL_SETTINGS)
    train("pddpg", EMPTY_GOAL, tmp_path / "resumed", steps=320, settings=SMALL_SETTINGS)
    train("pddpg", EMPTY_GOAL, tmp_path / "resumed", steps=640, resume=True)
    uninterrupted, resumed = (
        read_checkpoint(tmp_path / name / "last.safetensors")[1] for name in ("uninterrupted", "resumed")
    )
    torch.testing.assert_close(uninterrupted["average"], resumed["average"], atol=0, rtol=0)


@pytest.mark.parametrize("checkpoint", ["best", "last"])
def test_either_checkpoint_exports_the_agent_that_was_evaluated(checkpoint, tmp_path):
    run = train("pddpg", EMPTY_GOAL, tmp_path / "run", steps=640, settings=SMALL_SETTINGS)
    export_run(run, agent := tmp_path / "agent.onnx", checkpoint)
    obs = np.random.default_rng(0).uniform(-1, 1, (5, 59)).astype(np.float32)
    evaluated, exported = (matchfit.load(path).start(5).step(obs)["params"] for path in (run, agent))
    np.testing.assert_array_equal(exported, evaluated)
    state = read_checkpoint(run / "last.safetensors")[1]
    assert not torch.equal(state["average"]["actor.layers.0.weight"], state["network"]["actor.layers.0.weight"])
