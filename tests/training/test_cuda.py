"""Training on a GPU."""

import pytest
import torch

import matchfit
import matchfit_train
from learning import make_trainer
from matchfit_train.cuda_graphs import GraphedFunction
from matchfit_train.run.metrics import read_metrics

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")]

EMPTY_GOAL = "matchfit/HFO-EmptyGoal-v0"


@pytest.mark.parametrize(
    ("algorithm", "preset", "overrides"),
    [("pddpg", "paper", {}), ("mpdqn", "default", {}), ("mpdqn", "default", {"optimiser": "muon"})],
    ids=str,
)
def test_graphed_updates_equal_eager_ones(algorithm, preset, overrides, monkeypatch):
    def train_weights():
        trainer = make_trainer(algorithm, EMPTY_GOAL, preset, "cuda", learning_starts=64, **overrides)
        for _ in range(16):
            trainer.run_iteration()
        assert trainer.learner.actor_optimizer.step_count > 10
        return {name: part.state_dict() for name, part in trainer.learner.get_components().items() if name != "replay"}

    graphed = train_weights()
    eager_calls = []
    monkeypatch.setattr(
        GraphedFunction, "__call__", lambda self, *arguments: eager_calls.append(1) or self.function(*arguments)
    )
    torch.testing.assert_close(graphed, train_weights())
    assert len(eager_calls) > 10


@pytest.mark.parametrize(
    ("algorithm", "env", "overrides"),
    [
        ("hppo", "matchfit/HFO-Keeper-v0", {"lstm": True}),
        ("arppo", "CartPole-v1", {}),  # Its network is normalized and recurrent.
        ("arppo", "matchfit/FourRooms-v1", {"optimiser": "adam", "rate": 1e-4}),
    ],
)
def test_graphed_rollouts_and_updates_equal_eager_ones(algorithm, env, overrides, monkeypatch):
    def train_weights():
        trainer = make_trainer(algorithm, env, "default", "cuda", envs=64, rollout=16, batch=256, **overrides)
        for _ in range(6):
            trainer.run_iteration()
        return trainer.network.state_dict()

    graphed = train_weights()
    eager_calls = []
    monkeypatch.setattr(
        GraphedFunction, "__call__", lambda self, *arguments: eager_calls.append(1) or self.function(*arguments)
    )
    torch.testing.assert_close(graphed, train_weights(), atol=1e-4, rtol=0)
    assert len(eager_calls) > 20


@pytest.mark.parametrize(
    ("algorithm", "env", "steps"),
    [
        ("ppo", "CartPole-v1", 8192),
        ("arppo", "MiniGrid-Empty-5x5-v0", 16_384),
        ("pddpg", EMPTY_GOAL, 32_768),
        ("hppo", EMPTY_GOAL, 262_144),
    ],
)
def test_a_run_moves_between_the_gpu_and_the_cpu(algorithm, env, steps, tmp_path):
    for stage, device in enumerate(["cuda", "cuda", "cpu", "cuda"], 1):
        settings = {"eval_episodes": 4}
        matchfit_train.train(
            algorithm, env, tmp_path, steps=stage * steps, settings=settings, device=device, resume=True
        )
    evaluated_stages = {row["step"] // steps for row in read_metrics(tmp_path) if "eval/episodes" in row}
    assert evaluated_stages >= {1, 2, 3, 4}
    assert matchfit.evaluate(tmp_path, env, episodes=2)["episodes"] == 2
