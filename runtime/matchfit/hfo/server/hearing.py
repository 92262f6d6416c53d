"""The audio sensor: the `say` messages that a player hears."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from matchfit.hfo.client.say_codec import encode_ball, encode_position
from matchfit.hfo.server.remote_player import RemotePlayer

_RANGE = 50.0  # meters
_REPORT_INTERVAL = 10  # cycles


class ScriptedSpeaker(NamedTuple):
    player_index: int
    side: int
    number: int
    speech: str


def make_position_reports(time: int, objects: np.ndarray) -> list[ScriptedSpeaker]:
    """Return the scripted players that report the ball and their own position in cycle `time`. They take turns."""
    speakers = []
    for index in range(time % _REPORT_INTERVAL, len(objects), _REPORT_INTERVAL):
        if (obj := objects[index])["is_scripted"]:
            side, number = int(obj["side"]), int(obj["number"])
            ball = objects[0]
            message = "b" + encode_ball(side * complex(ball["x"], ball["y"]), side * complex(ball["vx"], ball["vy"]))
            message += encode_position(number, side * complex(obj["x"], obj["y"]))
            speakers.append(ScriptedSpeaker(index, side, number, message))
    return speakers


def make_hear_messages(
    time: int,
    listener: RemotePlayer,
    speakers: Iterable[RemotePlayer | ScriptedSpeaker],
    objects: np.ndarray,
    max_length: int,
) -> list[str]:
    """Return the listener's own message, and one from each team, preferring the player that it attends to."""
    own_messages, by_side = [], {}
    player = objects[listener.player_index]
    for speaker in speakers:
        if not speaker.speech or 0 <= max_length < len(speaker.speech):  # a negative limit is none, as on upstream
            continue
        if speaker is listener:
            own_messages.append(f'(hear {time} self "{speaker.speech}")')
            continue
        x, y = (objects[speaker.player_index][axis] - player[axis] for axis in "xy")
        is_audible = math.hypot(x, y) <= _RANGE and speaker.side not in listener.muted_sides
        in_focus = listener.focus == (speaker.side, speaker.number)
        if is_audible and (in_focus or speaker.side not in by_side):
            direction = round((math.degrees(math.atan2(y, x) - player["angle"]) - listener.neck + 180) % 360 - 180)
            sender = f"our {speaker.number}" if speaker.side == listener.side else "opp"
            by_side[speaker.side] = f'(hear {time} {direction} {sender} "{speaker.speech}")'
    return [*own_messages, *by_side.values()]
