"""Misleading settings and line-ups are rejected, and other libraries accept the environments."""

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from pettingzoo.test import parallel_api_test, parallel_seed_test

import matchfit.envs  # noqa: F401
from helpers import get_cli_error, run_cli_json
from matchfit.errors import MatchfitError
from matchfit.evaluation.hfo import SimulatorEvalEnv
from matchfit.hfo.game import world as w
from matchfit.hfo.parallel import parallel_env
from runtime.hfo.scripts import run_and_kick

ACTION_FORMS = [{}, {"flat_actions": True}, {"actions": "high"}, {"actions": "mid,shoot"}]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"ball_x_min": 20}, "ball_x_min is 20.*not meters.*0 to 1"),
        ({"ball_y_max": -1.5}, "ball_y_max is -1.5.*-1 to 1"),
        ({"ball_x_max": float("nan")}, "ball_x_max is nan"),
        ({"ball_x_min": 0.6}, "ball_x_min is 0.6, which is above ball_x_max, 0.2"),
        ({"ball_y_max": -0.9}, "above ball_y_max"),
        ({"frames_per_trial": 10**30}, "frames_per_trial.*2147483647"),
        ({"defense_npcs": True}, "type int"),
        ({"deterministic": np.int64(7)}, "type bool"),
    ],
)
def test_a_setting_out_of_range_is_rejected(settings, message):
    with pytest.raises(MatchfitError, match=message):
        gymnasium.make("matchfit/HFO-v0", **settings)


def test_the_2015_shaping_can_be_set_on_the_command_line():
    default, scaled = (
        run_cli_json("evaluate", "hppo-empty-goal", "--episodes=5", *flags)["mean_return"]
        for flags in ([], ["--set", "env.shaping=2015"])
    )
    assert (scaled - 6) / (default - 6) == pytest.approx(1.37, abs=0.01)  # 6 is the reward for the ball and the goal


def test_upstreams_conventions_still_hold():
    settings = {"offense_on_ball": 12, "frames_per_trial": -1, "ball_x_min": 0.5, "ball_x_max": 0.5}
    env = gymnasium.make_vec("matchfit/HFO-v0", 1, **settings)
    env.reset(seed=0)
    assert env.objects["x"][0] == pytest.approx([26.25, 26.15])


GOALIE_FLAGS = ["--set", "env.defense_agents=1", "--set", "env.defense_npcs=0"]
SCRIPTED_OFFENSE_FLAGS = ["--set", "env.offense_agents=0", "--set", "env.offense_npcs=1"]


@pytest.mark.parametrize(
    "command",
    [
        ["evaluate", *GOALIE_FLAGS],
        ["evaluate", *GOALIE_FLAGS, *SCRIPTED_OFFENSE_FLAGS],
        ["play", *GOALIE_FLAGS],
        ["play", "--port=1", "--goalie"],
    ],
)
def test_an_attacker_is_rejected_as_a_defender(command):
    subcommand, *flags = command
    assert "trained to attack, but here it would defend" in get_cli_error(
        subcommand, "hppo-keeper", "--episodes=1", *flags
    )


def test_an_eval_env_describes_whose_success_it_counts():
    defending = {"offense_agents": 0, "offense_npcs": 1, "defense_agents": 1}
    assert SimulatorEvalEnv({}, 1).success_means == "the attackers score"
    assert SimulatorEvalEnv(defending, 1).success_means == "the defenders concede no goal"
    assert SimulatorEvalEnv({"defense_agents": 1}, 1).success_means == "the attackers score against the same policy"


def test_success_depends_on_the_rows_side():
    env = gymnasium.make_vec("matchfit/HFO-v0", 64, defense_agents=1)
    obs, results = env.reset(seed=0)[0], set()
    for _ in range(200):
        actions = run_and_kick(obs)
        actions["action"][1::4] = w.TURN  # half of the goalies stand still
        obs, _, terminated, truncated, info = env.step(actions)
        done, scored = (terminated | truncated)[::2], info["outcome"][::2] == w.GOAL
        np.testing.assert_array_equal(info["is_success"].reshape(-1, 2).T, [scored, done & ~scored])
        results |= set(scored[done])
    assert results == {True, False}


def test_a_flat_action_is_scores_and_then_scaled_parameters():
    flat, plain = (gymnasium.make("matchfit/HFO-v0", flat_actions=is_flat) for is_flat in (True, False))
    flat.reset(seed=0)
    plain.reset(seed=0)
    actual = flat.step(np.array([0.9, 0.1, -1, 0, 0.5, 0.5, 0, 0, 0, 0], np.float32))[0]
    np.testing.assert_array_equal(actual, plain.step({"action": w.DASH, "params": [75, 90, 0, 0, 50, 0]})[0])


def test_stable_baselines3_trains_on_flat_actions():
    sb3 = pytest.importorskip("stable_baselines3")
    from stable_baselines3.common.env_checker import check_env

    env = gymnasium.make("matchfit/HFO-Keeper-v0", flat_actions=True, frames_per_trial=20)
    check_env(env)
    model = sb3.PPO("MlpPolicy", env, n_steps=64, n_epochs=1, device="cpu").learn(64)
    assert list(model.ep_success_buffer) == [False] * 3


@pytest.mark.parametrize("form", ACTION_FORMS, ids=str)
@pytest.mark.filterwarnings("ignore:.*symmetric and normalized")
def test_gymnasium_and_pettingzoo_accept_each_form(form):
    check_env(gymnasium.make("matchfit/HFO-Keeper-v0", **form).unwrapped)

    def make_env():
        return parallel_env(offense_agents=2, defense_agents=1, defense_npcs=1, **form)

    assert make_env().possible_agents == ["offense_7", "offense_11", "defense_2"]
    parallel_api_test(make_env(), num_cycles=300)
    parallel_seed_test(make_env)
