"""Parsing of the server's messages into a match's objects. A malformed message raises ValueError."""

import math
import re

import numpy as np

from matchfit.hfo.game import world as w
from matchfit.hfo.game.task import make_objects
from matchfit.hfo.player.actions import Command

SIDES = {b"l": w.OFFENSE, b"r": w.DEFENSE}
_BALL = re.compile(rb"\(\(b\) ([^()]++)\)")
_PLAYER = re.compile(rb"\(\(p ([lr]) (\d\d?) [^()]*+\) ([^()]++)\(stamina ([^()]++)\)([^()]*+)\)")
_SENSE_BODY = re.compile(
    rb"\(stamina ([^()]++)\) \(speed ([^()]++)\) \(head_angle ([^()]++)\).*\(tackle \(expires (\d\d?)\)(.*)"
)
_SETUP = re.compile(rb'HFO_SETUP .* offense_nums ([\d ]+)defense_nums([\d ]*)"')
_OUTCOMES = {name.encode(): outcome for outcome, name in enumerate(w.OUTCOME_NAMES) if outcome}


def parse_numbers(text: bytes) -> list[float]:
    values = list(map(float, text.split()))
    if not math.hypot(*values) < 1e9:
        raise ValueError("a number is out of range")
    return values


def parse_outcome(status: bytes) -> int:
    """Return the outcome that a referee's status announces, or IN_GAME."""
    return _OUTCOMES.get(status.partition(b"-")[0], w.IN_GAME)


def parse_line_up(message: bytes) -> np.ndarray:
    """Return the objects of the match that the coach's HFO_SETUP or a `fullstate` describes."""
    if setup := _SETUP.search(message):
        teams = [sorted({int(number) for number in team.split()}) for team in setup.groups()]
    else:
        players = _PLAYER.findall(message)
        teams = [sorted({int(player[1]) for player in players if player[0] == side}) for side in SIDES]
    if not teams[0] or not all(1 <= number <= 11 for team in teams for number in team):
        raise ValueError("no line-up")
    return make_objects(*teams)


class Belief:
    """One player's estimate of the match."""

    def __init__(self, objects: np.ndarray, side: int, number: int) -> None:
        self.objects = objects
        self.indices = {(int(obj["side"]), int(obj["number"])): index for index, obj in enumerate(objects)}
        self.player_index = self.indices[side, number]
        self.player = objects[self.player_index]
        self.kinematics = w.view_kinematics(objects)
        self._frozen = objects["frozen"]

    def read_fullstate(self, message: bytes) -> None:
        if not (ball := _BALL.search(message)):
            raise ValueError("no ball")
        x, y, vx, vy = parse_numbers(ball[1])
        self.kinematics[0, :4] = x, y, vx, vy
        for side, number, motion, stamina, flags in _PLAYER.findall(message, ball.end()):
            if index := self.indices.get((SIDES[side], int(number))):
                x, y, vx, vy, degrees, *_, stamina, effort, recovery, capacity = parse_numbers(motion + stamina)
                self.kinematics[index] = x, y, vx, vy, math.radians(degrees), stamina, effort, recovery, capacity
                if index != self.player_index:
                    self._frozen[index] = b"t" in flags

    def read_sense_body(self, message: bytes) -> bytes:
        """Return, as text, the stamina, effort, capacity, speed, direction of motion and neck angle."""
        if not (match := _SENSE_BODY.search(message)):
            raise ValueError("no senses")
        stamina, speed, neck, frozen, rest = match.groups()
        player = self.player
        player["frozen"] = int(frozen)
        player["hit_ball"], player["hit_player"] = b"(ball)" in rest, b"(player)" in rest
        player["hit_post"] = b"(post)" in rest
        return b" ".join((stamina, speed, neck))


def format_command(command: Command) -> str:
    command_type, power, degrees = command
    if command_type in (w.DASH, w.KICK):
        return f"({w.ACTION_NAMES[command_type]} {power:.6g} {degrees:.6g})"
    return "" if command_type == w.IDLE else f"({w.ACTION_NAMES[command_type]} {degrees:.6g})"
