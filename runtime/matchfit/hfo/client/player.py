"""A player that speaks the server's protocol, in sync or real time, with or without full state."""

import contextlib
import re
import time
from collections import deque
from functools import partial

import numpy as np

from matchfit.envs.kernels.jit import get_cache_directory
from matchfit.envs.kernels.precompile import run_jobs
from matchfit.errors import MatchfitError
from matchfit.hfo.client import messages, say_codec
from matchfit.hfo.client.connection import JoinTarget, join_match
from matchfit.hfo.client.state_estimator import StateEstimator
from matchfit.hfo.game import world as w
from matchfit.hfo.game.task import FEATURE_SETS, Task, make_objects
from matchfit.hfo.player import feature_sets, features, reward
from matchfit.hfo.player.action_dispatch import decode_action, dispatch_action
from matchfit.hfo.player.actions import NO_COMMAND, Command, make_command

OUTCOME_LOST = len(w.OUTCOME_NAMES)  # The outcome of a trial whose final status message was lost.
RESEND_SECONDS, TIMEOUT_SECONDS = 1.5, 10.0
_TIMESTAMPED = re.compile(rb"\((sense_body|fullstate|hear|see) (\d{1,10}) ?")


def compile_kernels(skills: bool = False, feature_set: int | None = None, fullstate: bool = False) -> None:
    """Compile the client's kernels. Call it before joining, because a real-time server does not wait.

    Args:
        skills: Whether the player takes mid- or high-level actions.
        feature_set: The features that the player observes. None means any.
        fullstate: Whether the server is known to send the full state, so that nothing is estimated.
    """
    used_sets = [feature_sets.LOW, feature_sets.HIGH] if feature_set is None else [feature_set]
    jobs = [_compile_skills] * skills + [_compile_estimator] * (not fullstate)
    run_jobs([*jobs, partial(_compile_observation, used_sets)], get_cache_directory("hfo"))


def _make_belief() -> messages.Belief:
    return messages.Belief(make_objects([11], []), w.OFFENSE, 11)


def _compile_estimator() -> None:
    estimator = StateEstimator(_make_belief(), "")
    estimator.predict()
    estimator.correct_belief(b"0 1 0 0 0 0", b"")
    estimator.control_neck(NO_COMMAND, False)
    estimator.hear(estimator.encode_belief())
    estimator.update_attention()


def _compile_observation(used_sets: list[int]) -> None:
    objects = _make_belief().objects
    reward.reset_reward_state(objects, 1)
    reward.compute_reward(objects, 1, w.IN_GAME)
    for feature_set in used_sets:
        (size,) = feature_sets.make_observation_space(Task(features=FEATURE_SETS[feature_set])).shape
        _write_features(objects, 1, w.OFFENSE, feature_set, np.zeros(size, np.float32))
    make_command(objects, 1, 0, np.zeros(6, np.float32))


def _compile_skills() -> None:
    objects = _make_belief().objects
    dispatch_action(objects, 1, *decode_action(objects, 1, np.zeros(3, np.int64), np.zeros(6, np.float32)))
    say_codec.make_pass_message(objects, 1, NO_COMMAND)


def _write_features(objects: np.ndarray, player_index: int, side: int, feature_set: int, out: np.ndarray) -> None:
    """The low-level features have their own kernel, which compiles in a third of the time of the one for all sets."""
    if feature_set in (feature_sets.LOW, feature_sets.UNMIRRORED):
        features.write_features(objects, player_index, side if feature_set == feature_sets.LOW else w.OFFENSE, out)
    else:
        feature_sets.write_features(objects, player_index, feature_set, out)


class Player:
    """Call `start_trial` for each trial, and then `act` and `wait` alternately until `wait` returns an outcome."""

    belief: messages.Belief

    def __init__(self, target: JoinTarget, timeout: float, is_expected: bool = False) -> None:
        self.target = target
        self._connection, self.side, self.number = join_match(target, timeout, is_expected)
        self.finished = self.fullstate = self.sync = False  # The last two are detected from the messages.
        self.time = self._answered_at = self._ended_at = 0
        self._outcomes: deque[int] = deque()
        self._has_line_up = False
        self._has_sense_body = False  # Time is 0 before kick-off, so only a new sense_body marks a new cycle.
        self.estimator: StateEstimator | None = None
        self._senses: bytes | None = None
        self._view = b""
        self.shares_beliefs = False  # Whether it sends its belief to teammates, if it has no full state.
        self.heard = ""  # A teammate's message in this cycle.
        self.referee_status = b""  # The latest one, which names the player on the ball.

    def acknowledge_trial_end(self) -> None:
        """Let the server proceed past the cycle in which a trial ended."""
        if self._answered_at < self.time <= self._ended_at:
            self._send_reply("")

    def start_trial(self) -> bool:
        """Wait for a trial's first cycle. Return False if the server has finished the match."""
        while self.time <= self._ended_at and not self.finished:
            self.acknowledge_trial_end()
            self._await_cycle()
        if self.finished:
            return False
        self.belief.player["action_succeeded"] = False
        reward.reset_reward_state(self.belief.objects, self.belief.player_index)
        return True

    def observe(self, out: np.ndarray, feature_set: int = feature_sets.LOW) -> None:
        _write_features(self.belief.objects, self.belief.player_index, self.side, int(feature_set), out)

    def act(self, action_index: int, params: np.ndarray, action_table: np.ndarray | None = None) -> None:
        """Send a low-level action, or an entry of `action_table`. The search for a lost ball takes priority."""
        objects, index = self.belief.objects, self.belief.player_index
        if action_table is None:
            command = make_command(objects, index, action_index, params)
        else:
            command = dispatch_action(
                objects, index, *decode_action(objects, index, action_table[action_index], params)
            )
        self.send(command, may_search=True)

    def send(self, command: Command, may_search: bool, speech: str = "") -> None:
        neck = ""
        if self.estimator:
            command, degrees = self.estimator.control_neck(command, may_search)
            if self.sync:  # In real time a view triggers the action, so every cycle needs one.
                degrees, neck = self.estimator.adjust_view(degrees, may_search)
            neck = f"(turn_neck {degrees:.0f}){neck}"
            if self.shares_beliefs:
                speech = self.estimator.encode_belief()
                neck += self.estimator.update_attention()
        text = messages.format_command(command) + neck
        self.heard = ""
        self._send_reply(f'{text}(say "{speech}")' if speech else text)

    def wait(self) -> int | None:
        """Return the trial's outcome in the next cycle, or None if the match finished before the trial did."""
        if not self._outcomes:
            self._await_cycle()
        return self._outcomes.popleft() if self._outcomes else None if self.finished else w.IN_GAME

    def compute_reward(self, outcome: int) -> float:
        return reward.compute_reward(self.belief.objects, self.belief.player_index, outcome)

    def close(self) -> None:
        self.finished = True
        with contextlib.suppress(OSError):
            self._connection.send(b"(bye)\0")
        self._connection.close()

    def _send_reply(self, commands: str) -> None:
        self._answered_at = self.time
        with contextlib.suppress(ConnectionError):  # The remaining messages show whether the match ended normally.
            self._connection.send(f"{commands}{'(done)' * self.sync}\0".encode())

    def _await_cycle(self) -> None:
        """Read messages until a new cycle requires a command."""
        sent_at = received_at = time.monotonic()
        is_behind = is_refused = False
        while not self.finished:
            try:
                must_act = self._handle_message(self._connection.receive(0.25))
                if must_act and (is_behind or not self.sync):
                    self._drain_socket()
            except BlockingIOError:
                must_act = False
                if is_refused or time.monotonic() - received_at > TIMEOUT_SECONDS:
                    raise MatchfitError(
                        f"the HFO server at {self.target} stopped answering at cycle {self.time}; see its output"
                    ) from None
            except ConnectionError:
                must_act, is_refused = False, True
            else:
                received_at = time.monotonic()
            if must_act:
                self._update_belief()
                return
            if time.monotonic() - sent_at > RESEND_SECONDS:  # a (think) or a (done) may have been lost
                self._send_reply("")
                sent_at, is_behind = time.monotonic(), self.sync

    def _drain_socket(self) -> None:
        """Skip to the newest cycle, so that the player does not stay one cycle behind after a delay."""
        if self.sync:
            time.sleep(0.02)  # A repeated (done) may be advancing the server.
        with contextlib.suppress(BlockingIOError, ConnectionError):
            for _ in range(10_000):
                self._handle_message(self._connection.receive(0))

    def _update_belief(self) -> None:
        if not self._has_line_up:
            raise MatchfitError(
                f"the match at {self.target} began without number {self.number} in its line-up; "
                "join after the server says that it is waiting for a player"
            )
        if self.estimator and self.shares_beliefs:
            with contextlib.suppress(ValueError):
                self.estimator.hear(self.heard if self.time > self._ended_at + 1 else "")
            self.heard = ""
        if self.estimator and self.heard and self.time > self._ended_at + 1:
            self.estimator.hear_positions(self.heard)
        if self.estimator and self._senses:
            with contextlib.suppress(ValueError):
                self.estimator.correct_belief(self._senses, self._view)
        self._senses, self._view = None, b""

    def _handle_message(self, message: bytes) -> bool:
        """Process a datagram, and return whether the player must act. Drop late, duplicate and malformed ones."""
        if message.startswith(b"(think)"):
            self.sync = True
            if not self.time and self._has_sense_body:
                self._configure_view()
            return self.time > self._answered_at
        if not (match := _TIMESTAMPED.match(message)):
            return False
        message_type, cycle, rest = match[1], int(match[2]), message[match.end() :]
        try:
            if message_type == b"hear":
                self._handle_hear(cycle, rest)
            if cycle < self.time or (cycle and cycle == self._answered_at) or message_type == b"hear":
                return False
            self._advance_time(cycle)
            if message_type == b"fullstate":
                self._read_fullstate(rest)
            elif message_type == b"see":
                self._view = rest
            elif self._has_line_up:
                self._senses = self.belief.read_sense_body(rest)
        except ValueError:
            return False
        if not cycle and message_type == b"sense_body":
            if not self.sync and self._has_sense_body:  # no (think) followed the last one, so this is real time
                self._configure_view()
            self._has_sense_body = True
        return bool(cycle) and not self.sync and message_type == (b"fullstate" if self.fullstate else b"see")

    def _configure_view(self) -> None:
        """Select the view before kick-off. The widest view arrives least often, and the narrowest in every cycle."""
        self._has_sense_body = False
        self._send_reply(f"(synch_see)(change_view {'wide' if self.fullstate else 'narrow'} high)")

    def _advance_time(self, cycle: int) -> None:
        if cycle > self.time and self.estimator:
            if self.time <= self._ended_at:
                self.estimator.reset()
            else:
                self.estimator.predict()
        self.time = max(self.time, cycle)

    def _read_fullstate(self, message: bytes) -> None:
        if self.time and not self._has_line_up:
            self._set_line_up(message)
        if self._has_line_up:
            self.belief.read_fullstate(message)
        self.fullstate, self.estimator = True, None

    def _handle_hear(self, cycle: int, message: bytes) -> None:
        speaker, _, content = message.rstrip(b")\0").partition(b" ")
        if speaker == b"coach" and b"HFO_SETUP" in content and not self._has_line_up:
            self._set_line_up(content)
        if content.startswith(b"our "):
            self.heard = self.heard or content.partition(b'"')[2].removesuffix(b'"').decode("ascii", "replace")
        if speaker != b"referee":
            return
        if content.startswith((b"IN_GAME", b"GOAL", b"CAPTURED")):
            self.referee_status = content
        if content == b"HFO_FINISHED":
            self.finished = True
        elif cycle > self._ended_at:
            if outcome := messages.parse_outcome(content):
                self._outcomes.append(outcome)
                self._advance_time(cycle)
                self._ended_at = cycle
            elif content in (b"before_kick_off", b"play_on") and cycle > self._ended_at + 1:
                self._outcomes.append(OUTCOME_LOST)
                self._ended_at = cycle - 1

    def _set_line_up(self, message: bytes) -> None:
        with contextlib.suppress(KeyError):
            self.belief = messages.Belief(messages.parse_line_up(message), self.side, self.number)
            self.estimator = None if self.fullstate else StateEstimator(self.belief, self.target.team)
            self._has_line_up = True
