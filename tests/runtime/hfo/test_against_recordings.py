from itertools import pairwise

import numpy as np
import pytest

from matchfit.envs.kernels.rng import make_rng_states
from matchfit.hfo.client.messages import parse_outcome
from matchfit.hfo.game import world as w
from matchfit.hfo.game.landmarks import FLAGS
from matchfit.hfo.game.task import Task
from matchfit.hfo.player.features import count_features, write_features
from matchfit.hfo.simulator import play_cycle
from runtime.hfo.recordings import find_recordings, parse_detections, read_cycles


def parametrize_paths(paths):
    return pytest.mark.parametrize("path", paths, ids=lambda path: path.name)


def simulate_cycle(cycle, noise, seed=0, trial=None):
    objects, trial = cycle.objects.copy(), np.zeros(1, w.TRIAL) if trial is None else trial
    rules, player_indices = Task(deterministic=not noise).make_rules(), np.array([cycle.player_index])
    outcome = play_cycle(
        objects, trial, rules, make_rng_states([seed]), player_indices, np.array([cycle.expected_command], float)
    )
    return objects, outcome


def get_cycle_pairs(path):
    """Return consecutive cycles within a trial, except for tackles, which are random even without noise."""
    return [
        (a, b)
        for a, b in pairwise(read_cycles(path))
        if not b.is_first and a.expected_command and a.expected_command[0] != w.TACKLE
    ]


@parametrize_paths(find_recordings("--fullstate"))
def test_features_match_the_bindings(path):
    is_close = []
    for cycle in read_cycles(path)[1:]:
        if cycle.features is not None:
            actual = np.zeros(count_features(len(cycle.objects) - 1), np.float32)
            write_features(cycle.objects, cycle.player_index, int(cycle.objects["side"][cycle.player_index]), actual)
            is_close.append(np.abs(actual - cycle.features).max() < 1e-3)
    assert len(is_close) > 100
    assert np.mean(is_close) >= 0.999


@parametrize_paths(find_recordings("--fullstate"))
def test_commands_match_the_bindings(path):
    pairs = np.array(
        [
            (cycle.actual_command, cycle.expected_command)
            for cycle in read_cycles(path)
            if cycle.actual_command and cycle.expected_command
        ]
    )
    assert len(pairs) > 100
    np.testing.assert_allclose(pairs[:, 0], pairs[:, 1], atol=2e-3)


@parametrize_paths(find_recordings("--fullstate", "--deterministic"))
def test_noiseless_steps_match_to_the_wires_precision(path):
    steps = get_cycle_pairs(path)
    assert len(steps) > 100
    for before, after in steps:
        error = w.view_kinematics(simulate_cycle(before, noise=False)[0]) - w.view_kinematics(after.objects)
        error[:, 4] = np.sin(error[:, 4])
        assert (np.abs(error) < [3e-4] * 5 + [0.02, 1e-5, 1e-5, 1.5]).all(), (before, error)


@parametrize_paths(find_recordings("--fullstate", without=("--deterministic", "npcs")))
def test_noise_has_the_recorded_spread(path):
    actual, expected = [], []
    for seed, (before, after) in enumerate(get_cycle_pairs(path)):
        noiseless = w.view_kinematics(simulate_cycle(before, noise=False)[0])
        for errors, objects in ((actual, simulate_cycle(before, True, seed)[0]), (expected, after.objects)):
            error = w.view_kinematics(objects) - noiseless
            errors.append([*np.hypot(error[:, 0], error[:, 1]), abs(np.sin(error[1, 4]))])
    ratios = np.mean(actual, 0) / np.mean(expected, 0)  # the ball's position, the player's position, and its heading
    np.testing.assert_allclose(ratios, 1, atol=0.1 if len(actual) > 2000 else 0.25)


@parametrize_paths(find_recordings("--fullstate"))
def test_the_referee_ends_trials_as_recorded(path):
    trial, rules, outcome_count = np.zeros(1, w.TRIAL), Task().make_rules(), 0
    for cycle in read_cycles(path):
        stationary = cycle.objects.copy()
        stationary["vx"] = stationary["vy"] = 0
        if cycle.is_first:
            head_start = int(not outcome_count)  # the first trial's clock starts before kick-off
            trial[0] = stationary[0]["x"], stationary[0]["y"], 0, head_start, head_start, 0, 0, 0
            continue
        outcome = play_cycle(stationary, trial, rules, make_rng_states([0]), np.zeros(0, int), np.zeros((0, 3)))
        assert outcome == parse_outcome(cycle.status.encode())
        outcome_count += outcome != w.IN_GAME
    assert outcome_count > 1


@parametrize_paths(find_recordings("--fullstate"))
def test_recorded_views_agree_with_our_flags(path):
    names = set()
    for cycle in read_cycles(path):
        player = cycle.objects[cycle.player_index]
        for name, values in parse_detections(cycle.view):
            if name[0] in "fg":
                assert values[0] == pytest.approx(
                    abs(FLAGS[name] - complex(player["x"], player["y"])), rel=0.009, abs=0.11
                )
                names.add(name)
    assert len(names) > 30
