"""`evaluate`: its definition of success, its choice of episodes, and policies that matchfit did not export."""

from functools import partial

import gymnasium
import numpy as np
import onnx
import pytest
from minigrid.core.world_object import Wall
from minigrid.envs import EmptyEnv, LavaGapEnv
from minigrid.wrappers import FlatObsWrapper, FullyObsWrapper, ImgObsWrapper, RGBImgPartialObsWrapper

import matchfit
from helpers import run_cli
from matchfit import MatchfitError
from matchfit_train import train
from matchfit_train.export.agent import export_run
from matchfit_train.run.metrics import read_metrics

TINY_SETTINGS = {"envs": 4, "rollout": 16, "batch": 64, "eval_episodes": 4}


class StepRewardEnv(EmptyEnv):
    """Rewards 0.01 per step, and terminates after ten steps."""

    def __init__(self, is_goal_blocked, **settings):
        self.is_goal_blocked = is_goal_blocked
        super().__init__(size=5, **settings)

    def _gen_grid(self, width, height):
        super()._gen_grid(width, height)
        for position in [(2, 3), (3, 2)] * self.is_goal_blocked:
            self.grid.set(*position, Wall())

    def step(self, action):
        obs, reward, terminated, truncated, info = super().step(action)
        return obs, reward + 0.01, terminated or self.step_count == 10, truncated, info


def test_a_positive_reward_is_not_success(tmp_path):
    gymnasium.register("StepReward-v0", StepRewardEnv, kwargs={"is_goal_blocked": True})
    run = train("ppo", "StepReward-v0", tmp_path, steps=200, settings=TINY_SETTINGS)
    result = matchfit.evaluate(run, episodes=5)
    assert (result["success_rate"], result["mean_return"]) == (None, pytest.approx(0.1))
    assert not any("success_rate" in name for row in read_metrics(run) for name in row)


def test_reaching_the_goal_is_success_on_a_map_with_custom_rules():
    assert matchfit.evaluate("arppo-four-rooms", partial(StepRewardEnv, False), 5)["success_rate"] == 1


def test_a_wrappers_bonus_is_not_success():
    def make_rewarding_env():
        return gymnasium.wrappers.TransformReward(LavaGapEnv(size=5, max_steps=2), lambda _: 1)

    assert matchfit.evaluate("arppo-four-rooms", make_rewarding_env, 5)["success_rate"] == 0


def test_different_seeds_share_no_episode_and_the_batch_changes_none():
    def collect_returns(seed, batch):
        episodes = []
        matchfit.evaluate("hppo-empty-goal", episodes=40, seed=seed, batch=batch, on_episode=episodes.append)
        return {round(episode.total_reward, 3) for episode in episodes}

    assert len(collect_returns(0, 40) | collect_returns(1, 40) | collect_returns(2, 40)) > 110
    assert len(collect_returns(1, 7) & collect_returns(1, 40)) > 35


@pytest.mark.slow
def test_output_defines_success():
    assert "): the attackers score" in run_cli("evaluate", "hppo-keeper", "--episodes", 2).stdout


@pytest.mark.slow
@pytest.mark.parametrize("wrapper", [FullyObsWrapper, ImgObsWrapper, FlatObsWrapper, RGBImgPartialObsWrapper])
@pytest.mark.long
def test_a_wrapped_map_that_is_not_square_trains_evaluates_and_exports(wrapper, tmp_path):
    name = f"{wrapper.__name__}-v0"
    gymnasium.register(
        name, lambda **render_options: wrapper(gymnasium.make("MiniGrid-DistShift1-v0", max_steps=20, **render_options))
    )
    run = train("arppo", name, tmp_path / "run", steps=128, settings=TINY_SETTINGS | {"threads": 1})
    export_run(run, tmp_path / "agent.onnx")
    assert matchfit.evaluate(tmp_path / "agent.onnx", episodes=3, replay=tmp_path / "replay.gif")["episodes"] == 3


def save_foreign_model(tmp_path, signature, body):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 18]> policy {signature} {{ {body} }}')
    onnx.save(model, tmp_path / "foreign.onnx")
    return tmp_path / "foreign.onnx"


CARTPOLE_GRAPH = "w = Constant <value = double[4, 2] {0, 0, 0, 0, -1, 1, -1, 1}> ()  q = MatMul(x, w)"


@pytest.mark.parametrize(
    ("outputs", "body"),
    [
        ("double[N, 2] q", CARTPOLE_GRAPH),
        ("int64[N, 1] move, double[N, 2] q", CARTPOLE_GRAPH + " move = ArgMax <axis = 1> (q)"),
    ],
)
def test_a_foreign_policy_is_scored_by_its_choice_or_its_highest_score(outputs, body, tmp_path):
    result = matchfit.evaluate(save_foreign_model(tmp_path, f"(double[N, 4] x) => ({outputs})", body), "CartPole-v1", 5)
    env, total = gymnasium.make("CartPole-v1"), 0
    for seed in range(5):
        obs, done = env.reset(seed=seed)[0], False
        while not done:
            obs, reward, *done_flags, _ = env.step(int(obs[2] + obs[3] > 0))
            total, done = total + reward, any(done_flags)
    assert result["mean_return"] == total / 5 > 200


def test_foreign_action_is_clipped_and_an_input_mismatch_is_reported(tmp_path):
    policy = save_foreign_model(
        tmp_path,
        "(float[N, 3] x) => (float[N, 1] mu)",
        "w = Constant <value = float[3, 1] {99, 9, 9}> () mu = MatMul(x, w)",
    )

    def make_validating_env():
        def validate_action(action):
            assert np.abs(action) <= 2
            return action

        return gymnasium.wrappers.TransformAction(gymnasium.make("Pendulum-v1"), validate_action, None)

    assert matchfit.evaluate(policy, make_validating_env, 2)["mean_steps"] == 200
    with pytest.raises(MatchfitError, match=r"does not fit CartPole-v1.*takes obs float32 \[B, 4\]"):
        matchfit.evaluate(policy, "CartPole-v1", 2)


def test_engine_and_reference_give_an_agent_the_same_missions(tmp_path):
    run = train("ppo", "BabyAI-GoToLocalS5N2-v0", tmp_path, steps=128, settings=TINY_SETTINGS)
    assert [spec.name for spec in matchfit.load(run).signature.inputs] == ["obs", "mission"]
    engine, reference = (
        matchfit.evaluate(run, episodes=30, sample=True, stock=use_reference) for use_reference in (False, True)
    )
    assert engine | {"source": "stock MiniGrid"} == reference and engine["success_rate"] > 0
