"""Tests of each learner on tasks that it learns in seconds."""

from types import SimpleNamespace

import pytest
import torch

from learning import make_trainer, measure_first_kl
from matchfit_train.run.checkpoints import read_checkpoint, write_checkpoint
from toy_tasks import ActionSpaceEnv, ConstantRewardEnv

EMPTY_GOAL, SMALL_MAP = "matchfit/HFO-EmptyGoal-v0", "MiniGrid-Empty-Random-5x5-v0"
SMALL_REPLAY_SETTINGS = {"learning_starts": 200, "epsilon_updates": 100, "batch": 64, "hidden": [32, 32]}


def train_until_success(trainer, max_steps, target_success_rate):
    while (
        trainer.collector.steps < max_steps
        and trainer.collector.episodes.compute_metrics().get("rollout/success_rate", 0) < target_success_rate
    ):
        trainer.run_iteration()
    return trainer.collector.episodes.compute_metrics()["rollout/success_rate"]


@pytest.mark.parametrize(
    ("algorithm", "env", "preset"),
    [
        ("arppo", SMALL_MAP, "default"),
        pytest.param("rppo", SMALL_MAP, "paper", marks=pytest.mark.slow),
        pytest.param("hppo", EMPTY_GOAL, "default", marks=pytest.mark.slow),
        ("arppo", "CartPole-v1", "default"),
        pytest.param("hppo", "matchfit/Goal-v0", "default", marks=pytest.mark.slow),
    ],
)
def test_ppos_first_ratio_is_one(algorithm, env, preset):
    trainer = make_trainer(algorithm, env, preset, envs=16, rollout=128, overlap=False)
    trainer.run_iteration()
    trainer.run_iteration()
    kl, batch = measure_first_kl(trainer)
    assert batch.fields["is_first"].any()
    assert kl < 1e-7  # HFO's large batches may be multiplied in bfloat16.


@pytest.mark.slow
@pytest.mark.parametrize(("converged_at", "identical_iterations"), [(3072, 11), (None, 20)])
@pytest.mark.long
def test_log_barrier_starts_after_convergence_and_restores_entropy(converged_at, identical_iterations):
    def measure_entropies(**overrides):
        trainer = make_trainer("ppo", SMALL_MAP, envs=32, rollout=16, batch=64, overlap=False, entropy=0, **overrides)
        trainer.network.actor[-1].bias.data[0] = 12
        trainer.collector.episodes.converged_at = converged_at
        return [-trainer.run_iteration()["train/entropy_loss"] for _ in range(20)]

    without_barrier, with_barrier = measure_entropies(log_barrier=0), measure_entropies()
    assert with_barrier[:identical_iterations] == without_barrier[:identical_iterations]
    assert (with_barrier[-1] > 10 * without_barrier[-1]) == bool(converged_at)


def test_log_barrier_is_zero_at_the_end_of_the_schedule():
    def train_weights(**overrides):
        overrides |= {"schedule_steps": 512, "barrier_by": 0}
        trainer = make_trainer("ppo", SMALL_MAP, envs=32, rollout=16, batch=64, overlap=False, **overrides)
        trainer.run_iteration()
        return trainer.learner.optimizer.flat_weights

    assert train_weights().equal(train_weights(final_barrier_share=1, log_barrier=1e-30))
    assert not train_weights().equal(train_weights(final_barrier_share=1))


def test_exploration_bonuses_decay_after_convergence():
    def collect_total_reward(steps, converged_at, until=3):
        settings = {"envs": 32, "rollout": 1, "step_cost": 0, "novelty_until": until}
        collector = make_trainer("ppo", "matchfit/FourRooms-v1", **settings).collector
        collector.steps, collector.episodes.converged_at = steps, converged_at
        return collector.collect().reward.sum().item()

    full_bonus = collect_total_reward(250_000, None)
    assert full_bonus > 0
    assert collect_total_reward(250_000, 125_000) == collect_total_reward(250_000, 50_000, until=0) == full_bonus
    assert collect_total_reward(250_000, 100_000) == pytest.approx(full_bonus / 2)
    assert collect_total_reward(250_000, 80_000) == 0


@pytest.mark.parametrize("algorithm", ["arppo", "rppo", "appo", "ppo", "a2c", "ra2c"])
def test_each_variant_learns_a_small_room(algorithm):
    batch = 512 if "a2c" in algorithm else 128
    trainer = make_trainer(algorithm, SMALL_MAP, envs=32, rollout=16, batch=batch, coverage=0, discovery=0)
    assert train_until_success(trainer, 100_000, 0.95) >= 0.95


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["hppo", pytest.param("pddpg", marks=pytest.mark.long)])
def test_each_hfo_algorithm_learns_to_score(algorithm):
    assert train_until_success(make_trainer(algorithm, EMPTY_GOAL), 2_000_000, 0.6) >= 0.6


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algorithm", "overrides"),
    [
        ("mpdqn", {}),
        ("pddpg", {}),
        ("pddpg", {"bounding": "squash"}),
        ("pddpg", {"bounding": "zero"}),
        ("pddpg", {"critic_sees": "all", "monte_carlo": 0.2, "updates": 3, "noise": 0.5}),
    ],
    ids=str,
)
@pytest.mark.long
def test_deterministic_actor_converges_to_the_optimal_parameters(algorithm, overrides):
    trainer = make_trainer(
        algorithm, lambda: ActionSpaceEnv("nested"), **SMALL_REPLAY_SETTINGS, **overrides, final_epsilon=0.7
    )
    for _ in range(300):
        trainer.run_iteration()
    outputs, _ = trainer.network.act({"obs": torch.arange(2)}, {})
    assert outputs["action"].tolist() == [0, 1]
    assert outputs["params"].diagonal().tolist() == pytest.approx([1.25, 1.75], abs=0.12)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algorithm", "overrides", "expected"),
    [("hppo", {}, 4), ("pddpg", {}, 4), ("mpdqn", {}, 4), ("pddpg", {"timeout_ends": True}, (1.75 + 1) / 2)],
    ids=str,
)
def test_critic_bootstraps_at_truncation(algorithm, overrides, expected):
    settings = (
        {"rollout": 4} if algorithm == "hppo" else SMALL_REPLAY_SETTINGS | {"tau": 0.2, "updates": 1, "n_step": 3}
    )
    trainer = make_trainer(
        algorithm, lambda: ConstantRewardEnv("nested"), gamma=0.75, normalise_rewards=False, **settings, **overrides
    )
    for _ in range(60 if algorithm == "hppo" else 250):
        trainer.run_iteration()
    obs = {"obs": torch.zeros(1, dtype=torch.int64)}
    batch = SimpleNamespace(next_observations=obs)
    actual = trainer.network(obs, {}).value if algorithm == "hppo" else trainer.learner.compute_next_values(batch)
    assert actual.item() == pytest.approx(expected, rel=0.1)


def test_paper_preset_updates_once_per_step_and_anneals_epsilon():
    trainer = make_trainer("pddpg", EMPTY_GOAL, "paper", learning_starts=160, epsilon_updates=160, hidden=[8])
    rates = [trainer.run_iteration()["rollout/exploration_rate"] for _ in range(16)]
    assert (
        trainer.learner.actor_optimizer.step_count
        == trainer.learner.critic_optimizer.step_count
        == trainer.collector.steps - 160 + 16
    )
    assert (rates[10], rates[15]) == pytest.approx((1, 0.55))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algorithm", "env", "overrides"),
    [
        ("arppo", SMALL_MAP, {}),
        ("hppo", "matchfit/HFO-Keeper-v0", {"lstm": True}),
        ("pddpg", EMPTY_GOAL, {"learning_starts": 0, "rollout": 40}),
        ("mpdqn", "matchfit/Platform-v0", {"learning_starts": 0, "rollout": 8}),
    ],
)
def test_restored_trainer_continues_bit_for_bit(algorithm, env, overrides, tmp_path):
    def run_three_iterations(trainer):
        for _ in range(3):
            trainer.run_iteration()
        return trainer.network.state_dict()

    run_three_iterations(first := make_trainer(algorithm, env, envs=16, **overrides))
    write_checkpoint(tmp_path / "state", {}, first.state_dict())
    expected, second = run_three_iterations(first), make_trainer(algorithm, env, envs=16, **overrides)
    second.load_state_dict(read_checkpoint(tmp_path / "state")[1])
    torch.testing.assert_close(run_three_iterations(second), expected, atol=0, rtol=0)
