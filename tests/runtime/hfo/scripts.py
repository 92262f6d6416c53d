"""A policy that runs to the ball and kicks it at the middle of the goal."""

import numpy as np

from matchfit.hfo.game import world as w
from matchfit.hfo.player import features as f


def run_and_kick(obs):
    to_ball, to_goal = (np.degrees(np.arctan2(obs[:, index], obs[:, index + 1])) for index in (f.BALL, f.LANDMARKS))
    action = np.where(obs[:, f.KICKABLE] > 0, w.KICK, np.where(abs(to_ball) > 10, w.TURN, w.DASH))
    full_power, zeros = np.full(len(obs), 100), np.zeros(len(obs))
    return {
        "action": action,
        "params": np.stack([full_power, zeros, to_ball, zeros, full_power, to_goal], 1).astype(np.float32),
    }


def measure_outcome_rates(env, policy, episodes):
    """Return the fraction of each outcome, over each row's first episodes."""
    obs, outcomes = env.reset(seed=0)[0], [[] for _ in range(env.num_envs)]
    while min(map(len, outcomes)) < episodes:
        obs, _, _, _, info = env.step(policy(obs))
        for row in np.flatnonzero(info["outcome"]):
            outcomes[row].append(info["outcome"][row])
    return np.bincount(np.ravel([row[:episodes] for row in outcomes]), minlength=5) / (episodes * env.num_envs)
