"""Varied opponents, policies as opponents, and what defenders see."""

import gymnasium
import numpy as np
import pytest

import matchfit
import matchfit.envs
from helpers import get_cli_error, run_cli_json
from matchfit.evaluation.opponents import SCRIPTED, OpponentPool, OpponentPoolEnv
from matchfit.hfo.game import world as w
from matchfit.hfo.player import features
from runtime.hfo.scripts import run_and_kick

DEFENDING = {"offense_agents": 0, "offense_npcs": 1, "defense_agents": 1}


def make_matches(count, **settings):
    return gymnasium.make_vec("matchfit/HFO-v0", count, autoreset_mode="SameStep", **settings)


def make_idle_actions(row_count):
    return {"action": np.full(row_count, w.TURN), "params": np.zeros((row_count, 6), np.float32)}


def test_a_defenders_unmirrored_features_show_the_attacker_that_upstreams_hide():
    numbers = {}
    for feature_set in ("low", "unmirrored"):
        env = make_matches(32, **DEFENDING, features=feature_set, ball_x_min=0.5, ball_x_max=0.6)
        obs = env.reset(seed=0)[0]
        numbers[feature_set] = set(obs[:, -2].round(2).tolist())
    assert numbers["low"] == {-1}
    assert numbers["unmirrored"] == {np.float32(0.11)}
    attacker, goalie = env.objects[:, 1], env.objects[:, 2]
    distance = np.hypot(attacker["x"] - goalie["x"], attacker["y"] - goalie["y"])
    np.testing.assert_allclose((1 - obs[:, features.PLAYERS + 2]) * features.MAX_DISTANCE / 2, distance, atol=1e-3)


def make_pair(x, y, shaping="team"):
    """Return a match with the ball and two attackers facing the goal, one cycle after they were positioned."""
    env = make_matches(2, offense_agents=2, shaping=shaping, deterministic=True)
    env.reset(seed=0)
    env.objects["x"][0], env.objects["y"][0], env.objects["angle"][0] = x, y, 0
    env.step(make_idle_actions(2))
    return env


@pytest.mark.parametrize(("shaping", "teammate_weight"), [("own", 0), ("team", 1)])
def test_the_team_reward_includes_a_teammates_approach(shaping, teammate_weight):
    env = make_pair((20, 14, 26), (0, 0, 12), shaping)  # the second attacker is at its support position
    actions = make_idle_actions(2)
    actions["action"][0], actions["params"][0, 0] = w.DASH, 100
    approach_reward = 0.6 * 2 / features.MAX_DISTANCE
    np.testing.assert_allclose(env.step(actions)[1], [approach_reward, teammate_weight * approach_reward], atol=1e-6)


def test_both_players_share_the_offset_penalty():
    np.testing.assert_allclose(
        make_pair((20, 14, 16), (0, 0, 12)).step(make_idle_actions(2))[1], [-0.01, -0.01], atol=1e-6
    )


def test_only_a_trials_first_two_passes_are_rewarded():
    env, rewards = make_pair((30, 29.5, 29.5), (6, 6, -6)), []
    for y in (-6, 6, -6, 6):
        env.objects["y"][0, 0] = y
        rewards.append(env.step(make_idle_actions(2))[1])
    receivers = np.min(rewards, 1)  # the passer also has the support reward
    np.testing.assert_allclose(receivers, [0.5, 0.5, 0, 0], atol=0.02)


def test_the_handicap_of_graded_opponents_falls_as_they_lose():
    env, striker = make_matches(64, defense_npcs=1, opponents="graded"), matchfit.load("hppo-keeper")
    obs = env.reset(seed=0)[0]
    assert (env.objects["reaction_handicap"][:, 2] == 1).all()
    with striker.start(64) as players:
        for _ in range(1200):
            obs = env.step(players.step(obs))[0]
    assert (env.objects["reaction_handicap"][:, 2] == 0).mean() > 0.8
    assert not env.objects["extra_speed"][:, 1].any()


def test_randomized_goalies_differ_and_winning_behaviors_repeat():
    env = make_matches(200, defense_npcs=1, opponents="varied")
    obs = env.reset(seed=0)[0]
    assert len(set(env.objects["behavior_seed"][:, 2])) > 100
    is_repeated = {True: [], False: []}
    for _ in range(600):
        before = env.objects["behavior_seed"][:, 2].copy()
        obs, _, terminated, truncated, info = env.step(run_and_kick(obs))
        for match in np.flatnonzero((terminated | truncated) & (before >= 0)):
            is_repeated[info["outcome"][match] != w.GOAL].append(
                env.objects["behavior_seed"][match, 2] == before[match]
            )
    assert 0.6 < np.mean(is_repeated[True]) < 0.8
    assert is_repeated[False]
    assert not any(is_repeated[False])


def test_perception_noise_affects_some_defenders_and_never_the_ball():
    for settings in ({"opponents": "varied"}, {"senses": "sight"}):
        (env := make_matches(50, defense_npcs=2, **settings)).reset(seed=0)
        assert not env.objects["perception_noise"].any()
    env = make_matches(400, defense_npcs=2, opponents="varied", senses="mixed")
    env.reset(seed=0)
    start = env.objects[:, 0].copy()
    for _ in range(3):
        env.step(make_idle_actions(400))
    ball, attacker, goalie = (env.objects[:, index] for index in range(3))
    untouched = np.hypot(attacker["x"] - ball["x"], attacker["y"] - ball["y"]) > 1
    np.testing.assert_array_equal(ball[["x", "y"]][untouched], start[["x", "y"]][untouched])
    assert not attacker["perception_noise"].any()
    is_noisy = goalie["perception_noise"] > 0
    assert 0.3 < is_noisy.mean() < 0.5
    errors = np.abs(goalie["perceived_position"] - (ball["x"] + 1j * ball["y"]))[is_noisy]
    assert 0.3 < errors.mean() < 3


def test_a_pool_samples_opponents_by_win_rate():
    strong, weak = matchfit.load("hppo-keeper"), matchfit.load("hppo-keeper")
    settings = DEFENDING | {"autoreset_mode": "SameStep"}
    env = OpponentPoolEnv(600, OpponentPool([strong, weak], capacity=2, scripted_fraction=0.25), **settings)
    env.reset(seed=0)
    env.win_rates[:] = 0.9, 0.1
    for _ in range(150):
        env.step(make_idle_actions(600))
    assert 0.15 < (env.opponent_indices == SCRIPTED).mean() < 0.35
    assert (env.opponent_indices == 0).sum() > 1.5 * (env.opponent_indices == 1).sum()
    assert env.win_rates[1] > 0.3  # it scores against an idle goalie, which raises its win rate
    np.testing.assert_array_equal(env.objects["is_policy_controlled"][:, 1], env.opponent_indices != SCRIPTED)


@pytest.mark.parametrize(("attack", "defense"), [("hppo-keeper", "hppo-goalie"), ("hppo-2v2", "hppo-defence-2v2")])
@pytest.mark.long
def test_a_matchup_has_the_same_score_from_either_side(attack, defense):
    attack_result = matchfit.evaluate(attack, episodes=400, against=defense)
    defense_result = matchfit.evaluate(defense, episodes=400, against=attack)
    assert attack_result["against"] == defense
    assert attack_result["success_rate"] == pytest.approx(1 - defense_result["success_rate"], abs=0.1)
    assert attack_result["success_rate"] < matchfit.evaluate(attack, episodes=400)["success_rate"] - 0.03


@pytest.mark.long
def test_play_against_a_policy_agrees_with_the_simulator():
    result = run_cli_json("play", "hppo-goalie", "--against", "hppo-keeper", "--episodes", 100)
    simulated = matchfit.evaluate("hppo-goalie", episodes=500, against="hppo-keeper")
    assert result["against"] == "hppo-keeper"
    assert result["success_rate"] == pytest.approx(simulated["success_rate"], abs=0.17)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (["evaluate", "hppo-keeper", "--against", "pddpg-keeper"], "trained to attack, but here it would defend"),
        (["evaluate", "hppo-2v2", "--against", "hppo-goalie"], "is for 1 against 1"),
        (["evaluate", "hppo-empty-goal", "--against", "hppo-goalie"], "no side to play"),
        (["evaluate", "arppo-memory", "--against", "hppo-goalie"], "no other side"),
        (["play", "hppo-keeper", "--against", "hppo-goalie", "--port=1"], "for an embedded match"),
        (["play", "hppo-keeper", "--defense-team", "helios"], "give --hfo-root"),
    ],
)
def test_an_incompatible_opponent_is_rejected(command, message):
    assert message in get_cli_error(*command)
