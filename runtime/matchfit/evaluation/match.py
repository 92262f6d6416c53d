"""Evaluation on an HFO server: one that is already running, or one that is started for the match."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from matchfit.errors import MatchfitError
from matchfit.evaluation.compatibility import (
    get_interface_settings,
    get_opponent_task,
    get_trained_task,
    validate_policy,
    validate_sides,
    validate_signature,
)
from matchfit.evaluation.hfo import HFOEvalEnv
from matchfit.hfo.client.binding import BindingPlayer
from matchfit.hfo.client.connection import JoinTarget
from matchfit.hfo.client.player import compile_kernels
from matchfit.hfo.client.team import Team
from matchfit.hfo.game import world as w
from matchfit.hfo.game.task import TEAM_NAMES, Task
from matchfit.hfo.player.action_sets import ActionSet
from matchfit.hfo.player.feature_sets import make_observation_space
from matchfit.hfo.server.launcher import Server
from matchfit.policy.base import Policy
from matchfit.policy.signature import Tensors

_SUMMARY_DELAY_SECONDS = 0.5


class PolicySide:
    """The players of one policy, which are consecutive in `team`, starting at `first_player`."""

    def __init__(self, team: Team | BindingPlayer, task: Task, first_player: int) -> None:
        self.team = team
        self.first_player = first_player
        self.feature_set = task.feature_set
        self.actions = ActionSet(task)
        self.obs = np.zeros((task.agents, *make_observation_space(task).shape), np.float32)

    def observe(self) -> np.ndarray:
        self.team.observe(self.obs, self.feature_set, self.first_player)
        return self.obs

    def act(self, outputs: Tensors) -> None:
        try:
            action_indices, params = self.actions.decode(self.actions.from_outputs(outputs), len(self.obs))
        except ValueError as error:
            raise MatchfitError(f"the policy's output is unusable: {error}") from error
        self.team.act(action_indices, params, self.actions.action_table, self.first_player)


class OpponentSide(PolicySide):
    def __init__(self, team: Team | BindingPlayer, task: Task, first_player: int, policy: Policy) -> None:
        super().__init__(team, task, first_player)
        self.policy = policy
        self.players = policy.start(task.agents)


class ServerEvalEnv(HFOEvalEnv):
    """The server samples the trials, so seeds are ignored. The team's attackers come before its defenders."""

    outcomes = (*HFOEvalEnv.outcomes, "unheard")
    batch_size = 1
    on_cycle: Callable[[int], None] | None = None  # Called with each cycle's outcome.

    def __init__(
        self,
        team: Team | BindingPlayer,
        task: Task,
        source: str,
        server: Server | None = None,
        opponent: OpponentSide | None = None,
    ) -> None:
        super().__init__(task)
        self.team, self.source, self.server, self.opponent = team, source, server, opponent
        self._own_side = PolicySide(team, task, len(opponent.obs) if opponent and task.defense_agents else 0)
        self._rewards, self._outcome = np.zeros(len(team.sides)), np.zeros(1, np.int64)

    def start_episodes(self, seeds: range) -> np.ndarray | None:
        if not self.team.start_trial():
            return None
        if self.opponent:
            self.opponent.players.reset()
        return self._own_side.observe()

    def step(self, env_indices: np.ndarray, outputs: Tensors) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
        self._own_side.act(outputs)
        if self.opponent:
            self.opponent.act(self.opponent.players.step(self.opponent.observe()))
        if (outcome := self.team.wait(self._rewards)) is None:
            return None
        if self.on_cycle:
            self.on_cycle(outcome)
        self._outcome[0] = outcome
        return self._own_side.observe(), self._rewards[self._own_side.first_player :][:1], self._outcome

    def get_scene(self, env_index: int) -> Any:
        objects, player_indices = self.team.get_scene()
        return objects, player_indices[self._own_side.first_player :][: self.agent_count], self._own_side.actions

    def get_server_summary(self) -> list[str]:
        # Upstream's trainer queries its server after the last trial. If the players have left, the server exits
        # without replying, and the trainer prints no summary.
        time.sleep(_SUMMARY_DELAY_SECONDS)
        self.team.close()
        return self.server.get_summary() if self.server else []

    def close(self) -> None:
        self.team.close()
        if self.opponent:
            self.opponent.players.close()
        if self.server:
            self.server.close()


def get_default_side(policy: Policy) -> str:
    task = get_trained_task(policy)
    return "defense" if task and not task.offense_agents else "offense"


def make_targets(
    host: str, port: int, agent_count: int, side: str, is_goalie: bool, team: str | None
) -> list[JoinTarget]:
    team = team or TEAM_NAMES[w.DEFENSE if is_goalie or side == "defense" else w.OFFENSE]
    return [JoinTarget(host, port, team, is_goalie and not i) for i in range(agent_count)]


def join_server(policy: Policy, targets: list[JoinTarget], timeout: float, client: str) -> ServerEvalEnv:
    validate_signature(policy, get_trained_task(policy) or Task())
    # Check before joining, because a player that leaves ends the match. Other team names imply no side.
    validate_sides(policy, [target.side for target in targets if target.team.endswith(("_left", "_right"))])
    _prepare_client(client, len(targets), get_trained_task(policy) or Task())
    high_level = get_interface_settings(policy).get("features") == "high"
    team = BindingPlayer(targets[0], None, high_level) if client == "hfo-py" else Team(targets, timeout)
    with ExitStack() as cleanup:
        cleanup.enter_context(team)
        if not team.attackers:
            raise MatchfitError(f"the match at {targets[0]} ended before kick-off; see the server's output")
        attacking, defending = team.sides.count(w.OFFENSE), team.sides.count(w.DEFENSE)
        task = Task(
            attacking,
            team.attackers - attacking,
            defending,
            team.defenders - defending,
            **get_interface_settings(policy),
        )
        cleanup.pop_all()
    return ServerEvalEnv(team, task, f"the server at {targets[0]}")


def start_embedded_match(
    policy: Policy,
    overrides: dict[str, Any],
    flags: list[str],
    hfo_root: Path | None,
    client: str,
    opponent: Policy | None = None,
) -> ServerEvalEnv:
    """Start a server with the line-up that the policy was trained on, changed by `overrides`, and join it."""
    if any(overrides.get(name, "base") != "base" for name in ("opponents", "starts")):
        raise MatchfitError("a server supports only opponents=base and starts=base; leave them out, or use evaluate")
    if overrides.get("senses") == "mixed":
        raise MatchfitError("senses=mixed needs several matches; give senses=sight or senses=full, or use evaluate")
    if overrides.get("senses") == "sight":
        flags = [flag for flag in flags if flag != "--fullstate"]
    task = Task.from_settings(vars(get_trained_task(policy) or Task()) | overrides)
    if not task.agents:
        raise MatchfitError("the line-up has no agent; set offense_agents or defense_agents")
    validate_policy(policy, task)
    opponent_task = get_opponent_task(opponent, task) if opponent else None
    line_up = _merge_line_ups(task, opponent_task) if opponent_task else task
    with ExitStack() as cleanup:
        server = cleanup.enter_context(Server(line_up, flags, hfo_root))
        for side_task in filter(None, (task, opponent_task)):
            _prepare_client(client, line_up.agents, side_task, "--fullstate" in flags)
        targets = server.iterate_targets()
        high_level = task.features == "high"
        team = (
            BindingPlayer(next(targets), hfo_root, high_level)
            if client == "hfo-py"
            else Team(targets, 10, is_expected=True)
        )
        cleanup.pop_all()
    source = "upstream's server" if hfo_root else "matchfit's server, the simulator's physics"
    side = OpponentSide(team, opponent_task, task.offense_agents, opponent) if opponent and opponent_task else None
    return ServerEvalEnv(team, task, source, server, side)


def _merge_line_ups(task: Task, other: Task) -> Task:
    attack, defense = (task, other) if task.offense_agents else (other, task)
    defense_line_up = {name: getattr(defense, name) for name in ("defense_agents", "defense_npcs", "agent_play_goalie")}
    return replace(attack, features="low", **defense_line_up)


def _prepare_client(client: str, agent_count: int, task: Task, fullstate: bool = False) -> None:
    if client == "hfo-py" and agent_count > 1:
        raise MatchfitError("the binding controls one player; run one matchfit play for each, or leave out --client")
    if client == "hfo-py" and task.features in ("unmirrored", "padded"):
        raise MatchfitError("the binding has only upstream's features, and this policy takes more; leave out --client")
    compile_kernels(ActionSet(task).action_table is not None, task.feature_set, fullstate)
