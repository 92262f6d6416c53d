"""Wrappers, frame stacks, logged infos, periodic checkpoints and a resume that names only the directory."""

import json

import gymnasium
import numpy as np
import pytest

import matchfit
from helpers import get_cli_error, run_cli
from matchfit_train import train
from matchfit_train.run.metrics import read_metrics
from structured_tasks import Drift

SMALL = {"envs": 4, "rollout": 16, "batch": 32, "epochs": 1, "overlap": False, "eval_episodes": 8}
TIME_LIMIT = "gymnasium.wrappers:TimeLimit(3)"


class Halving(gymnasium.RewardWrapper):
    def reward(self, reward):
        return reward / 2


@pytest.mark.slow
def test_wrappers_are_recorded_and_a_bare_resume_continues_to_the_stored_budget(tmp_path):
    settings = [f"--set={key}={str(value).lower()}" for key, value in SMALL.items()]
    run_cli(
        "train", "ppo", "--env", "CartPole-v1", "--wrapper", TIME_LIMIT, "--out", tmp_path, "--steps", 64, *settings
    )
    record = json.loads((tmp_path / "run.json").read_text())
    (tmp_path / "run.json").write_text(json.dumps(record | {"budget": {"steps": 192, "minutes": None}}))
    run_cli("train", "--resume", tmp_path)
    assert read_metrics(tmp_path)[-1]["step"] == 192 and read_metrics(tmp_path)[-1]["rollout/ep_len_mean"] == 3
    assert matchfit.evaluate(tmp_path, episodes=4)["mean_steps"] == 3
    assert "no run to resume" in get_cli_error("train", "--resume", "--out", tmp_path / "missing")


def test_a_file_never_chooses_the_module_to_import(tmp_path):
    wrappers = [TIME_LIMIT, f"{__name__}:Halving"]
    train("ppo", "CartPole-v1", tmp_path / "wrapped", steps=1, settings=SMALL, wrappers=wrappers)
    train("ppo", "structured_tasks:Masked", tmp_path / "custom", steps=1, settings=SMALL)
    for name, flag in (("wrapped", "--wrapper"), ("custom", "--env")):
        with pytest.raises(matchfit.MatchfitError, match=flag):
            matchfit.evaluate(tmp_path / name)
        with pytest.raises(matchfit.MatchfitError, match=flag):
            train(out=tmp_path / name, resume=True)
    assert matchfit.evaluate(tmp_path / "wrapped", episodes=4, wrappers=wrappers)["mean_return"] == 1.5


@pytest.mark.slow
def test_agent_stacks_frames_as_state(tmp_path):
    wrapper = "gymnasium.wrappers:FrameStackObservation(2)"
    train("ppo", "structured_tasks:Drift", tmp_path, steps=8000, wrappers=[wrapper], settings={"grayscale": True})
    policy, env = matchfit.load(tmp_path), Drift()
    assert policy.signature.make_initial_state(1)["obs_frames_in"].shape == (1, 1, 8, 16)
    for seed in range(10):
        players = policy.start()
        obs = env.step(players.predict(env.reset(seed=seed)[0]))[0]
        assert env.step(players.predict(obs))[4]["is_success"]


def test_numeric_infos_are_logged_and_periodic_checkpoints_are_agents(tmp_path):
    env = "structured_tasks:Masked"
    train("ppo", env, tmp_path, steps=320, settings=SMALL | {"checkpoint_every": 128})
    last_row = read_metrics(tmp_path)[-1]
    assert 0 < last_row["info/column"] < 3 and "info/action_mask" not in last_row
    assert {"train/clip_fraction", "train/explained_variance", "train/learning_rate"} <= last_row.keys()
    early, late = (matchfit.load(tmp_path / "checkpoints" / steps) for steps in ("128", "256"))
    assert [early.metadata["steps"], late.metadata["steps"]] == [128, 256]
    inputs = {"obs": np.ones((1, 1)), "action_mask": np.ones((1, 4), bool)}
    assert not np.array_equal(early.start().step(inputs)["logits"], late.start().step(inputs)["logits"])
    train("ppo", env, tmp_path / "branch", steps=1, settings=SMALL, init_from=tmp_path / "checkpoints/128")
