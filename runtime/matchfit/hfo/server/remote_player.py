"""A player that is connected to the server, and the effects of its commands."""

import math
import re

import numpy as np

from matchfit.hfo.game import world as w
from matchfit.hfo.game.task import TEAM_NAMES
from matchfit.hfo.server.sensors import FIELDS, LETTERS, QUALITIES, WIDTHS
from matchfit.hfo.server.transport import Address
from matchfit.hfo.server.vision import VIEW_TICKS

Command = tuple[int, float, float]  # kind, power, degrees

_COMMAND = re.compile(r'\s*+\((\w++)((?:"[^"]*+"|[^()"]++|\((?:[^()]++|\([^()]*+\))*+\))*+)\)')
_SPEECH = re.compile(r' *("?)([\w().+*/?<> -]+)\1 *', re.ASCII)
_BODY_COMMANDS = {name: int(command_type) for command_type, name in enumerate(w.ACTION_NAMES)}
_IDLE: Command = (int(w.IDLE), 0.0, 0.0)
_COLUMNS = {name: column for column, name in enumerate(FIELDS)}
_MAX_NECK = 90.0


def parse_commands(datagram: bytes) -> list[tuple[str, str]]:
    """Return each command's name and argument text, up to the first text that is not a command."""
    text, offset, commands = datagram.decode("latin-1"), 0, []
    while match := _COMMAND.match(text, offset):
        commands.append((match[1], match[2]))
        offset = match.end()
    return commands


class RemotePlayer:
    """`states` is the match's array of `sensors.STATE`, in which this player updates its own row."""

    def __init__(
        self,
        address: Address,
        player_index: int,
        side: int,
        number: int,
        states: np.ndarray,
        team_names: dict[int, str] = TEAM_NAMES,
    ) -> None:
        self._team_names = team_names
        self.address, self.player_index, self.side, self.number = address, player_index, side, number
        self.neck = 0.0  # degrees
        self.width, self.quality = "normal", "high"
        self.synch_see = False
        self.is_done = False  # Whether it has sent (done) in this cycle.
        self.is_disconnected = False
        self.speech: str | None = None
        self.focus = (0, 0)  # a side and a number
        self.muted_sides: set[int] = set()
        self._command = _IDLE
        self._neck_turn: float | None = None
        self._ticks = 0
        self._state = states[player_index : player_index + 1].view(np.float64).data
        for name in FIELDS:  # A previous player may have used this row.
            self._state[_COLUMNS[name]] = 0
        self._change_view(self.width, self.quality)

    def handle_command(self, name: str, text: str) -> str | None:
        """Process a command, and return its reply, if any. Raise ValueError if it is malformed."""
        arguments = text.split()
        if name == "done":
            self.is_done = True
        elif name in _BODY_COMMANDS:
            self._store_body_command(name, arguments)
        elif name == "turn_neck":
            (turn,) = _parse_numbers(arguments)
            if self._neck_turn is None:
                self._neck_turn = turn
        elif name == "change_view":
            width, quality = (*arguments, self.quality)[:2]
            if width not in WIDTHS or quality not in QUALITIES:
                raise ValueError(text)
            if quality == "high" or not self.synch_see:
                self._change_view(width, quality)
                self.count_command(name)
        elif name == "synch_see":
            self.synch_see = True
            self._change_view(self.width, "high")
            return "(ok synch_see)"
        elif name == "say":
            if not (speech := _SPEECH.fullmatch(text)):
                raise ValueError(text)
            self.speech = speech[2]
            self.count_command(name)
        elif name == "attentionto":
            side = self._parse_side(arguments[0]) if len(arguments) == 2 else None
            self.focus = (side, int(arguments[1]) % 100) if side else (0, 0)
            self._state[_COLUMNS["focus_side"]], self._state[_COLUMNS["focus_number"]] = self.focus
            self.count_command(name)
        elif name == "ear":
            self._set_ear(*text.strip(" ()").split() or [""])
        elif name in ("move", "pointto"):  # they do nothing in HFO
            self.count_command(name)
        elif name == "clang":
            return "(ok clang (ver 7 8))"
        elif name == "bye":
            self.is_disconnected = True
        else:
            return "(warning compression_unsupported)" if name == "compression" else "(error unknown_command)"
        return None

    def count_command(self, command: str) -> None:
        self._state[_COLUMNS[command]] += 1

    def take_command(self) -> Command:
        """End the cycle: turn the neck, and return the body command."""
        if self._neck_turn is not None:
            self.neck = max(-_MAX_NECK, min(_MAX_NECK, self.neck + self._neck_turn))
            self._state[_COLUMNS["neck"]] = self.neck  # type: ignore[call-overload]
            self._neck_turn = None
            self.count_command("turn_neck")
        command, self._command = self._command, _IDLE
        return command

    def tick_view_timer(self) -> bool:
        """Count a tick, and return whether a view is due."""
        self._ticks += 1
        if self._ticks >= self._ticks_per_view:
            self._ticks = 0
        return not self._ticks

    def _change_view(self, width: str, quality: str) -> None:
        self.width, self.quality = width, quality
        self._ticks_per_view = VIEW_TICKS[self.synch_see][WIDTHS.index(width)] // (2 if quality == "low" else 1)
        self._state[_COLUMNS["width"]] = WIDTHS.index(width)
        self._state[_COLUMNS["quality"]] = QUALITIES.index(quality)
        self._state[_COLUMNS["synch_see"]] = self.synch_see

    def _parse_side(self, argument: str) -> int | None:
        for side, letter in LETTERS.items():
            team = "our" if side == self.side else "opp"
            if argument in (team, letter, "left" if letter == "l" else "right", self._team_names[side]):
                return side
        return None

    def _set_ear(self, switch: str, *arguments: str) -> None:
        """This server sends no partial messages, so a setting for only those has no effect."""
        if switch not in ("on", "off"):
            raise ValueError(switch)
        sides = {side for side in map(self._parse_side, arguments) if side} or set(LETTERS)
        if not {"partial", "p"} & set(arguments):
            self.muted_sides = self.muted_sides | sides if switch == "off" else self.muted_sides - sides

    def _store_body_command(self, name: str, arguments: list[str]) -> None:
        """Only the first body command of a cycle is executed."""
        if name == "dash":
            power, degrees = _parse_numbers(arguments if len(arguments) > 1 else [*arguments, "0"])
        elif name == "kick":
            power, degrees = _parse_numbers(arguments)
        else:  # a tackle may have a foul flag after its direction
            power, degrees = _parse_numbers(["0", *arguments[:1]])
        if self._command is _IDLE:
            self._command = _BODY_COMMANDS[name], power, degrees


def _parse_numbers(arguments: list[str]) -> list[float]:
    values = list(map(float, arguments))
    if not math.isfinite(sum(values)):
        raise ValueError(arguments)
    return values
