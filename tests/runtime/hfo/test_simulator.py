import gymnasium
import numpy as np
import pytest

import matchfit.envs  # noqa: F401
from matchfit.errors import MatchfitError
from matchfit.hfo.envs.env import HFOVectorEnv
from matchfit.hfo.game import world as w
from matchfit.hfo.player import features as f
from runtime.hfo.scripts import measure_outcome_rates, run_and_kick

SAME_STEP = {"autoreset_mode": "SameStep"}


def make_actions(action, *params, rows=1):
    return {"action": np.full(rows, action), "params": np.tile(np.array(params or [0] * 6, np.float32), (rows, 1))}


def test_running_and_kicking_beats_an_empty_goal_but_not_the_goalie():
    assert measure_outcome_rates(HFOVectorEnv(100, **SAME_STEP), run_and_kick, 3)[w.GOAL] > 0.97
    assert measure_outcome_rates(HFOVectorEnv(100, defense_npcs=1, **SAME_STEP), run_and_kick, 3)[w.GOAL] < 0.09


def test_a_time_limit_truncates_and_a_goal_terminates():
    for policy, outcome in ((run_and_kick, "GOAL"), (lambda obs: make_actions(w.TURN), "OUT_OF_TIME")):
        env = gymnasium.make("matchfit/HFO-EmptyGoal-v0")
        obs, terminated, truncated = env.reset(seed=1)[0], False, False
        while not (terminated or truncated):
            obs, _, terminated, truncated, info = env.step({key: rows[0] for key, rows in policy(obs[None]).items()})
        assert (info["outcome"], terminated, truncated) == (outcome, outcome == "GOAL", outcome != "GOAL")


def test_the_reward_is_the_papers_in_the_units_of_the_features():
    env, total = HFOVectorEnv(1, autoreset=False), 0.0
    first = obs = env.reset(seed=2)[0]
    start = env.objects[0, 0].copy()
    while True:
        ball, before = env.objects[0, 0].copy(), obs
        obs, reward, terminated, _, _ = env.step(run_and_kick(obs))
        total += reward[0]
        if terminated[0]:
            break
    advance = np.hypot(52.5 - start["x"], start["y"]) - np.hypot(52.5 - ball["x"], ball["y"])
    assert total == pytest.approx(before[0, f.BALL + 2] - first[0, f.BALL + 2] + 1 + 0.0698 * advance + 5, abs=0.01)


def test_a_users_reward_sees_the_last_observation_of_an_episode():
    env = HFOVectorEnv(
        4, reward=lambda obs, action, params, next_obs, outcome: next_obs[:, f.STAMINA], frames_per_trial=3, **SAME_STEP
    )
    env.reset(seed=0)
    for _ in range(4):
        obs, reward, _, truncated, _ = env.step(make_actions(w.DASH, 100, 0, 0, 0, 0, 0, rows=4))
    assert truncated.all()
    assert (reward < 1).all() and (obs[:, f.STAMINA] == 1).all()


@pytest.mark.parametrize("seed", range(4))
def test_any_line_up_stays_finite_and_in_range_under_extreme_actions(seed):
    rng = np.random.default_rng(seed)
    counts = dict(
        zip(("offense_agents", "offense_npcs", "defense_agents", "defense_npcs"), rng.integers(1, 5, 4), strict=True)
    )
    env = HFOVectorEnv(8 * int(counts["offense_agents"] + counts["defense_agents"]), ball_x_max=1.0, **counts)
    env.reset(seed=seed)
    for _ in range(500):
        action = {"action": rng.integers(4, size=env.num_envs), "params": rng.normal(0, 300, (env.num_envs, 6))}
        obs, reward, *_ = env.step(action)
        assert np.abs(obs).max() <= 1 + 1e-6 and np.isfinite(reward).all()


def test_a_player_at_rest_near_a_post_stays_finite():
    env = HFOVectorEnv(1, frames_per_trial=-1, untouched_time=-1)
    env.reset(seed=0)
    w.view_kinematics(env.objects[0])[1, :4] = 50, 5, 0.1, 0.1
    assert all(np.isfinite(env.step(make_actions(w.TURN))[0]).all() for _ in range(2000))


def test_a_defenders_frame_is_rotated():
    env = HFOVectorEnv(2, defense_agents=1, agent_play_goalie=True)
    goalie = env.reset(seed=0)[0][1]
    assert goalie[f.LANDMARKS + 2] == -1  # the goal that it attacks is beyond the farthest proximity
    assert (goalie[f.PLAYERS : f.PLAYERS + 8] == 0).all()


@pytest.mark.parametrize(
    "action",
    [
        make_actions(4),
        make_actions(-1),
        make_actions(0, np.nan, 0, 0, 0, 0, 0),
        make_actions(0, rows=2),
        make_actions(0.5),
    ],
)
def test_a_bad_action_is_rejected_and_changes_nothing(action):
    env = HFOVectorEnv(1)
    env.reset(seed=0)
    before = env.objects.tobytes()
    with pytest.raises(ValueError):
        env.step(action)
    assert env.objects.tobytes() == before


def test_a_mistyped_setting_gets_a_suggestion():
    with pytest.raises(MatchfitError, match="did you mean 'defense_npcs'"):
        HFOVectorEnv(1, defence_npcs=1)
