"""The Gymnasium contract, tested for every registered matchfit environment."""

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import matchfit.envs  # noqa: F401

parametrize_envs = pytest.mark.parametrize(
    "env_id", [name for name in gymnasium.registry if name.startswith("matchfit/")]
)
SHORT_EPISODE_ENVS = ("matchfit/Platform-v0", "matchfit/Goal-v0")  # Random actions end these within two steps.


def get_image_or_vector(obs):
    return obs["image"] if isinstance(obs, dict) else obs


@parametrize_envs
@pytest.mark.filterwarnings("ignore:.*symmetric and normalized")
def test_environment_passes_check_env(env_id):
    check_env(gymnasium.make(env_id).unwrapped, skip_render_check=True)


@parametrize_envs
def test_environment_renders_rgb_frames(env_id):
    env = gymnasium.make(env_id, render_mode="rgb_array")
    env.action_space.seed(0)
    frames = [(env.reset(seed=seed), env.step(env.action_space.sample()), env.render())[2] for seed in (0, 1)]
    assert frames[0].dtype == np.uint8 and frames[0].shape[2] == 3
    assert (frames[0] != frames[1]).any()
    vector_env = gymnasium.make_vec(env_id, 2, render_mode="rgb_array")
    vector_env.reset(seed=0)
    assert [frame.shape for frame in vector_env.render()] == [frames[0].shape] * 2


@parametrize_envs
def test_vector_env_matches_the_single_environment(env_id):
    limit = {"frames_per_trial": 30} if "HFO" in env_id else {"max_steps": 30}
    single, vector_env = (
        gymnasium.make(env_id, **limit),
        gymnasium.make_vec(env_id, 3, autoreset_mode="SameStep", **limit),
    )
    assert vector_env.metadata["autoreset_mode"] == gymnasium.vector.AutoresetMode.SAME_STEP
    np.testing.assert_array_equal(get_image_or_vector(single.reset(seed=7)[0]), vector_env.reset(seed=5)[0][2])
    vector_env.action_space.seed(0)
    done = False
    while not done:
        actions = vector_env.action_space.sample()
        single_action = list(gymnasium.vector.utils.iterate(vector_env.action_space, actions))[2]
        obs, reward, terminated, truncated, info = vector_env.step(actions)
        single_obs, *result, _ = single.step(single_action)
        done = terminated[2] or truncated[2]
        assert obs in vector_env.observation_space
        assert result == [reward[2], terminated[2], truncated[2]]
        np.testing.assert_array_equal(get_image_or_vector(single_obs), (info["final_obs"] if done else obs)[2])
    assert env_id in SHORT_EPISODE_ENVS or (truncated[2] and not terminated[2])


@parametrize_envs
def test_final_info_has_gymnasiums_keys(env_id):
    limit = {"frames_per_trial": 1} if "HFO" in env_id else {"max_steps": 1 if env_id in SHORT_EPISODE_ENVS else 2}
    same_step = {"vectorization_mode": "sync", "vector_kwargs": {"autoreset_mode": "SameStep"}}
    infos = []
    for options in ({"autoreset_mode": "SameStep"}, same_step):
        vector_env = gymnasium.make_vec(env_id, 2, **limit, **options)
        vector_env.reset(seed=0)
        infos.append([vector_env.step(vector_env.action_space.sample())[4] for _ in range(2)][-1])
    native_info, sync_info = infos
    assert set(sync_info) <= set(native_info) and set(sync_info["final_info"]) <= set(native_info["final_info"])
    assert native_info["_final_info"].all()


@parametrize_envs
def test_default_autoreset_mode_is_next_step(env_id):
    limit = {"frames_per_trial": 3} if "HFO" in env_id else {"max_steps": 4}
    next_step_env, same_step_env = (
        gymnasium.make_vec(env_id, 1, **limit, **options) for options in ({}, {"autoreset_mode": "SameStep"})
    )
    np.testing.assert_array_equal(next_step_env.reset(seed=5)[0], same_step_env.reset(seed=5)[0])
    next_step_env.action_space.seed(0)
    episode_count = 0
    for _ in range(16):
        actions = next_step_env.action_space.sample()
        obs, *result, _ = next_step_env.step(actions)
        first_obs, *expected, info = same_step_env.step(actions)
        np.testing.assert_array_equal(result, expected)
        if result[1] or result[2]:
            episode_count += 1
            np.testing.assert_array_equal(obs, info["final_obs"])
            obs, *result, _ = next_step_env.step(actions)
            assert not np.any(result)
        np.testing.assert_array_equal(obs, first_obs)
    assert episode_count >= 3


@parametrize_envs
def test_gymnasium_vector_wrappers_are_supported(env_id):
    wrappers = gymnasium.wrappers.vector
    vector_env = wrappers.RecordEpisodeStatistics(wrappers.FlattenObservation(gymnasium.make_vec(env_id, 2)))
    vector_env.reset(seed=0)
    assert vector_env.step(vector_env.action_space.sample())[0] in vector_env.observation_space


@pytest.mark.parametrize("options", [{"seed": [1]}, {"options": {"reset_mask": np.array([1, 0, 0])}}])
def test_reset_rejects_a_wrong_seed_count_or_mask_dtype(options):
    vector_env = gymnasium.make_vec("matchfit/FourRooms-v1", 3)
    vector_env.reset(seed=0)
    with pytest.raises(ValueError, match="3"):
        vector_env.reset(**options)
