"""The server's command parsing and its messages, compared with upstream's."""

import math
import re
import time

import numpy as np
import pytest

from matchfit.envs.kernels.rng import make_rng_states
from matchfit.errors import MatchfitError
from matchfit.hfo.client.connection import JoinTarget
from matchfit.hfo.client.player import Player
from matchfit.hfo.game.task import TEAM_NAMES, make_objects
from matchfit.hfo.game.visual_sensor import DETECTION
from matchfit.hfo.server.hearing import make_hear_messages
from matchfit.hfo.server.remote_player import RemotePlayer, parse_commands
from matchfit.hfo.server.sensors import make_states, write_senses
from matchfit.hfo.server.vision import make_team_templates, write_see
from runtime.hfo.recordings import find_recordings, parse_detections, read_cycles, read_lines

RECORDING = find_recordings("--fullstate", "npcs")[0]


@pytest.mark.parametrize("fragment", [b"(", b"(a", b'(a"', b"(a(b", b"(a ()"])
def test_a_datagram_of_brackets_is_dropped_quickly(fragment):
    start_time = time.process_time()
    assert parse_commands(fragment * (8192 // len(fragment))) == []
    assert time.process_time() - start_time < 1


@pytest.mark.parametrize(
    ("commands", "name", "value"),
    [
        ("(ear (off opp))", "muted_sides", {-1}),
        ("(ear (off))(ear (on left complete))", "muted_sides", {-1}),
        ("(ear (off base_left))(ear (off right partial))", "muted_sides", {1}),
        ("(attentionto right 4)", "focus", (-1, 4)),
        ("(attentionto base_left 7)", "focus", (1, 7)),
        ("(attentionto our 7)(attentionto off)", "focus", (0, 0)),
        ("(change_view wide low)(change_view narrow)", "quality", "low"),
        ("(synch_see)(change_view wide low)", "width", "normal"),
        ('(say "a) b")', "speech", "a) b"),
        ("(say go 1)", "speech", "go 1"),
    ],
)
def test_commands_have_upstreams_effects(commands, name, value):
    player = RemotePlayer(("", 0), 1, 1, 11, make_states(2))
    for command in parse_commands(commands.encode()):
        player.handle_command(*command)
    assert getattr(player, name) == value


def test_a_player_hears_one_speaker_of_each_team_within_range():
    positions = [(0, 0), (0, 10), (-10, 0), (60, 0), (5, 0)]
    player, *others = [
        RemotePlayer(("", 0), index, 1 if index < 3 else -1, index + 1, make_states(5)) for index in range(5)
    ]
    for speaker in others:
        speaker.speech = f"I am {speaker.number}"
    objects = make_objects([2, 3], [4, 5])
    objects["x"], objects["y"] = np.transpose(positions)
    assert make_hear_messages(9, player, others, objects, 10) == [
        '(hear 9 90 our 2 "I am 2")',
        '(hear 9 0 opp "I am 5")',
    ]
    assert make_hear_messages(9, player, others, objects, 5) == []
    player.focus, player.muted_sides = (1, 3), {-1}
    assert make_hear_messages(9, player, others, objects, 10) == ['(hear 9 -180 our 3 "I am 3")']
    player.speech = "echo"
    assert make_hear_messages(9, player, [player], objects, 10) == ['(hear 9 self "echo")']


def test_a_team_name_cannot_inject_a_command():
    with pytest.raises(MatchfitError, match="team's name"):
        Player(JoinTarget("127.0.0.1", 1, "a)(bye"), 1)


def test_see_messages_match_upstreams():
    """Put a player at the recorded pose, and compare each object's values in both messages."""
    necks = {}
    for line in read_lines(RECORDING):
        if match := re.match(
            r"\(fullstate (\d+).*vmode high (\w+).*\(\(p l 11 0\)(?: \S+){5} (\S+)", line.get("recv", "")
        ):
            necks[int(match[1])] = match[2], float(match[3])
    is_equal, team_templates = [], make_team_templates(TEAM_NAMES)
    for number, cycle in enumerate(read_cycles(RECORDING)[:500], 1):
        if not cycle.view:
            continue
        states, out = make_states(len(cycle.objects)), np.zeros(8192, np.uint8)
        player = RemotePlayer(("", 0), cycle.player_index, 1, 11, states)
        player.handle_command("change_view", necks[number][0])
        player.handle_command("turn_neck", str(necks[number][1]))
        player.take_command()
        end = write_see(
            out,
            number,
            cycle.objects,
            states,
            cycle.player_index,
            np.zeros(100, DETECTION),
            make_rng_states([0]),
            team_templates,
        )
        actual = dict(parse_detections(out[:end].tobytes()))
        for name, expected in parse_detections(cycle.view):
            if name[0] in "fgbl" and name in actual:
                is_close = [
                    math.isclose(a, b, abs_tol=0.011, rel_tol=0.01)
                    for a, b in zip(actual[name], expected, strict=False)
                ]
                is_equal.append(all(is_close))
            elif name[0] == "l":
                is_equal.append(False)
    assert len(is_equal) > 1000
    assert np.mean(is_equal) > 0.98


def test_numbers_are_written_to_six_digits():
    rng, objects, out = np.random.default_rng(0), make_objects([11], []), np.zeros(8192, np.uint8)
    values = [0, 1, -1, 100, 0.5, 99999.96, 130600, 1e-4, 1e-5, 9.9999996e-5, 1e-40]
    for value in [*values, *(rng.normal(size=3000) * 10.0 ** rng.integers(-12, 5, 3000))]:
        objects["x"][0] = value
        middle, end = write_senses(out, 1_234_567, objects, make_states(2), 1, True)
        match = re.match(rb"\(fullstate 1234567 .*\(\(b\) (\S+) 0 0 0\).*\)\0$", out[middle:end].tobytes())
        assert float(match[1]) == float(f"{value:g}")


@pytest.mark.parametrize("message_type", ["sense_body", "fullstate"])
def test_sensor_messages_have_upstreams_format(message_type):
    def mask_values(message):
        return re.sub(r"-?\d[\d.e-]*|narrow|normal|wide", "#", message.rstrip("\0"))

    cycle, out = read_cycles(RECORDING)[0], np.zeros(8192, np.uint8)
    middle, end = write_senses(out, 1, cycle.objects, make_states(len(cycle.objects)), cycle.player_index, True)
    actual = out[:middle] if message_type == "sense_body" else out[middle:end]
    expected = next(
        line["recv"] for line in read_lines(RECORDING) if line.get("recv", "").startswith(f"({message_type} 1 ")
    )
    assert mask_values(actual.tobytes().decode()) == mask_values(expected)
