"""Matches recorded on upstream's server: the small set in tests/data, and the full set if it is present."""

import gzip
import json
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from matchfit.hfo.client import messages
from matchfit.hfo.game import world as w
from matchfit.hfo.player.action_dispatch import NAMES, dispatch_action
from matchfit.hfo.player.actions import make_command
from matchfit.hfo.server.remote_player import RemotePlayer, parse_commands
from matchfit.hfo.server.sensors import make_states

ROOT = Path(__file__).parents[3]
RECORDING_PATHS = sorted((ROOT / "tests/data").glob("*.jsonl.gz")) + sorted(
    (ROOT.parent / "shared/hfo-traces").glob("*.jsonl.gz")
)


def read_lines(path):
    with gzip.open(path) as file:
        return [json.loads(line) for line in file]


def parse_detections(message):
    """Return the name and the values of each object in a `see` message."""
    entries = re.findall(rb"\(\(([^()]+)\) ([-+.\de ]+)", message)
    return [(name.decode(), messages.parse_numbers(values)) for name, values in entries]


def find_recordings(*flags, without=()):
    recordings = [(path, read_lines(path)[0]["server_flags"]) for path in RECORDING_PATHS]
    return [path for path, text in recordings if all(f in text for f in flags) and not any(f in text for f in without)]


@dataclass
class Cycle:
    objects: np.ndarray
    player_index: int
    status: str  # the referee's last
    is_first: bool  # the first of its trial
    view: bytes = b""
    features: np.ndarray | None = None  # the binding's
    actual_command: tuple | None = None  # matchfit's command for the action that the binding received
    expected_command: tuple | None = None  # the command that the binding sent


def read_cycles(path):
    """Return each cycle after kick-off, as the client parses it."""
    belief, cycles, status, is_first = None, [], "", True
    for line in read_lines(path):
        message = line.get("recv", "").encode()
        if message.startswith(b"(init"):
            side, number = messages.SIDES[message[6:7]], int(message.split()[2])
        elif b"HFO_SETUP" in message:
            belief = messages.Belief(messages.parse_line_up(message), side, number)
        elif b" referee " in message:
            status = line["recv"].split()[3].rstrip(")")
            is_first |= status == "play_on"
        elif belief and message.startswith(b"(sense_body"):
            belief.read_sense_body(message)
        elif belief and message.startswith(b"(fullstate") and message.split()[1] != b"0":
            belief.read_fullstate(message)
            cycles.append(Cycle(belief.objects.copy(), belief.player_index, status, is_first))
            belief.player["action_succeeded"] = is_first = False
        elif cycles and message.startswith(b"(see"):
            cycles[-1].view = message
        elif cycles and "features" in line:
            cycles[-1].features = np.array(line["features"])
        elif cycles and NAMES.index(line.get("action", "dash").lower()) > w.KICK:
            params = map(float, [*line["params"], 0, 0, 0][:3])
            cycles[-1].actual_command = dispatch_action(
                belief.objects, belief.player_index, NAMES.index(line["action"].lower()), *params
            )
        elif cycles and "action" in line:
            action, params = w.ACTION_NAMES.index(line["action"].lower()), np.zeros(6, np.float32)
            params[np.equal(w.PARAM_ACTIONS, action)] = line["params"]
            cycles[-1].actual_command = make_command(belief.objects, belief.player_index, action, params)
        elif cycles and "send" in line and cycles[-1].expected_command is None:
            player = RemotePlayer(("", 0), belief.player_index, side, number, make_states(len(belief.objects)))
            for command in parse_commands(line["send"].encode()):
                player.handle_command(*command)
            cycles[-1].expected_command = player.take_command()
    return cycles
