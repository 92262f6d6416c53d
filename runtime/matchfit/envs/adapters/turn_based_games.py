"""PettingZoo AEC environments as a vector environment, in which the policy plays one agent of each game."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from matchfit.envs.adapters.masks import get_paired_inputs, read_mask
from matchfit.envs.spaces.actions import ActionSpec
from matchfit.envs.spaces.observations import InputSpec, stack_observations
from matchfit.envs.vector.base import VectorEnv, VectorStep
from matchfit.errors import environment_code
from matchfit.evaluation.loop import sample_actions
from matchfit.evaluation.opponent_pool import SCRIPTED, OpponentPool
from matchfit.evaluation.policy_binding import PolicyBinding
from matchfit.policy.base import Players, Policy
from matchfit.policy.prediction import select_action, to_env_actions
from matchfit.policy.signature import Tensors


@dataclass
class _Game:
    env: Any
    rng: np.random.Generator = field(default_factory=np.random.default_rng)
    agent: Any = None  # The one that the policy plays.
    opponent_index: int = SCRIPTED
    returns: Counter = field(default_factory=Counter)  # By agent.
    turn: tuple[Any, ...] = ()  # The current agent's observation, reward, termination and truncation.

    def get_success(self) -> float:
        """Return 1 if the policy's agent has the highest return, 0 if another's is higher, and NaN for a tie."""
        best_other = max(
            (self.returns[agent] for agent in self.env.possible_agents if agent != self.agent), default=np.nan
        )
        margin = self.returns[self.agent] - best_other
        return float(np.sign(margin) + 1) / 2 if margin else np.nan


class TurnBasedGamesEnv(VectorEnv):
    """Each episode draws the policy's agent, and an opponent for all other agents: a policy or random legal moves.

    Args:
        make_game: Returns an AEC environment.
        num_envs: The number of games.
        inputs: The inputs of each agent.
        actions: The action space of each agent.
        pool: The opposing policies.
        samples_opponents: Whether those sample their actions, which varies the games, or act greedily.
    """

    @environment_code()
    def __init__(
        self,
        make_game: Callable[[], Any],
        num_envs: int,
        inputs: Sequence[InputSpec],
        actions: ActionSpec,
        pool: OpponentPool,
        samples_opponents: bool,
    ) -> None:
        self.games = [_Game(make_game()) for _ in range(num_envs)]
        self.num_envs = num_envs
        self.pool = pool
        self.win_rates = pool.make_win_rates()
        self._agents = list(self.games[0].env.possible_agents)
        self._inputs = inputs
        self._stacked_inputs = get_paired_inputs(inputs) if actions.is_masked else inputs
        self._actions = actions
        self._samples_opponents = samples_opponents
        self._opponents: dict[int, tuple[Policy, PolicyBinding, Players]] = {}

    @environment_code()
    def reset(self, seed: int) -> Tensors:
        self.win_rates = self.pool.make_win_rates()
        self._start_games(list(range(self.num_envs)), seed)
        return self._stack_turns(range(self.num_envs))

    @environment_code()
    def step(self, outputs: Tensors, env_indices: np.ndarray | None = None) -> VectorStep:
        indices = list(range(self.num_envs)) if env_indices is None else env_indices.tolist()
        self._apply_outputs(indices, outputs)
        self._play_opponents(indices)
        _, rewards, terminations, truncations = zip(*(self.games[index].turn for index in indices), strict=True)
        reward, terminated = np.array(rewards, float), np.array(terminations, bool)
        truncated = np.array(truncations, bool) & ~terminated
        success = np.full(len(indices), np.nan)
        ended_rows = np.flatnonzero(terminated | truncated)
        for row in ended_rows:
            success[row] = (game := self.games[indices[row]]).get_success()
            if env_indices is None:
                self.pool.record_result(self.win_rates, game.opponent_index, 1 - np.nan_to_num(success[row], nan=0.5))
        final_obs = self._stack_turns([indices[row] for row in np.flatnonzero(truncated)]) if truncated.any() else {}
        if env_indices is None:
            self._start_games(ended_rows.tolist(), None)
        obs = self._stack_turns(indices)
        return VectorStep(obs, reward, terminated, truncated, success, final_obs, np.zeros_like(terminated), reward)

    def apply_to_env(self, env_index: int, function: Callable[[Any], Any]) -> Any:
        return function(self.games[env_index].env)

    def get_win_rates(self) -> np.ndarray:
        return self.win_rates

    def close(self) -> None:
        for *_, players in self._opponents.values():
            players.close()
        for game in self.games:
            game.env.close()

    def _start_games(self, indices: list[int], seed: int | None) -> None:
        """A game that ends before the policy's first turn is replaced by the next one."""
        while indices:
            for index in indices:
                game = self.games[index]
                game.env.reset(seed=None if seed is None else seed + index)
                game.rng = game.rng if seed is None else np.random.default_rng([seed + index, 2])
                game.agent, game.returns = self._agents[game.rng.integers(len(self._agents))], Counter()
                game.opponent_index = int(self.pool.select_opponents(self.win_rates, game.rng.random(1))[0])
            for *_, players in self._opponents.values():
                players.reset(np.isin(np.arange(self.num_envs), indices).repeat(len(self._agents)))
            self._play_opponents(indices)
            indices, seed = [index for index in indices if any(self.games[index].turn[2:])], None

    def _play_opponents(self, indices: list[int]) -> None:
        """Advance the games until it is the policy's turn in each. Turns of one opponent run as a batch."""
        while indices := [index for index in indices if self._read_turn(self.games[index]) != self.games[index].agent]:
            by_opponent = defaultdict(list)
            for index in indices:
                by_opponent[self.games[index].opponent_index].append(index)
            for index in by_opponent.pop(SCRIPTED, ()):
                game = self.games[index]
                mask = game.turn[0][1] if self._actions.is_masked else None
                self._apply_outputs([index], self._actions.sample_uniform(game.rng, mask))
            for opponent_index, group in by_opponent.items():
                self._apply_outputs(group, self._run_opponent(opponent_index, group))

    def _read_turn(self, game: _Game) -> Any:
        """Skip the opponents that have finished, store the current turn, and return its agent."""
        while True:
            obs, reward, terminated, truncated, info = game.env.last()
            if not (terminated or truncated) or game.env.agent_selection == game.agent:
                break
            game.env.step(None)
        if self._actions.is_masked:
            obs = obs, read_mask(None, obs, info, sum(self._actions.sizes), terminated or truncated)
        game.turn = obs, reward, terminated, truncated
        return game.env.agent_selection

    def _run_opponent(self, opponent_index: int, indices: list[int]) -> Tensors:
        policy = self.pool.policies[opponent_index]
        if opponent_index not in self._opponents or self._opponents[opponent_index][0] is not policy:
            binding = PolicyBinding(policy, "the game", self._inputs, self._actions)
            self._opponents[opponent_index] = policy, binding, policy.start(self.num_envs * len(self._agents))
        _, binding, players = self._opponents[opponent_index]
        rows = [
            index * len(self._agents) + self._agents.index(self.games[index].env.agent_selection) for index in indices
        ]
        outputs = players.step(binding.convert_inputs(self._stack_turns(indices)), rows)
        if self._samples_opponents and "logits" in outputs:
            outputs["action"] = sample_actions(policy, outputs, [self.games[index].rng for index in indices])
        return binding.convert_outputs(outputs)

    def _apply_outputs(self, indices: list[int], outputs: Tensors) -> None:
        actions = to_env_actions(self._actions.layout, outputs)
        for row, index in enumerate(indices):
            game = self.games[index]
            game.env.step(select_action(actions, row))
            game.returns.update(game.env.rewards)

    def _stack_turns(self, indices: Sequence[int]) -> Tensors:
        return stack_observations(self._stacked_inputs, [self.games[index].turn[0] for index in indices])
