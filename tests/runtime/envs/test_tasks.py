"""Platform and Goal. The expected values are those of gym-platform and gym-goal, given the same random numbers."""

import gymnasium
import numpy as np
import pytest

import matchfit.envs  # noqa: F401

PLATFORM, GOAL = "matchfit/Platform-v0", "matchfit/Goal-v0"
CROSSING = [(1, 575), (0, 14), (0, 29), (1, 565), (1, 425), (0, 11), (0, 0), (1, 720), (1, 86), (1, 64), (1, 495)]
FEINT_AND_SHOT = [(0, 0.6), (2, 5.3)]


def make_action(env, action_type, parameter):
    return action_type, [np.full(box.shape, parameter, float) for box in env.action_space[1]]


def play_actions(env_id, seed, actions, **settings):
    """Return the last observation, the return, and the last step's (terminated, truncated, is_success)."""
    env = gymnasium.make(env_id, **settings)
    env.reset(seed=seed)
    episode_return = 0
    for action_type, parameter in actions:
        obs, reward, terminated, truncated, info = env.step(make_action(env, action_type, parameter))
        episode_return += reward
        if terminated or truncated:
            break
    return obs, episode_return, (terminated, truncated, info["is_success"])


@pytest.mark.parametrize(("seed", "expected"), [(0, [0.2874, 0.614, 0.9948]), (1, [0.015, 0.5524, 0.9887])])
def test_crossing_the_platforms_earns_one(seed, expected):
    obs, episode_return, final_flags = play_actions(PLATFORM, seed, [*CROSSING, (1, 495)])
    np.testing.assert_allclose(obs, [1, *expected, 0.1818, 0, 0, 0.9517, 0], atol=1e-4)
    assert episode_return == pytest.approx(1)
    assert final_flags == (True, False, True)


def test_running_into_the_enemy_is_no_success_though_it_is_rewarded():
    obs, episode_return, final_flags = play_actions(PLATFORM, 0, [(0, 30)] * 5)
    assert obs[2] * 1035 - episode_return * 1035 == pytest.approx(
        17.5, abs=2.5
    )  # A body's width minus one tick's approach.
    assert final_flags == (True, False, False)


@pytest.mark.parametrize(
    ("seed", "reward", "positions", "features"),
    [
        (0, -9.89406, [2.3142, 2.0709, 11.9096, 2.5066, 10.1059, 2.1512], [-0.9811, -0.1933, 4.1009]),
        (2, 50, [6.4879, 2.4966, 8.2471, 2.8773, 20.0113, 6.875], [0.9468, 0.3217, 6.8712]),
        (3, -16.46548, [2.8191, -0.0842, 4.7287, 0.7458, 3.5345, 1.7346], [-0.7702, 0.6378, -7.01]),
    ],
)
def test_a_shot_scores_or_is_caught(seed, reward, positions, features):
    obs, episode_return, final_flags = play_actions(GOAL, seed, FEINT_AND_SHOT)
    np.testing.assert_allclose(obs[[0, 1, 5, 6, 10, 11, 14, 15, 16]], positions + features, atol=1e-4)
    assert episode_return == pytest.approx(reward)
    assert final_flags == (True, False, reward == 50)


def test_the_time_limit_truncates_platform_and_is_a_miss_in_goal():
    assert play_actions(PLATFORM, 0, CROSSING, max_steps=2)[2] == (False, True, False)
    _, episode_return, final_flags = play_actions(GOAL, 0, FEINT_AND_SHOT, max_steps=1)
    assert episode_return < -18 and final_flags == (True, False, False)


def test_parameter_is_clipped_to_its_bounds():
    np.testing.assert_array_equal(play_actions(GOAL, 0, [(1, 1e9)])[0], play_actions(GOAL, 0, [(1, 7.01)])[0])


@pytest.mark.parametrize("env_id", [PLATFORM, GOAL])
def test_random_play_stays_in_the_observation_space(env_id):
    batch = gymnasium.make_vec(env_id, 256)
    batch.reset(seed=0)
    batch.action_space.seed(0)
    for _ in range(40):
        assert batch.step(batch.action_space.sample())[0] in batch.observation_space


@pytest.mark.parametrize(
    ("action", "message"),
    [
        ((3, [[1], [1], [1]]), "from 0 to 2"),
        ((0.5, [[1], [1], [1]]), "integer"),
        ((0, [[np.nan], [1], [1]]), "NaN"),
        ((0, [[1], [1]]), "expected"),
        (0, "expected"),
    ],
)
def test_a_malformed_action_is_refused(action, message):
    env = gymnasium.make(PLATFORM).unwrapped
    env.reset(seed=0)
    with pytest.raises(ValueError, match=message):
        env.step(action)
