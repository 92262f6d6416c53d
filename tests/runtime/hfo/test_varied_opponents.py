"""The styles of varied opponents, and their strength against the shipped agents."""

import gymnasium
import numpy as np
import pytest

import matchfit
import matchfit.envs
from matchfit.hfo.game import world as w


def make_matches(count, **settings):
    env = gymnasium.make_vec("matchfit/HFO-v0", count, autoreset_mode="SameStep", **settings)
    env.reset(seed=0)
    return env


def step_idle(env):
    return env.step({"action": np.full(env.num_envs, w.TURN), "params": np.zeros((env.num_envs, 6), np.float32)})


def test_styles_have_the_documented_shares_and_field_defenders_share_a_strong_seed():
    objects = make_matches(2000, defense_npcs=3, opponents="varied").objects
    goalie, first, second = objects["behavior_seed"][:, 2:].T
    np.testing.assert_allclose(np.bincount(np.floor(goalie).astype(int) + 1) / 2000, [0.1, 0.1, 0.8], atol=0.03)
    is_strong = goalie >= w.STRONG_SEED
    np.testing.assert_array_equal(first[is_strong], second[is_strong])
    assert (first != goalie)[is_strong].all()
    assert not objects["extra_reach"][is_strong].any()
    assert not objects["extra_speed"][is_strong].any()


def test_graded_opponents_start_without_the_strong_style():
    assert (make_matches(200, defense_npcs=2, opponents="graded").objects["behavior_seed"] < w.STRONG_SEED).all()


def test_a_strong_goalie_stands_side_on_between_the_posts_and_at_varied_depths():
    env = make_matches(300, defense_npcs=1, opponents="varied", ball_x_min=0.4, ball_x_max=0.5)
    for _ in range(50):
        step_idle(env)
    objects = env.objects[env.objects["behavior_seed"][:, 2] >= w.STRONG_SEED]
    ball, goalie = (objects["x"] + 1j * objects["y"])[:, [0, 2]].T
    posts = w.HALF_LENGTH + np.array([[1j], [-1j]]) * w.GOAL_HALF_WIDTH
    bisector_errors = np.abs(np.angle(goalie - ball) - np.angle(posts - ball).mean(0))
    assert np.degrees(np.percentile(bisector_errors, 90)) < 3
    assert np.percentile(np.abs(np.cos(objects["angle"][:, 2] - np.angle(goalie - ball))), 90) < 0.2
    assert np.ptp(np.percentile(goalie.real, [5, 95])) > 6


@pytest.mark.parametrize(
    ("agent", "low", "high"), [("hppo-3v3", 0.08, 0.26), ("hppo-2v2", 0.42, 0.68), ("hppo-defence-2v2", 0.45, 0.72)]
)
def test_agents_that_beat_the_base_team_often_lose_to_varied_opponents(agent, low, high):
    assert low < matchfit.evaluate(agent, episodes=500, settings={"opponents": "varied"})["success_rate"] < high


@pytest.mark.parametrize(("attackers", "defenders"), [(2, 11), (4, 5), (10, 2), (10, 11)])
def test_varied_defenders_take_the_ball_from_base_attackers_in_large_line_ups(attackers, defenders):
    env = make_matches(16, offense_npcs=attackers - 1, defense_npcs=defenders, opponents="varied", ball_x_min=0.2)
    outcomes = np.concatenate([step_idle(env)[4]["outcome"] for _ in range(250)])
    assert np.isfinite(w.view_kinematics(env.objects.ravel())).all()
    assert (outcomes == w.CAPTURED).any()


@pytest.mark.parametrize("attackers", [1, 4, 10])
def test_varied_attackers_score_against_an_idle_goalie(attackers):
    env = make_matches(32, offense_agents=0, offense_npcs=attackers, defense_agents=1, opponents="varied")
    outcomes = np.concatenate([step_idle(env)[4]["outcome"] for _ in range(300)])
    assert (outcomes[outcomes != w.IN_GAME] == w.GOAL).mean() > 0.8
