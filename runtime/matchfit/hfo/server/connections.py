"""The server's connections: admitting players, and each cycle's messages and commands."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np

from matchfit.envs.kernels.rng import make_rng_states
from matchfit.hfo.game.task import TEAM_NAMES, Task
from matchfit.hfo.game.visual_sensor import DETECTION, MAX_DETECTIONS
from matchfit.hfo.server import messages, sensors, vision
from matchfit.hfo.server.hearing import make_hear_messages, make_position_reports
from matchfit.hfo.server.remote_player import RemotePlayer, parse_commands
from matchfit.hfo.server.transport import MAX_DATAGRAM_SIZE, Address, Transport

CYCLE_SECONDS = 0.1  # in real time
THINK_MS = 60  # in sync mode, (think) comes this far into a cycle
PLAYER_TIMEOUT_SECONDS = 600  # For a player that neither replies nor has a closed port.
_KEEPALIVE, _KEEPALIVE_SECONDS = "(ok say)", 1.0
_POLL_SECONDS = 0.05


@dataclass(frozen=True)
class Options:
    """The server's settings beyond the task. The names are those of upstream's flags."""

    trials: int = -1
    frames: int = -1
    sync: bool = True
    fullstate: bool = False
    seed: int = -1
    message_size: int = 1000
    team_names: dict[int, str] = field(default_factory=TEAM_NAMES.copy)  # by side


class Connections:
    def __init__(self, transport: Transport, task: Task, options: Options, objects: np.ndarray) -> None:
        self.players: list[RemotePlayer] = []
        self.states = sensors.make_states(len(objects))
        self.parameters = messages.make_parameter_messages(task, options.sync, options.fullstate, options.message_size)
        self.is_admitting = True
        self._transport, self._options, self._objects = transport, options, objects
        self._player_indices: list[int] = task.get_agent_indices().tolist()
        self._by_address: dict[Address, RemotePlayer] = {}
        self._rng_state = make_rng_states([options.seed + 1 if options.seed >= 0 else None])  # For the visual sensor.
        self._text = np.zeros(2 * MAX_DATAGRAM_SIZE, np.uint8)
        self._bytes = self._text.data
        self._detections = np.zeros(MAX_DETECTIONS, DETECTION)
        self._team_templates = vision.make_team_templates(options.team_names)
        self._time = 0
        self._cycle_count = 0  # Including those before kick-off.
        self._deadline = time.monotonic()
        transport.on_refusal = self._mark_disconnected

    @contextmanager
    def admit_in_background(self) -> Iterator[None]:
        """Admit players and send keepalives while the caller compiles, since clients time out after five seconds."""
        is_finished = threading.Event()

        def admit_players() -> None:
            keepalive_time = time.monotonic()
            while not is_finished.is_set():
                self._receive_commands(_POLL_SECONDS)
                self.remove_disconnected()
                if (now := time.monotonic()) - keepalive_time >= _KEEPALIVE_SECONDS:
                    keepalive_time = now
                    self.broadcast_text(_KEEPALIVE)

        thread = threading.Thread(target=admit_players)
        thread.start()
        try:
            yield
        finally:
            is_finished.set()
            thread.join()

    def get_free_indices(self) -> list[int]:
        occupied = {player.player_index for player in self.players}
        return [index for index in self._player_indices if index not in occupied]

    def remove_disconnected(self) -> None:
        self.players = [player for player in self.players if not player.is_disconnected]
        self._by_address = {player.address: player for player in self.players}

    def has_disconnected_player(self) -> bool:
        return any([player.is_disconnected for player in self.players])  # noqa: C419

    def broadcast_text(self, message: str) -> None:
        for player in self.players:
            self._transport.send_text(player.address, message)

    def run_cycle(self, cycle: int, messages_to_all: Sequence[str] = (), min_seconds: float = 0.0) -> None:
        """Send the cycle's messages to the players, and collect their commands."""
        self._time = cycle
        players = self.players.copy()  # Excluding players that join during this cycle.
        self._send_senses(players, messages_to_all)
        ticks = vision.TICKS[self._cycle_count % len(vision.TICKS)]
        self._cycle_count += 1
        unsynchronized = [player for player in players if not player.synch_see]
        if self._options.sync:
            for tick in ticks:
                if tick > THINK_MS:  # always the last tick
                    self._await_commands(players, min_seconds)
                if unsynchronized:
                    self._send_views(unsynchronized)
        else:
            start = max(self._deadline, time.monotonic() - CYCLE_SECONDS)
            for tick in ticks:
                self._listen_until(start + tick / 1000)
                self._send_views(unsynchronized)
            self._deadline = start + CYCLE_SECONDS
            self._listen_until(self._deadline)

    def _send_senses(self, players: list[RemotePlayer], messages_to_all: Sequence[str]) -> None:
        """Each message is sent as soon as it is written, so that the player parses it while the next is written."""
        send, options = self._transport.send, self._options
        speakers = [player for player in players if player.speech]
        reports = make_position_reports(self._time, self._objects) if self._time and not options.fullstate else []
        for player in players:
            audible = speakers + [report for report in reports if report.side == player.side]  # agents have priority
            heard = (
                make_hear_messages(self._time, player, audible, self._objects, options.message_size) if audible else ()
            )
            for message in (*messages_to_all, *heard):
                self._transport.send_text(player.address, message)
            sense_body_end, end = self._write_senses(player, options.fullstate)
            send(player.address, self._bytes[:sense_body_end])
            if options.fullstate:
                send(player.address, self._bytes[sense_body_end:end])
            if player.synch_see and player.tick_view_timer():
                self._send_view(player)
        for player in speakers:
            player.speech = None

    def _write_senses(self, player: RemotePlayer, fullstate: bool) -> tuple[int, int]:
        return sensors.write_senses(self._text, self._time, self._objects, self.states, player.player_index, fullstate)

    def _send_views(self, players: list[RemotePlayer]) -> None:
        for player in players:
            if not player.synch_see and player.tick_view_timer():
                self._send_view(player)

    def _send_view(self, player: RemotePlayer) -> None:
        match = self._time, self._objects, self.states
        end = vision.write_see(
            self._text, *match, player.player_index, self._detections, self._rng_state, self._team_templates
        )
        self._transport.send(player.address, self._bytes[:end])

    def _await_commands(self, players: list[RemotePlayer], min_seconds: float) -> None:
        for player in players:
            player.is_done = False
            self._transport.send(player.address, b"(think)\0")
        start_time = keepalive_time = time.monotonic()
        for player in players:
            while not (player.is_done or player.is_disconnected):
                self._receive_commands(0.25)
                if (now := time.monotonic()) - keepalive_time >= _KEEPALIVE_SECONDS:
                    keepalive_time = now
                    self.broadcast_text(_KEEPALIVE)
                    player.is_disconnected |= now - start_time > PLAYER_TIMEOUT_SECONDS and not player.is_done
        if min_seconds:
            self._listen_until(start_time + min_seconds)

    def _listen_until(self, deadline: float) -> None:
        while (remaining := deadline - time.monotonic()) > 0:
            self._receive_commands(remaining)

    def _receive_commands(self, timeout: float) -> None:
        if not (received := self._transport.receive(timeout)):
            return
        datagram, address = received
        commands = parse_commands(datagram)
        player = self._by_address.get(address)
        try:
            if commands and commands[0][0] == "init":
                self._admit_player(address, commands[0][1])
            elif player and commands:
                self._handle_commands(player, commands)
            else:
                raise ValueError(datagram)
        except ValueError:
            if player or datagram.startswith((b"(init", b"(dispinit")):
                self._transport.send_text(address, "(error illegal_command_form)")
            if player and ("done", "") in commands:
                player.is_done = True

    def _handle_commands(self, player: RemotePlayer, commands: list[tuple[str, str]]) -> None:
        for name, text in commands:
            if name == "sense_body":
                end, _ = self._write_senses(player, False)
                self._transport.send(player.address, self._bytes[:end])
            elif name == "score":
                self._transport.send_text(player.address, f"(score {self._time} 0 0)")
            elif reply := player.handle_command(name, text):
                self._transport.send_text(player.address, reply)

    def _admit_player(self, address: Address, request: str) -> None:
        if address not in self._by_address:  # Otherwise the first reply was lost.
            if (index := self._select_index(request)) is None:
                self._transport.send_text(address, "(error no_more_team_or_player_or_goalie)")
                return
            side, number = (int(self._objects[name][index]) for name in ("side", "number"))
            self.players.append(RemotePlayer(address, index, side, number, self.states, self._options.team_names))
            self._by_address[address] = self.players[-1]
        player = self._by_address[address]
        for message in (f"(init {sensors.LETTERS[player.side]} {player.number} before_kick_off)", *self.parameters):
            self._transport.send_text(address, message)

    def _select_index(self, request: str) -> int | None:
        """A player that does not request to be the goalie gets that position only if no other is free."""
        team, names = (request.replace("(", " ").split() or [""])[0], self._options.team_names
        free = [index for index in self.get_free_indices() if names[self._objects["side"][index]] == team]
        goalies = [index for index in free if self._objects["is_goalie"][index]]
        others = [index for index in free if index not in goalies]
        candidates = goalies if "(goalie)" in request else others + goalies
        return candidates[0] if candidates and self.is_admitting else None

    def _mark_disconnected(self, address: Address) -> None:
        if player := self._by_address.get(address):
            player.is_disconnected = True
