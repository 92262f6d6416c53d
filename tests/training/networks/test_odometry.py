"""The agent's pose estimate, compared with its true pose in MiniGrid."""

from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
from minigrid.wrappers import FullyObsWrapper

import matchfit
from helpers import start_policy_server
from learning import make_trainer, measure_first_kl
from matchfit.envs.adapters import make_adapter
from matchfit.evaluation.loop import play_episodes
from matchfit_train import train
from matchfit_train.networks.odometry import POSE_INPUT

FOUR_ROOMS = "matchfit/FourRooms-v1"
TINY_SETTINGS = {"envs": 4, "rollout": 16, "batch": 64, "eval_episodes": 4}


@pytest.fixture(scope="module")
def agent(tmp_path_factory):
    return train("arppo", FOUR_ROOMS, tmp_path_factory.mktemp("run"), steps=64, settings=TINY_SETTINGS)


def compute_egocentric_offset(world, start):
    offset = np.subtract(start, world.agent_pos)
    return [offset @ world.dir_vec, offset @ world.right_vec]


@pytest.mark.slow
@pytest.mark.parametrize("env_id", ["MiniGrid-FourRooms-v0", "MiniGrid-DoorKey-6x6-v0", "BabyAI-OpenDoor-v0"])
@pytest.mark.parametrize("overrides_actions", [False, True])
def test_exported_agent_tracks_its_offset_from_the_start(agent, env_id, overrides_actions):
    env, players, rng = gymnasium.make(env_id), matchfit.load(agent).start(), np.random.default_rng(0)
    world, max_distance = env.unwrapped, 0
    for seed in range(8):
        (obs, _), done = env.reset(seed=seed), False
        start, heading = world.agent_pos, world.agent_dir
        players.reset()
        while not done and world.step_count < 150:
            (action,) = players.step(obs["image"][None])["action"]
            ahead, right, turns = players.state["pose_in"][0, :3]
            assert [ahead, right] == compute_egocentric_offset(world, start)
            assert (turns + 1) % 4 == (world.agent_dir - heading) % 4  # The initial action is a left turn.
            max_distance = max(max_distance, abs(ahead) + abs(right))
            if overrides_actions:
                action = rng.choice(7, p=[0.15, 0.15, 0.4, 0.1, 0.05, 0.1, 0.05])
                players.took([action])
            obs, _, terminated, truncated, _ = env.step(action)
            done = terminated or truncated
    assert max_distance > 2 or not overrides_actions


def test_position_stays_zero_with_a_fully_observed_map(tmp_path):
    def make_env():
        return FullyObsWrapper(gymnasium.make("MiniGrid-Empty-8x8-v0"))

    env, players = (
        make_env(),
        matchfit.load(train("rppo", make_env, tmp_path, steps=64, settings=TINY_SETTINGS)).start(),
    )
    obs, _ = env.reset(seed=0)
    for _ in range(4):
        players.step(obs["image"][None])
        players.took([2])
        obs, *_ = env.step(2)
    assert players.state["pose_in"][0, :2].tolist() == [0, 0]


def test_update_uses_the_poses_of_the_rollout():
    trainer = make_trainer("arppo", FOUR_ROOMS, envs=8, rollout=64, batch=512)
    trainer.collector.collect()
    kl, batch = measure_first_kl(trainer)
    assert batch.observations[POSE_INPUT][..., :2].abs().max() > 1
    assert kl < 1e-9


def test_the_pose_survives_most_overrides_that_are_not_reported(agent):
    env, players, rng = gymnasium.make(FOUR_ROOMS), matchfit.load(agent).start(), np.random.default_rng(0)
    world, is_correct = env.unwrapped, []
    for seed in range(10):
        obs, _ = env.reset(seed=seed)
        players.reset()
        players.step(obs["image"][None])
        for _ in range(60):
            previous_heading, previous_estimate = world.agent_dir, players.state["pose_in"][0, 2]
            obs, *_ = env.step(rng.choice(4, p=[0.2, 0.2, 0.5, 0.1]))
            players.step(obs["image"][None])
            estimated_turn = players.state["pose_in"][0, 2] - previous_estimate
            is_correct.append(estimated_turn % 4 == (world.agent_dir - previous_heading) % 4)
    assert np.mean(is_correct) > 0.85  # Counting the agent's own actions is correct in about half of these steps.


def test_sampled_actions_are_reported_to_the_agent(agent):
    policy, differs_from_greedy = matchfit.load(agent), []
    players = policy.start(4)
    policy.start = lambda count: players

    def record_step(eval_env, first_episode, env_indices, obs, outputs):
        assert players.state["last_action_in"][env_indices].tolist() == outputs["action"].tolist()
        differs_from_greedy.extend(outputs["action"] != outputs["logits"].argmax(1))

    with make_adapter("MiniGrid-Empty-5x5-v0").make_eval_env(4) as eval_env:
        list(play_episodes(policy, eval_env, 4, sample=True, recorder=SimpleNamespace(record_step=record_step)))
    assert any(differs_from_greedy)


@pytest.mark.slow
def test_a_served_agent_is_sampled_like_a_local_one(agent):
    options = {"env": "MiniGrid-Empty-5x5-v0", "episodes": 12, "sample": True}
    with start_policy_server(agent) as server, matchfit.load(f"{server.url}/{agent.name}") as remote:
        served = matchfit.evaluate(remote, **options, batch=5)
    assert served | {"policy": ""} == matchfit.evaluate(agent, **options) | {"policy": ""}
