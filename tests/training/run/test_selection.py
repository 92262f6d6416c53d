"""Checkpoint selection."""

from functools import partial

import numpy as np
import pytest

import matchfit
from field_tasks import Countdown, Survival
from matchfit.envs.adapters import make_adapter
from matchfit.evaluation.loop import Episode
from matchfit_train import train
from matchfit_train.run.checkpoints import read_checkpoint, write_checkpoint
from matchfit_train.run.metrics import read_metrics
from matchfit_train.run.selection import CheckpointSelector, SelectionSettings, compare_paired, rank_episodes
from models import save_graph

# Every step loses reward, so the agent learns to end its episodes. It is evaluated only at the end.
DEGRADING_SETTINGS = {"step_cost": 5, "rate": 0.02, "rollout": 8, "entropy": 0.3, "eval_every": 100_000}


@pytest.mark.parametrize("ranks_by_speed", [False, True])
def test_a_policy_that_is_better_on_every_episode_never_ranks_lower(ranks_by_speed):
    rng = np.random.default_rng(0)
    for _ in range(300):
        worse, better, improvement_rate = [], [], rng.random()
        for index in range(rng.integers(1, 40)):
            success, steps, total = rng.random() < 0.5, int(rng.integers(2, 500)), rng.normal(0, 100)
            worse.append(Episode(index, "", success, steps, total))
            if rng.random() < improvement_rate or not index:
                steps = int(rng.integers(1, steps if success and ranks_by_speed else 5000))
                success, total = success or rng.random() < 0.3, total + rng.exponential(100)
            better.append(Episode(index, "", success, steps, total))
        assert rank_episodes(better, ranks_by_speed) > rank_episodes(worse, ranks_by_speed)
        assert compare_paired(better, worse) >= 0 >= compare_paired(worse, better)


def test_the_highest_return_wins_although_longer_episodes_allow_fewer_of_them(tmp_path):
    graphs = {"guessing": "zero = Sub(obs, obs) action = Cast<to = 7>(zero)", "correct": "action = Cast<to = 7>(obs)"}
    guessing, correct = (
        matchfit.load(
            save_graph(tmp_path / f"{name}.onnx", f"g (float[B, 1] obs) => (int64[B, 1] action) {{ {body} }}")
        )
        for name, body in graphs.items()
    )
    with CheckpointSelector(
        make_adapter(Survival), SelectionSettings(eval_interval=0, eval_episodes=0), lambda: None
    ) as selector:
        first, _ = selector.evaluate_checkpoint(guessing, 2000, episode_length=2)
        second, is_second_best = selector.evaluate_checkpoint(correct, 10_000, episode_length=80)
        _, is_third_best = selector.evaluate_checkpoint(guessing, 20_000, episode_length=2)
    assert first["episodes"] > second["episodes"] and first["success_rate"] == second["success_rate"] == 1
    assert (second["mean_return"], is_second_best, is_third_best) == (80, True, False)


@pytest.mark.slow
def test_a_run_that_starts_from_an_agent_never_exports_a_worse_one(tmp_path):
    source = train("ppo", Survival, tmp_path / "source", steps=6000, settings={"rollout": 8})
    assert matchfit.evaluate(source, Survival, 20)["mean_return"] == 80
    run = train("ppo", Survival, tmp_path / "run", steps=8000, init_from=source, settings=DEGRADING_SETTINGS)
    assert read_metrics(run)[-1]["eval/mean_reward"] < 10
    assert matchfit.evaluate(run, Survival, 20)["mean_return"] == 80


@pytest.mark.slow
def test_a_run_that_starts_from_an_agent_reads_observations_as_that_agent_did(tmp_path):
    env, settings = "matchfit/HFO-EmptyGoal-v0", {"envs": 4, "eval_episodes": 1}
    source = train("hppo", env, tmp_path / "source", steps=1, settings=settings | {"mirror": False})
    run = train("hppo", env, tmp_path / "run", steps=1, init_from=source, settings=settings | {"rate": 0})
    obs = np.random.default_rng(0).uniform(-1, 1, (20, 59)).astype(np.float32)
    expected, actual = (matchfit.load(path).start(20).step(obs)["params"] for path in (source, run))
    np.testing.assert_allclose(actual, expected, atol=1e-3)


@pytest.mark.slow
def test_the_unevaluated_agent_of_a_resumed_run_is_a_candidate(tmp_path):
    trained = train("ppo", Survival, tmp_path / "trained", steps=6000, settings={"rollout": 8})
    run = train("ppo", Survival, tmp_path / "run", steps=1, settings=DEGRADING_SETTINGS)
    header, state = read_checkpoint(run / "last.safetensors")
    state["network"] = state["average"] = read_checkpoint(trained / "best.safetensors")[1]["network"]
    write_checkpoint(run / "last.safetensors", header | {"evaluated": False}, state)
    train("ppo", Survival, run, steps=8000, resume=True)
    assert read_metrics(run)[-1]["eval/mean_reward"] < 10
    assert matchfit.evaluate(run, Survival, 20)["mean_return"] == 80


@pytest.mark.slow
def test_selection_plays_a_long_episode_to_its_own_time_limit(tmp_path):
    run = train("ppo", partial(Countdown, 10_500), tmp_path, steps=1, settings={"eval_episodes": 1})
    assert read_metrics(run)[-1]["eval/mean_reward"] == 10_500
