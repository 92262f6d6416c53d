"""Known-answer tests of learners, wrappers, checkpoint selection and export in combination."""

from functools import partial

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch.nn.utils import parameters_to_vector

import matchfit
from learning import collect_batch, make_trainer
from matchfit.envs.adapters import make_adapter
from matchfit_train import train
from matchfit_train.export.agent import export_run
from matchfit_train.run.checkpoints import read_checkpoint, write_checkpoint
from matchfit_train.run.selection import CheckpointSelector, SelectionSettings
from models import save_graph
from toy_tasks import ActionSpaceEnv, ObservationSpaceEnv


class FixedRewardEnv(gymnasium.Env):
    """Observes the step count, returns `rewards` in order for any action, and terminates with the last one."""

    action_space = spaces.Discrete(2)

    def __init__(self, *rewards, **final_info):
        self.rewards, self.final_info = rewards, final_info
        self.observation_space = spaces.Discrete(len(rewards) + 1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return 0, {}

    def step(self, action):
        self.time += 1
        terminated = self.time == len(self.rewards)
        return (
            self.time,
            float(self.rewards[self.time - 1]),
            terminated,
            False,
            dict(self.final_info) if terminated else {},
        )


class BanditEnv(FixedRewardEnv):
    """Action 1 always succeeds, and action 0 succeeds with probability 0.9."""

    def __init__(self):
        super().__init__(0)

    def step(self, action):
        is_success = bool(action == 1 or self.np_random.random() < 0.9)
        return 1, float(is_success), True, False, {"is_success": is_success}


def collect_rewards(collector):
    return collector.collect().reward.flatten().tolist()


@pytest.mark.parametrize("gae_lambda", [0, 1])
def test_value_target_is_one_step_at_lambda_0_and_monte_carlo_at_lambda_1(gae_lambda):
    settings = {"envs": 1, "rollout": 3, "gamma": 0.5, "gae_lambda": gae_lambda, "normalise_rewards": False}
    trainer = make_trainer("ppo", partial(FixedRewardEnv, 1, 2, 4), **settings)
    _, second, third = trainer.network({"obs": torch.arange(3)}, {}).value.tolist()
    expected = [3, 4, 4] if gae_lambda else [1 + second / 2, 2 + third / 2, 4]
    assert collect_batch(trainer).fields["target"].flatten().tolist() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("algorithm", ["pddpg", "mpdqn"])
def test_an_update_moves_each_target_network_by_tau(algorithm):
    trainer = make_trainer(
        algorithm, partial(ActionSpaceEnv, "nested"), tau=0.25, learning_starts=0, n_step=1, rollout=2
    )
    pairs = [
        (trainer.network.actor, trainer.learner.target_actor),
        (trainer.learner.critic, trainer.learner.target_critic),
    ]
    initial_weights = [parameters_to_vector(trained.parameters()) for trained, _ in pairs]
    trainer.run_iteration()
    for initial, pair in zip(initial_weights, pairs, strict=True):
        trained, target = (parameters_to_vector(module.parameters()) - initial for module in pair)
        assert trained.abs().max() > 1e-4
        torch.testing.assert_close(target, 0.25 * trained, atol=1e-6, rtol=0)


@pytest.mark.parametrize(
    ("final_reward", "final_info", "is_failure"),
    [(1, {}, False), (0, {}, True), (-1, {}, True), (0, {"is_success": True}, False), (1, {"is_success": False}, True)],
    ids=str,
)
def test_miss_cost_applies_to_a_reported_failure_or_an_unrewarded_termination(final_reward, final_info, is_failure):
    penalties = {"step_cost": 0.5, "miss_cost": 3, "reward_scale": 2}
    collector = make_trainer(
        "ppo", partial(FixedRewardEnv, 0, final_reward, **final_info), envs=1, rollout=2, **penalties
    ).collector
    assert collect_rewards(collector) == [-1, 2 * final_reward - 1 - 6 * is_failure]


def test_logged_return_excludes_reward_shaping():
    collector = make_trainer(
        "ppo", partial(FixedRewardEnv, 1, 2, 4), envs=1, rollout=6, step_cost=0.5, reward_scale=10
    ).collector
    assert collect_rewards(collector) == [5, 15, 35] * 2
    metrics = collector.episodes.compute_metrics()
    assert (metrics["rollout/ep_rew_mean"], metrics["rollout/ep_len_mean"]) == (7, 3)


def test_value_targets_are_returns_minus_the_constant_that_fits_best():
    trainer = make_trainer("ppo", partial(FixedRewardEnv, 1, 2, 4), envs=1, rollout=6, gamma=0.5, gae_lambda=1)
    rollout = trainer.collector.collect()
    assert rollout.value_offset == (1 + 2 + 4) / (0.5 + 0.5 + 1)
    targets = trainer.learner.make_batch(rollout).fields["target"].flatten() / rollout.reward_scale
    torch.testing.assert_close(targets, torch.tensor([3, 4, 4] * 2) - 3.5)


def test_a_constant_reward_is_not_centered():
    trainer = make_trainer("ppo", partial(FixedRewardEnv, -1, -1, -1), envs=1, rollout=6)
    assert trainer.collector.collect().value_offset == 0


def test_a_checkpoint_without_an_offset_resumes_uncentered():
    trainer = make_trainer("ppo", partial(FixedRewardEnv, 1, 2, 4), envs=1, rollout=6)
    state = trainer.state_dict()
    del state["collector"]["wrappers"]["RewardNormalizer"]["offset_sums"]
    for _ in range(2):
        trainer.load_state_dict(state)
        assert trainer.collector.collect().value_offset == 0
        state = trainer.state_dict()


def test_a_checkpoint_is_compared_with_the_best_on_as_many_episodes_as_it_played(tmp_path):
    def make_constant_policy(action):
        graph = f"g (int64[B] obs) => (int64[B] action) <int64 chosen = {{{action}}}> {{ action = Max(obs, chosen) }}"
        return matchfit.load(save_graph(tmp_path / f"{action}.onnx", graph))

    with CheckpointSelector(
        make_adapter(BanditEnv), SelectionSettings(eval_interval=0, eval_episodes=0), lambda: None
    ) as selector:
        selector.evaluate_checkpoint(make_constant_policy(0), 2000, episode_length=1)
        perfect, is_perfect_best = selector.evaluate_checkpoint(make_constant_policy(1), 4000, episode_length=1000)
        flawed, is_flawed_best = selector.evaluate_checkpoint(make_constant_policy(0), 6000, episode_length=1)
    assert (perfect["episodes"], perfect["success_rate"], is_perfect_best) == (8, 1, True)
    assert flawed["success_rate"] < 1 and not is_flawed_best


def test_evaluation_plays_fewer_episodes_when_they_are_longer_than_estimated(tmp_path):
    policy = matchfit.load(
        save_graph(tmp_path / "a.onnx", "g (int64[B] obs) => (int64[B] action) { action = Sub(obs, obs) }")
    )
    adapter = make_adapter(partial(FixedRewardEnv, *[1] * 100))
    with CheckpointSelector(adapter, SelectionSettings(eval_interval=0, eval_episodes=0), lambda: None) as selector:
        assert selector.evaluate_checkpoint(policy, 8000, episode_length=4)[0]["episodes"] == 32


def test_selection_does_not_wait_for_an_agent_that_is_stuck_on_a_map(tmp_path):
    graph = """g (uint8[B, 7, 7, 3] obs) => (int64[B] action) <int64[3] axes = {1, 2, 3}, int64 forward = {2}> {
        cells = Cast<to = 7>(obs)
        minimum = ReduceMin<keepdims = 0>(cells, axes)
        action = Max(minimum, forward) }"""
    policy, env = matchfit.load(save_graph(tmp_path / "a.onnx", graph)), "MiniGrid-Empty-Random-5x5-v0"
    settings = SelectionSettings(eval_episodes=32)
    with CheckpointSelector(make_adapter(env, {"max_steps": 2000}), settings, lambda: None) as selector:
        result, _ = selector.evaluate_checkpoint(policy, 8000, episode_length=4)
    assert 0 < result["success_rate"] < 0.5 and 50 < result["mean_steps"] < 120


def test_requested_checkpoint_is_exported(tmp_path):
    settings = {"envs": 1, "rollout": 8, "eval_episodes": 1, "hidden": [4], "averaging": 0}
    run, preferred_actions = (
        train("ppo", BanditEnv, tmp_path / "run", steps=8, settings=settings),
        {"best": 0, "last": 1},
    )
    for checkpoint, action in preferred_actions.items():
        header, state = read_checkpoint(run / f"{checkpoint}.safetensors")
        state["network"]["actor.2.bias"][action] = 100
        write_checkpoint(run / f"{checkpoint}.safetensors", header, state)
    for checkpoint, action in preferred_actions.items():
        export_run(run, agent := tmp_path / f"{checkpoint}.onnx", checkpoint)
        assert matchfit.load(agent).start().step(np.zeros(1, np.int64))["action"] == action


def test_one_hot_encoding_subtracts_the_start_of_a_discrete_space():
    def make_env():
        env = ObservationSpaceEnv("multi")
        env.observation_space = spaces.MultiDiscrete([3, 2], start=[-1, 5])
        env.encode_cue = lambda cue: np.array([-1, 5 + cue])
        return env

    encoder = make_trainer("ppo", make_env, envs=1).network.encoder
    features = encoder(encoder.prepare({"obs": torch.tensor([[-1, 5], [1, 6]])}))
    assert features.tolist() == [[1, 0, 0, 1, 0], [0, 0, 1, 0, 1]]


def test_integer_box_action_is_rounded_and_clipped():
    class IntegerBoxEnv(FixedRewardEnv):
        action_space = spaces.Box(-3, 3, (1,), np.int64)

        def step(self, action):
            return 1, float(action[0]), True, False, {}

    with make_adapter(partial(IntegerBoxEnv, 0)).make_vector_env(6) as envs:
        envs.reset(0)
        step = envs.step({"action": np.array([[-9], [-1.7], [-1.2], [0.4], [1.7], [9]], np.float32)})
    assert step.reward.tolist() == [-3, -2, -1, 0, 2, 3]


def test_selection_evaluates_an_agent_without_successes_briefly_and_rarely(tmp_path):
    graph = """g (uint8[B, 7, 7, 3] obs) => (int64[B] action) <int64[3] axes = {1, 2, 3}> {
        cells = Cast<to = 7>(obs)
        action = ReduceMin<keepdims = 0>(cells, axes) }"""
    turning_policy = matchfit.load(save_graph(tmp_path / "a.onnx", graph))
    settings = SelectionSettings(eval_interval=0, eval_episodes=32)
    with CheckpointSelector(make_adapter("matchfit/FourRooms-v1"), settings, lambda: None) as selector:
        result, _ = selector.evaluate_checkpoint(turning_policy, 8000, episode_length=20, reports_success=True)
        assert (result["success_rate"], result["mean_steps"]) == (0, 160)
        assert selector.is_due(16_000) and not selector.is_due(16_000, rarely_succeeds=True)
        assert selector.is_due(64_000, rarely_succeeds=True)
