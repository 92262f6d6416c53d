"""A match's logs, under upstream's names: the game log (.rcg, version 5), trials (.hfo) and records (.log)."""

import contextlib
import logging
import math
import time
from abc import ABC, abstractmethod
from pathlib import Path
from typing import BinaryIO

import numpy as np

from matchfit.envs.kernels.jit import Record, device_function, kernel
from matchfit.hfo import log_files
from matchfit.hfo.game import world as w
from matchfit.hfo.game.task import TEAM_NAMES
from matchfit.hfo.player import feature_sets, features
from matchfit.hfo.server.match import Match
from matchfit.hfo.server.sensors import LETTERS
from matchfit.hfo.server.text import fill_template, make_template, make_templates, write_text
from matchfit.hfo.server.vision import VIEW_DEGREES

log = logging.getLogger(__name__)

MAX_LOG_BYTES = 1 << 30  # of one log; about half a million cycles
_TEAM_SIZE = 11
_NUMBERS = [(letter, number) for letter in LETTERS.values() for number in range(1, _TEAM_SIZE + 1)]
_STANDING = 0x1
_STATE_FLAGS = (0x8, 0x1000, 0x400, 0x800, 0x10000)  # goalie, tackling, and hit by the ball, a player or a post

_SHOW = make_template("(show # ((b) # # # #)")
_PLAYERS = make_templates(*(f" (({letter} {number}) 0 " for letter, number in _NUMBERS))
_STATES = make_templates(*(hex(_STANDING + np.dot(bits, _STATE_FLAGS)) for bits in np.ndindex(2, 2, 2, 2, 2)))
_POSE = make_template(" # # # # # #")
_VIEWS = make_templates(" (v h #)", " (v l #)")
_STAMINA = make_template(" (s # # # #)")
_COUNTS = make_template(" (c # # # # # # # # # # #))")
# Parsers expect all 22 players. An absent one has the state 0 and a position outside the pitch.
_ABSENT = make_templates(
    *(
        f"0 {3 * number * (-1 if letter == 'l' else 1)} -37 0 0 0 0 (v h 90) (s 8000 1 1 130600) (c{' 0' * 11}))"
        for letter, number in _NUMBERS
    )
)
_END = make_template(")\n")


@device_function
def _write_player(out: np.ndarray, offset: int, obj: Record, state: Record) -> int:
    flags = 16 * obj.is_goalie + 8 * (obj.frozen > 0) + 4 * obj.hit_ball + 2 * obj.hit_player + obj.hit_post
    offset = write_text(out, offset, _STATES[flags])
    offset = fill_template(out, offset, _POSE, (obj.x, obj.y, obj.vx, obj.vy, math.degrees(obj.angle), state.neck))
    offset = fill_template(
        out, offset, _VIEWS[int(state.quality)], (VIEW_DEGREES[int(state.synch_see), int(state.width)],)
    )
    offset = fill_template(out, offset, _STAMINA, (obj.stamina, obj.effort, obj.recovery, obj.capacity))
    body_commands = state.kick, state.dash, state.turn, state.catch, state.move
    other_commands = state.turn_neck, state.change_view, state.say, state.tackle, state.pointto, state.attentionto
    return fill_template(out, offset, _COUNTS, body_commands + other_commands)


@kernel
def _write_show(out: np.ndarray, cycle: int, objects: np.ndarray, states: np.ndarray) -> int:
    ball = objects[0]
    offset = fill_template(out, np.int64(0), _SHOW, (float(cycle), ball.x, ball.y, ball.vx, ball.vy))  # type: ignore[arg-type]
    index = 1
    for position in range(2 * _TEAM_SIZE):
        offset = write_text(out, offset, _PLAYERS[position])
        if index < len(objects) and position == objects[index].number - 1 + _TEAM_SIZE * (
            objects[index].side == w.DEFENSE
        ):
            offset = _write_player(out, offset, objects[index], states[index])
            index += 1
        else:
            offset = write_text(out, offset, _ABSENT[position])
    return write_text(out, offset, _END)


class _Log(ABC):
    """A log stops when it reaches its size limit or the disk is full. The match continues."""

    def __init__(self, path: Path, file: BinaryIO) -> None:
        self.path, self._file = path, file
        self._byte_count = 0

    @abstractmethod
    def __call__(self, match: Match) -> None:
        """Record a cycle."""

    def _append_bytes(self, content: bytes | memoryview, flush: bool = False) -> None:
        if self._file.closed:
            return
        self._byte_count += len(content)
        try:
            if self._byte_count > MAX_LOG_BYTES:
                raise OSError(0, f"it has reached {MAX_LOG_BYTES:,} bytes")
            self._file.write(content)
            if flush:
                self._file.flush()
        except OSError as error:
            log.warning("%s is truncated, and the match continues: %s", self.path, error.strerror)
            with contextlib.suppress(OSError):
                self._file.close()

    def close(self) -> None:
        self._append_bytes(b"", flush=True)
        self._file.close()


class GameLog(_Log):
    """Written as `incomplete.rcg`, and named after the date and the score when it is closed. It replaces no file."""

    def __init__(self, directory: Path, match: Match) -> None:
        super().__init__(*log_files.create_unique_file(directory / "incomplete.rcg"))
        self._start_timestamp = time.strftime(log_files.TIMESTAMP_FORMAT)
        self._team_names = match.options.team_names
        self._goals = 0
        self._time = 0
        self._text = np.zeros(1 << 14, np.uint8)
        _write_show(self._text, 0, match.objects, match.connections.states)  # Compile before a player waits.
        self._append_bytes("\n".join(["ULG5", *match.connections.parameters, "(playmode 1 play_on)", ""]).encode())

    def __call__(self, match: Match) -> None:
        if match.outcome == w.GOAL or not self._time:
            self._goals = match.score.outcomes[w.GOAL]
            teams = " ".join(self._team_names.values())
            self._append_bytes(f"(team {match.time} {teams} {self._goals} 0)\n".encode())
        self._time = match.time
        if not self._file.closed:
            end = _write_show(self._text, match.time, match.objects, match.connections.states)
            self._append_bytes(self._text.data[:end], flush=match.outcome != w.IN_GAME)

    def close(self) -> None:
        result = f"{self._team_names[w.OFFENSE]}_{self._goals}-vs-{self._team_names[w.DEFENSE]}_0"
        self._append_bytes(f'(msg {self._time} 1 "(result {self._start_timestamp[:-2]} {result})")\n'.encode())
        super().close()
        if not self._time:
            self.path.unlink(missing_ok=True)
            return
        with contextlib.suppress(OSError):  # then it keeps its first name
            final_path, placeholder = log_files.create_unique_file(
                self.path.with_name(f"{self._start_timestamp}-{result}.rcg")
            )
            placeholder.close()
            self.path = self.path.replace(final_path)
        log.info("The game log is %s", self.path)


class TrialLog(_Log):
    """`incomplete.hfo`, with a line for each trial. A previous run's file is renamed, not replaced."""

    _HEADER = b"# Trials on matchfit's server\n"

    def __init__(self, directory: Path, match: Match) -> None:
        super().__init__(*log_files.open_rotated_file(directory / "incomplete.hfo", self._HEADER))
        self._start_cycle = 0
        offense, defense = (np.count_nonzero(match.objects["side"] == side) for side in TEAM_NAMES)
        header = f"# Offense: {offense}\n# Defense:  {defense}\n# Trial, first cycle, last cycle, cycles, ending\n"
        self._append_bytes(self._HEADER + header.encode(), flush=True)

    def __call__(self, match: Match) -> None:
        if match.outcome != w.IN_GAME:
            fields = match.score.trials, self._start_cycle, match.time, match.time - self._start_cycle, match.status
            self._append_bytes(("\t".join(map(str, fields)) + "\n").encode(), flush=True)
            self._start_cycle = match.time + 1


class PlayerRecordLog(_Log):
    """`TEAM-NUMBER.log`, with a scripted player's status, low-level features and action in each cycle."""

    def __init__(self, directory: Path, match: Match, player_index: int) -> None:
        self._player_index, self._player = player_index, match.objects[player_index]
        name = f"{match.options.team_names[self._player['side']]}-{self._player['number']}.log"
        super().__init__(*log_files.open_rotated_file(directory / name))
        self._features = np.zeros(features.count_features(len(match.objects) - 1), np.float32)
        self._could_act = False
        feature_sets.write_features(match.objects, player_index, feature_sets.LOW, self._features)

    def __call__(self, match: Match) -> None:
        if self._could_act:  # the action of the previous cycle is known only after that cycle has been played
            command_type, power, degrees = (self._player[f"planned_{name}"] for name in ("type", "power", "degrees"))
            self._append_bytes(log_files.format_action_record(match.time - 1, (int(command_type), power, degrees)))
        self._could_act = not self._player["frozen"]
        feature_sets.write_features(match.objects, self._player_index, feature_sets.LOW, self._features)
        self._features[-1] = 1  # upstream records the previous action as successful
        record = log_files.format_state_record(match.time, match.outcome, self._features)
        self._append_bytes(record, flush=match.outcome != w.IN_GAME)
