"""HFO's simulator, stepped in several threads."""

import json

import numpy as np
import pytest

import matchfit
import matchfit_train
from matchfit.envs.adapters import make_adapter
from matchfit.envs.vector.threaded import ThreadedVectorEnv

TWO_AGAINST_TWO = {"offense_agents": 2, "defense_npcs": 2}


@pytest.mark.slow
def test_threaded_env_matches_a_single_thread_and_restores_its_state():
    adapter = make_adapter(
        "matchfit/HFO-v0", TWO_AGAINST_TWO | {"opponents": "varied", "senses": "mixed", "frames_per_trial": 30}
    )
    num_envs = 2 * 770  # Not divisible by the three threads.
    with (
        adapter.make_vector_env(num_envs) as single_threaded,
        adapter.make_vector_env(num_envs, thread_count=3) as threaded,
        adapter.make_vector_env(num_envs, thread_count=3) as resumed,
        matchfit.load("hppo-2v2").start(num_envs) as players,
    ):
        assert isinstance(threaded, ThreadedVectorEnv)
        obs = single_threaded.reset(7)
        np.testing.assert_equal(threaded.reset(7), obs)
        resumed.reset(0)
        for step_index in range(40):
            if step_index == 10:
                resumed.load_state_dict(threaded.state_dict())
            actions = players.step(obs["obs"])
            step = single_threaded.step(actions)
            for vector_env in (threaded, resumed)[: 1 + (step_index >= 10)]:
                np.testing.assert_equal(vector_env.step(actions), step)
            obs = step.obs
        np.testing.assert_array_equal(threaded.get_global_state(), single_threaded.get_global_state())


@pytest.mark.slow
def test_league_opponent_has_the_same_match_and_thread_counts(tmp_path):
    line_up = {"offense_agents": 2, "defense_npcs": 1}
    settings = {"env": line_up, "envs": 1024, "threads": 2, "hidden": [16], "rollout": 2, "eval_every": 2048}
    matchfit_train.train(
        "hppo", "matchfit/HFO-v0", tmp_path, steps=4096, settings=settings | {"eval_episodes": 4}, against="league"
    )
    opponent_settings = json.loads((tmp_path / "rival/run.json").read_text())["settings"]
    assert (opponent_settings["envs"], opponent_settings["threads"], opponent_settings["hidden"]) == (512, 2, [16])
