"""The features that have one size for every line-up."""

import gymnasium
import numpy as np
import pytest

from matchfit.hfo.game import world as w
from matchfit.hfo.player import feature_sets
from matchfit.hfo.player import padded_features as f


def make_matches(attackers, defenders):
    """Return the objects of 20 matches after a few random steps."""
    line_up = {"offense_agents": attackers, "defense_agents": defenders}
    env = gymnasium.make_vec("matchfit/HFO-v0", 20 * (attackers + defenders), starts="varied", **line_up)
    env.reset(seed=0)
    env.action_space.seed(0)
    for _ in range(3):
        env.step(env.action_space.sample())
    return env.objects.copy()


def get_features(objects, player_index):
    out = np.full(f.FEATURE_COUNT, np.nan, np.float32)
    feature_sets.write_features(objects, player_index, feature_sets.PADDED, out)
    return out


def get_tokens(objects, player_index):
    return get_features(objects, player_index)[f.OWN_SIZE :].reshape(f.TOKEN_COUNT, f.TOKEN_SIZE)


@pytest.mark.parametrize(("attackers", "defenders"), [(1, 0), (1, 1), (3, 3), (10, 11)])
def test_tokens_hold_the_goalie_and_then_the_nearest_players_of_each_team(attackers, defenders):
    for objects in make_matches(attackers, defenders):
        positions = objects["x"] + 1j * objects["y"] * np.sign(objects["y"][0])
        for index in range(1, len(objects)):
            remoteness = abs(positions - positions[index]) ** 2 + abs(positions - positions[0]) ** 2
            others = [other for other in remoteness.argsort() if other not in (0, index)]
            field_players = [other for other in others if not objects["is_goalie"][other]]
            groups = [
                ([other for other in others if objects["is_goalie"][other]], 1),
                ([o for o in field_players if objects["side"][o] == objects["side"][index]], f.TEAMMATE_TOKENS),
                ([o for o in field_players if objects["side"][o] != objects["side"][index]], f.OPPONENT_TOKENS),
            ]
            expected = [other for group, size in groups for other in (group + [None] * size)[:size]]
            for token, other in zip(get_tokens(objects, index), expected, strict=True):
                if other is None:
                    assert not token.any()
                else:
                    assert 12 * (token[7] + 3) + 10j * token[8] == pytest.approx(positions[other], abs=1e-3)
            assert (abs(get_features(objects, index)) <= f.MAX_MAGNITUDE).all()


def test_a_reflected_match_differs_only_in_the_reflection_sign():
    for objects in make_matches(3, 4):
        reflected = objects.copy()
        for field in ("y", "vy", "angle"):
            reflected[field] *= -1
        for index in range(1, len(objects)):
            actual, expected = get_features(reflected, index), get_features(objects, index)
            assert actual[f.REFLECTION] == -expected[f.REFLECTION]
            np.testing.assert_allclose(actual[1:], expected[1:], atol=1e-5)


def test_the_position_of_an_unknown_player_has_no_effect():
    for objects in make_matches(2, 3):
        index = np.flatnonzero(objects["side"] == w.DEFENSE)[-1]
        objects["is_unknown"][index] = True
        expected = get_features(objects, 1)
        objects["x"][index], objects["y"][index] = objects["x"][0] + 1, objects["y"][0]
        np.testing.assert_array_equal(get_features(objects, 1), expected)
