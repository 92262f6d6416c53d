"""Play without full state: tracking, belief messages, and the simulator's model of both."""

import gymnasium
import numpy as np
import pytest

import matchfit.envs
from helpers import run_cli_json
from matchfit.hfo.client import kalman
from matchfit.hfo.client.messages import Belief
from matchfit.hfo.client.state_estimator import StateEstimator
from matchfit.hfo.game import world as w
from matchfit.hfo.game.task import make_objects

PAIRS = {"offense_agents": 2, "defense_npcs": 2, "autoreset_mode": "SameStep"}


def make_estimator(number):
    estimator = StateEstimator(Belief(make_objects([7, 11], [1]), w.OFFENSE, number), "base_left")
    estimator.belief.objects["x"] = 30, 29, 5, 50
    return estimator


def test_a_message_gives_a_teammate_the_speakers_position_and_selected_kick():
    speaker, listener = make_estimator(7), make_estimator(11)
    speaker.belief.objects["x"][:3] = 20.5, 20, 40
    speaker.correct_belief(b"8000 1 130600 0 0 0", b"((b) 0.5 0 0 0))")
    speaker.control_neck((w.KICK, 50.0, 0.0), may_search=False)
    listener.hear(speaker.encode_belief())
    speaker.predict()
    assert speaker.belief.objects["vx"][0] > 1
    np.testing.assert_allclose(listener.belief.kinematics[:2, :4], speaker.belief.kinematics[:2, :4], atol=0.01)
    assert listener.belief.player["x"] == 5


@pytest.mark.parametrize("text", ["", "pass", "* 1 2 3", "* 9" + " 0" * 40, "* 1" + " nan" * 40, "1" + " 0" * 40])
def test_other_text_is_not_merged_as_a_belief(text):
    listener = make_estimator(11)
    with pytest.raises(ValueError):
        listener.hear(text)
    assert listener.belief.objects["x"].tolist() == [30, 29, 5, 50]


@pytest.mark.long
def test_the_shipped_pair_scores_without_full_state():
    assert run_cli_json("play", "hppo-2v2", "--no-fullstate", "--episodes", 50)["success_rate"] > 0.75


def test_play_with_senses_sight_has_no_full_state():
    by_setting, by_flag = (
        run_cli_json("play", "hppo-empty-goal", "--episodes=3", flag)
        for flag in ("--set=env.senses=sight", "--no-fullstate")
    )
    assert by_setting["mean_return"] == by_flag["mean_return"]


def test_sequential_measurements_give_the_weighted_least_squares_estimate():
    rng = np.random.default_rng(0)
    rows, residuals, noises = rng.normal(size=(9, 4)), rng.normal(size=9), rng.uniform(0.1, 2, 9)
    estimate = np.zeros(1, kalman.FILTER).view(np.recarray)[0]
    kalman.reset_filter.py_func(estimate, (4.0, 4.0, 4.0, 4.0))
    for row, residual, noise in zip(rows, residuals, noises, strict=True):
        kalman.apply_measurement.py_func(estimate, row, residual, noise)
    covariance = np.linalg.inv(np.eye(4) / 4 + rows.T @ (rows / noises[:, None]))
    np.testing.assert_allclose(estimate.covariance, covariance)
    np.testing.assert_allclose(estimate.correction, covariance @ rows.T @ (residuals / noises))


def test_simulated_beliefs_have_small_nonzero_errors():
    env = gymnasium.make_vec("matchfit/HFO-v0", 64, senses="sight", **PAIRS)
    obs = env.reset(seed=0)[0]
    with matchfit.load("hppo-2v2").start(64) as players:
        for _ in range(40):
            obs = env.step(players.step(obs))[0]
    errors = np.hypot(*(env.beliefs[::2][axis] - env.objects[axis] for axis in "xy"))
    assert 0.005 < np.median(errors[:, 1]) < 0.06
    assert 0.005 < np.median(errors[:, 0]) < 0.12


def test_mixed_senses_leave_every_other_match_its_full_state():
    full, mixed = (
        gymnasium.make_vec("matchfit/HFO-v0", 8, senses=senses, **PAIRS).reset(seed=3)[0].reshape(4, -1)
        for senses in ("full", "mixed")
    )
    assert (full == mixed).all(1).tolist() == [False, True, False, True]


@pytest.mark.long
def test_the_simulator_without_full_state_scores_a_trio_as_the_server_does():
    simulated = run_cli_json("evaluate", "hppo-3v3", "--set", "senses=sight", "--episodes", 200)["success_rate"]
    played = run_cli_json("play", "hppo-3v3", "--no-fullstate", "--episodes", 50)["success_rate"]
    assert abs(simulated - played) < 0.15
