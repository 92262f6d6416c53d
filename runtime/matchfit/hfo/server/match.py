"""One match: waiting for the players, and the cycles from kick-off to the summary."""

import logging
from collections.abc import Callable, Sequence

import numpy as np

from matchfit.envs.kernels.rng import make_rng_states
from matchfit.hfo.game import world as w
from matchfit.hfo.game.task import Task
from matchfit.hfo.server import messages, scripted_players
from matchfit.hfo.server.compilation import compile_kernels
from matchfit.hfo.server.connections import Connections, Options
from matchfit.hfo.server.score import Score
from matchfit.hfo.server.transport import Transport
from matchfit.hfo.simulator import play_planned_cycle, start_trial

log = logging.getLogger(__name__)

WARM_UP_CYCLES = 20  # Upstream's clients need these before kick-off, to synchronize their views.
_WAITING_CYCLE_SECONDS = 0.05


class Match:
    def __init__(self, task: Task, options: Options, transport: Transport) -> None:
        self.options, self._task = options, task
        self.objects, self.player_indices = task.make_objects(), task.get_agent_indices()
        self.connections = Connections(transport, task, options, self.objects)
        self.score = Score()
        self.time = 0
        self.outcome = w.IN_GAME
        self.status = ""  # The referee's status in this cycle.
        self._port = transport.port
        self._trial = np.zeros(1, w.TRIAL)
        rng_state = make_rng_states([options.seed if options.seed >= 0 else None])
        self._state = self.objects, self._trial, task.make_rules(), rng_state
        self._commands = np.zeros((len(self.player_indices), 3))
        self._plan_kernels = scripted_players.select_kernels(self.objects)
        self._rows = {int(index): row for row, index in enumerate(self.player_indices)}
        # Indexed by outcome, and then by the last holder of the ball.
        self._statuses = [
            [messages.format_status(outcome, obj) for obj in self.objects] for outcome in range(len(w.OUTCOME_NAMES))
        ]

    def play(self, observers: Sequence[Callable[["Match"], None]] = ()) -> None:
        """Run until a limit is reached or a player leaves, and always print the summary.

        Each observer is called in each cycle of play, before the cycle's messages are sent.
        """
        try:
            with self.connections.admit_in_background():
                compile_kernels(self._task)
            start_trial(*self._state)
            self._await_players()
            self._kick_off()
            self._run_cycles(observers)
        finally:
            # Upstream's binding reads only the first status of a cycle, so this one has the next cycle's time.
            for _ in range(2):  # A player that misses it would report a crash.
                self.connections.broadcast_text(f"(hear {self.time + 1} referee HFO_FINISHED)")
            print(self.score.get_summary(), flush=True)

    def _await_players(self) -> None:
        prompted_index = None
        warm_up_count = 0
        while warm_up_count < WARM_UP_CYCLES and len(self.player_indices):
            self.connections.remove_disconnected()
            free = self.connections.get_free_indices()
            if free and free[0] != prompted_index:
                prompted_index = free[0]
                self._prompt_for_agent(prompted_index)
            warm_up_count = 0 if free else warm_up_count + 1
            self.connections.run_cycle(0, min_seconds=_WAITING_CYCLE_SECONDS if free else 0.0)
            self._discard_commands()
        self.connections.is_admitting = False

    def _prompt_for_agent(self, player_index: int) -> None:
        """Print the prompt of upstream's launcher, which users' scripts parse."""
        obj = self.objects[player_index]
        team = self.options.team_names[obj["side"]]
        agent_number = np.count_nonzero(
            self.objects["side"][self.player_indices[self.player_indices < player_index]] == obj["side"]
        )
        print(
            f"Waiting for player-controlled agent {team}-{agent_number}: "
            f"config_dir=bin/teams/base/config/formations-dt, server_port={self._port}, "
            f"server_addr=localhost, team_name={team}, play_goalie={bool(obj['is_goalie'])}",
            flush=True,
        )

    def _kick_off(self) -> None:
        print("Checking all players connected\nStarting game", flush=True)
        self.connections.run_cycle(0, [messages.make_setup_message(self.objects, self.options.team_names)])
        self._discard_commands()
        self.connections.run_cycle(0)
        self.connections.broadcast_text("(hear 0 referee play_on)")
        self._discard_commands()

    def _run_cycles(self, observers: Sequence[Callable[["Match"], None]]) -> None:
        holder = self._trial["holder_index"]
        is_new_trial = False
        self.time = 1
        while True:
            self.status = self._statuses[self.outcome][holder[0]]
            if self.outcome != w.IN_GAME:
                print(self.score.add_trial(self.outcome, self.time, self.status), flush=True)
            for observer in observers:
                observer(self)
            statuses = ("before_kick_off", "play_on", self.status) if is_new_trial else (self.status,)
            self.connections.run_cycle(self.time, [f"(hear {self.time} referee {status})" for status in statuses])
            if 0 < self.options.trials <= self.score.trials or 0 < self.options.frames <= self.time:
                return
            if self.connections.has_disconnected_player():
                log.info("A player has left, so the match is over")
                return
            is_new_trial = self.outcome != w.IN_GAME
            self._advance_cycle(is_new_trial)

    def _advance_cycle(self, starts_trial: bool) -> None:
        self._take_commands()
        for plan in self._plan_kernels:
            plan(self.objects)
        self.outcome = play_planned_cycle(*self._state, self.player_indices, self._commands)
        self._count_commands()
        self.time += 1
        if starts_trial:
            start_trial(*self._state)
            self.outcome = w.IN_GAME

    def _take_commands(self) -> None:
        for player in self.connections.players:
            self._commands[self._rows[player.player_index]] = player.take_command()

    def _count_commands(self) -> None:
        """After a cycle, a command that had no effect has the type IDLE."""
        for player in self.connections.players:
            if (command_type := int(self._commands[self._rows[player.player_index], 0])) < len(w.ACTION_NAMES):
                player.count_command(w.ACTION_NAMES[command_type])

    def _discard_commands(self) -> None:
        """Before kick-off, body commands are counted but not executed, so that a seed determines the match."""
        self._take_commands()
        self._count_commands()
