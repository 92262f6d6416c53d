"""The simulator on set positions whose outcomes can be worked out by hand."""

import numpy as np
import pytest

from matchfit.hfo.envs.env import HFOVectorEnv
from matchfit.hfo.game import world as w
from matchfit.hfo.game.task import Task
from matchfit.hfo.player import features as f
from matchfit.hfo.simulator import play_cycle


def make_match(ball, *players, **task):
    """Return a noiseless match after one cycle at rest. Each object is (x, y, vx, vy)."""
    env = HFOVectorEnv(len(players), autoreset=False, deterministic=True, **task)
    env.reset(seed=0)
    objects, states = w.view_kinematics(env.objects[0]), np.array([ball, *players], float)
    objects[:, :2], objects[:, 4] = states[:, :2], 0
    step_idle(env)
    objects[:, 2:4] = states[:, 2:]
    return env


def step_idle(env):
    """Step with every player standing still."""
    return env.step({"action": np.full(env.num_envs, w.TURN), "params": np.zeros((env.num_envs, 6), np.float32)})


@pytest.mark.parametrize("side", [1, -1])
@pytest.mark.parametrize(("y", "vy", "outcome"), [(6, 2, w.GOAL), (8.2, -2, w.OUT_OF_BOUNDS)])
def test_a_goal_depends_on_where_the_ball_crosses_the_line(side, y, vy, outcome):
    """Each shot is on one side of the post at the line, and on the other when the cycle ends."""
    env, actual = make_match((52.3, side * y, 2, side * vy), (10, 0, 0, 0)), w.IN_GAME
    while actual == w.IN_GAME:
        actual = step_idle(env)[-1]["outcome"][0]
    assert actual == outcome


@pytest.mark.parametrize(("power", "cost"), [(100, 100), (60, 60), (-60, 120), (-100, 200)])
def test_a_dash_costs_its_power_in_stamina_and_double_backwards(power, cost):
    env = make_match((30, 20, 0, 0), (10, 0, 0, 0))
    commands = np.array([[w.DASH, power, 0]], float)
    play_cycle(env.objects[0], env.trials, env.rules, env.rng_states, env.player_indices, commands)
    player = env.objects[0, 1]
    assert (player["x"], player["stamina"]) == pytest.approx((10 + 0.006 * power, 8000 - cost + 45))


def test_ball_progress_rewards_the_attacker_and_penalizes_the_defender():
    """It rolls a meter towards the goal, and ends as far from each player as it began."""
    env = make_match((30, 0, 1, 0), (30.5, 10, 0, 0), (30.5, -10, 0, 0), defense_agents=1)
    expected = 3 * 2 / np.hypot(52.5, 68)
    assert step_idle(env)[1] == pytest.approx([expected, -expected])


@pytest.mark.parametrize("seed", range(3))
def test_a_defenders_features_equal_an_attackers_on_a_rotated_pitch(seed):
    rng, objects = np.random.default_rng(seed), Task(offense_agents=2, defense_agents=2).make_objects()
    w.view_kinematics(objects)[:, :5] = rng.uniform([1, -30, -0.4, -0.4, -3], [50, 30, 0.4, 0.4, 3], (5, 5))
    rotated = objects.copy()
    w.view_kinematics(rotated)[:, :4] *= -1
    rotated["angle"] += np.pi
    rotated["side"] *= -1
    attacker, defender = np.zeros((2, f.count_features(4)), np.float32)
    f.write_features(objects, 1, w.OFFENSE, attacker)
    f.write_features(rotated, 1, w.DEFENSE, defender)
    assert attacker[f.PLAYERS :].all()
    np.testing.assert_allclose(defender, attacker, atol=1e-6)
