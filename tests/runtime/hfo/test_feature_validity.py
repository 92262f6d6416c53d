"""How often features are invalid without full state. The bounds come from upstream's binding on upstream's server."""

import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from helpers import start_hfo_server
from matchfit.hfo import api as hfo
from matchfit.hfo.client import say_codec


def record_states(flags, feature_set, choose_kick, agent_count=1):
    """Return the states of attackers that play MOVE, or the action from `choose_kick` when the ball is kickable."""
    kickable_index = 5 if feature_set == hfo.HIGH_LEVEL_FEATURE_SET else 12

    def play_match(port):
        env, states = hfo.HFOEnvironment(), []
        env.connectToServer(feature_set, server_port=port)
        rng = random.Random(env.getUnum())
        while env.step() != hfo.SERVER_DOWN:
            states.append(env.getState())
            env.act(*(choose_kick(rng) if states[-1][kickable_index] > 0 else [hfo.MOVE]))
        return states

    with start_hfo_server(f"--offense-agents {agent_count} --seed 3 {flags}") as server, ThreadPoolExecutor() as pool:
        return np.concatenate(list(pool.map(play_match, [server.port] * agent_count)))


def choose_random_kick(rng):
    return rng.choice([[hfo.DRIBBLE], [hfo.SHOOT], [hfo.PASS, 7]])


def test_an_agent_on_the_ball_knows_where_another_agent_is():
    flags = "--defense-npcs 2 --offense-on-ball 11 --frames 2500"
    states = record_states(flags, hfo.HIGH_LEVEL_FEATURE_SET, choose_random_kick, agent_count=2)
    is_invalid = states[:, [15, 18, 21]] == -2
    assert is_invalid[states[:, 5] > 0, 0].mean() < 0.04
    assert 0 < is_invalid.mean() < 0.08


def test_a_dribbling_agent_knows_where_scripted_teammates_behind_it_are():
    flags = "--offense-npcs 2 --defense-npcs 3 --frames 2000"
    states = record_states(flags, hfo.HIGH_LEVEL_FEATURE_SET, lambda rng: [hfo.DRIBBLE])
    assert (states[states[:, 5] > 0][:, [18, 21]] == -2).mean() < 0.02


def test_low_level_velocities_expire_before_positions():
    flags = "--offense-npcs 1 --defense-npcs 2 --frames 2500"
    states = record_states(flags, hfo.LOW_LEVEL_FEATURE_SET, choose_random_kick)
    has_no_velocity = ~states[:, 58:82].reshape(-1, 3, 8)[:, :, 5:].any(2)
    assert 0.2 < has_no_velocity[:, 0].mean() < 0.45  # upstream: 0.30
    assert 0.35 < has_no_velocity[:, 1:].mean() < 0.6  # upstream: 0.49
    assert (states[:, 82:85] == -1).mean() < 0.05
    assert 0 < (states[:, 54] < 0).mean() < (states[:, 50] < 0).mean() < 0.06


def test_position_messages_are_upstreams():
    """The first two messages were heard on upstream's server."""
    positions = say_codec.decode_positions("RlQUqDQlOos<")
    np.testing.assert_allclose(
        [positions[key] for key in ((1, 7), (1, 11), (-1, 2))], [7.35 + 10.1j, 26.88 + 27.11j, 43.89 + 3.17j]
    )
    assert say_codec.decode_positions("pgeenEUtaJBEUtaJljNUs.") == {(1, 7): 4.5 + 23j}
    assert say_codec.decode_positions("Pass to me") == {}
    rng = random.Random(0)
    for _ in range(200):
        number, position = rng.randint(1, 11), complex(rng.uniform(-52.5, 52.5), rng.uniform(-34, 34))
        assert abs(say_codec.decode_positions(say_codec.encode_position(number, position))[1, number] - position) < 0.45


def test_a_pass_call_is_encoded_in_base_74():
    """Upstream's decoder reads the expected text as these values."""
    assert say_codec.encode_pass(7, 30 + 10j, 20 - 5j, 1 + 2j) == "pgjSLNt<xm"
