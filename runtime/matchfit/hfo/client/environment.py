"""A player with the methods of upstream's `HFOEnvironment`. Import it from `matchfit.hfo.api`."""

import ctypes
import logging
import math
import re
import weakref
from pathlib import Path
from typing import BinaryIO

import numpy as np

from matchfit.errors import MatchfitError
from matchfit.hfo import log_files
from matchfit.hfo.client import player, say_codec
from matchfit.hfo.client.connection import JoinTarget
from matchfit.hfo.game import world as w
from matchfit.hfo.player import feature_sets
from matchfit.hfo.player.action_dispatch import NAMES, PARAMETERS, dispatch_action
from matchfit.hfo.player.skills.pass_action import ANY_RECEIVER

log = logging.getLogger(__name__)

_DISPLAY_NAMES = {"kick_to": "KickTo", "move_to": "MoveTo", "dribble_to": "DribbleTo", "noop": "No-op"}
ACTION_STRINGS = {action: _DISPLAY_NAMES.get(name, name.title()) for action, name in enumerate(NAMES)}
STATUS_STRINGS = dict(enumerate(name.title().replace("_", "") for name in (*w.OUTCOME_NAMES, "SERVER_DOWN")))
_SERVER_DOWN = len(w.OUTCOME_NAMES)
_PARAMETER_COUNTS = {action: len(PARAMETERS[name]) for action, name in enumerate(NAMES)}
_NOOP, _QUIT, _PASS = map(NAMES.index, ("noop", "quit", "pass"))
_BALL_SEARCH_ACTIONS = {NAMES.index("dribble"), NAMES.index("reorient")}
_IDLE_CYCLES = 3  # after each trial
_WAIT_SECONDS = 60.0
_MAX_MESSAGE_LENGTH = 8000  # a longer one would be truncated with its datagram
_VALID_MESSAGE = re.compile(rf"[\w ().+*/?<>-]{{0,{_MAX_MESSAGE_LENGTH}}}", re.ASCII)
_HOLDER = re.compile(rb"(IN_GAME-[LRU]|GOAL-|CAPTURED_BY_DEFENSE-)(-?\d{1,2})$")
_HOLDER_SIDES = {b"IN_GAME-L": w.OFFENSE, b"GOAL-": w.OFFENSE, b"IN_GAME-U": 0}


class Player(ctypes.Structure):
    _fields_ = (("side", ctypes.c_int), ("unum", ctypes.c_int))


class HFOEnvironment:
    """Call `connectToServer`, then `getState`, `act` and `step` in a loop. An action repeats until it is changed."""

    def __init__(self) -> None:
        self._client: player.Player | None = None
        self._record: BinaryIO | None = None
        self._action = (_NOOP, 0.0, 0.0, 0.0)
        self._message = ""

    def connectToServer(
        self,
        feature_set: int = 0,
        config_dir: str = "bin/teams/base/config/formations-dt",
        server_port: int = 6000,
        server_addr: str = "localhost",
        team_name: str = "base_left",
        play_goalie: bool = False,
        record_dir: str = "",
    ) -> None:
        """Join a match and wait for its kick-off.

        Args:
            feature_set: LOW_LEVEL_FEATURE_SET or HIGH_LEVEL_FEATURE_SET.
            config_dir: Ignored.
            server_port: The server's UDP port.
            server_addr: The server's host name or address.
            team_name: "base_left" for the offense, or "base_right" for the defense.
            play_goalie: Whether to join as the goalie.
            record_dir: A directory for a log of each cycle's status, features and action.
        """
        if feature_set not in (0, 1):
            raise MatchfitError(f"there is no feature set {feature_set!r}; give LOW_ or HIGH_LEVEL_FEATURE_SET")
        if record_dir:
            Path(record_dir).mkdir(parents=True, exist_ok=True)
        self._high_level = bool(feature_set)
        player.compile_kernels(skills=True)
        target = JoinTarget(server_addr, int(server_port), team_name, bool(play_goalie))
        self._client = joined = player.Player(target, _WAIT_SECONDS)
        self._disconnect = weakref.finalize(self, joined.close)
        if not joined.start_trial():
            raise MatchfitError(f"the match at {target} ended before kick-off; see the server's output")
        if joined.estimator:
            joined.estimator.enable_scanning()
            joined.estimator.keeps_stale_ball = True
        sides = joined.belief.objects["side"]
        self._teammate_count = int((sides == joined.side).sum()) - 1
        self._opponent_count = int((sides == -joined.side).sum())
        self._state = np.zeros(
            feature_sets.count_features(self._high_level, self._teammate_count, self._opponent_count), np.float32
        )
        if record_dir:
            _, self._record = log_files.open_rotated_file(Path(record_dir, f"{team_name}-{joined.number}.log"))
            weakref.finalize(self, self._record.close)
        self._update_state(w.IN_GAME)

    def getStateSize(self) -> int:
        return len(self._state) if self._client else 0

    def getState(self, state_data: np.ndarray | None = None) -> np.ndarray:
        """Return the features in a new array, or in `state_data`."""
        self._get_client()
        if state_data is None:
            return self._state.copy()
        state_data[: len(self._state)] = self._state
        return state_data

    def act(self, action_type: int, *args: float) -> None:
        """Set the action of the next `step`."""
        if (count := _PARAMETER_COUNTS.get(int(action_type))) is None:
            raise ValueError(f"there is no action {action_type}; give a number from 0 to {len(NAMES) - 1}")
        if count != len(args):  # upstream asserts this
            raise AssertionError(f"{ACTION_STRINGS[int(action_type)]} takes {count} parameters, not {len(args)}")
        first, second, third = (
            [*np.asarray(args, np.float32).ravel().tolist(), 0.0, 0.0, 0.0][:3] if args else (0.0,) * 3
        )
        if not math.isfinite(first + second + third):
            raise ValueError(f"the parameters of an action must be finite, not {args}")
        if action_type == _PASS:  # Upstream's binding ignores the receiver's number.
            first = float(ANY_RECEIVER)
        self._action = (int(action_type), first, second, third)

    def step(self) -> int:
        """Play one cycle and return its status. When a trial ends, the state is already that of the next trial."""
        client = self._get_client()
        if self._action[0] == _QUIT:
            self._disconnect()
        try:
            return self._step_cycle(client)
        except MatchfitError as error:
            log.warning("%s", error)
            self._disconnect()
            return _SERVER_DOWN

    def say(self, message: str) -> None:
        """Send `message` to teammates with the next `step`. As upstream, one with an invalid character is dropped."""
        self._message = message if _VALID_MESSAGE.fullmatch(message) else ""
        if message and not self._message:
            log.warning(
                "%.80r was not sent; use up to %d letters, digits, spaces and ().+-*/?<>_", message, _MAX_MESSAGE_LENGTH
            )

    def hear(self) -> str:
        return self._get_client().heard

    def playerOnBall(self) -> Player:
        """Return the last player in this trial to have the ball within reach, or side NEUTRAL and number −1."""
        if match := _HOLDER.match(self._get_client().referee_status):
            return Player(_HOLDER_SIDES.get(match[1], w.DEFENSE), int(match[2]))
        return Player(0, -1)

    def actionToString(self, action: int) -> str:
        return ACTION_STRINGS[action]

    def statusToString(self, status: int) -> str:
        return STATUS_STRINGS[status]

    def getUnum(self) -> int:
        return self._get_client().number

    def getNumTeammates(self) -> int:
        self._get_client()
        return self._teammate_count

    def getNumOpponents(self) -> int:
        self._get_client()
        return self._opponent_count

    def _get_client(self) -> player.Player:
        if not self._client:
            raise MatchfitError("this HFOEnvironment is not connected; call connectToServer first")
        return self._client

    def _step_cycle(self, client: player.Player) -> int:
        if client.finished:
            return _SERVER_DOWN
        self._send_action(client)
        if (status := client.wait()) is None:
            return _SERVER_DOWN
        self._update_state(status)
        if status != w.IN_GAME:
            self._action = (_NOOP, 0.0, 0.0, 0.0)
            if client.start_trial():  # the first idle cycle
                self._update_state(w.IN_GAME)
            for _ in range(_IDLE_CYCLES - 1):
                self._step_cycle(client)
        return w.OUT_OF_TIME if status == player.OUTCOME_LOST else status

    def _send_action(self, client: player.Player) -> None:
        command = dispatch_action(client.belief.objects, client.belief.player_index, *self._action)
        if self._action[0] == _PASS and command[0] == w.KICK and not self._message:
            self._message = say_codec.make_pass_message(client.belief.objects, client.belief.player_index, command)
        client.send(command, self._action[0] in _BALL_SEARCH_ACTIONS, self._message)
        self._message = ""
        if self._record:
            command_type, power, degrees = command
            if command_type == w.TURN:  # record the angle that `act` takes, without the compensation for inertia
                degrees /= 1 + w.INERTIA * math.hypot(client.belief.player["vx"], client.belief.player["vy"])
            self._record.write(log_files.format_action_record(client.time, (command_type, power, degrees)))

    def _update_state(self, status: int) -> None:
        client, state = self._get_client(), self._state
        if client.estimator and client.estimator.validity:
            client.estimator.validity.observe(state, self._high_level, client.estimator.ball_age)
        else:
            client.observe(state, self._high_level)
        if self._record:
            self._record.write(log_files.format_state_record(client.time, status, state))
            self._record.flush()
