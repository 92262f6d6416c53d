"""The adapter for PettingZoo environments, whose agents share one policy."""

from contextlib import closing
from functools import partial
from typing import Any

from pettingzoo import ParallelEnv
from pettingzoo.utils.conversions import aec_to_parallel, parallel_to_aec

from matchfit.envs.adapters.base import TRAINING_SEEDS, AdapterOptions
from matchfit.envs.adapters.custom import CustomEnvAdapter
from matchfit.envs.adapters.factory import EnvFactory
from matchfit.envs.adapters.masks import find_mask
from matchfit.envs.adapters.parallel_games import ParallelGamesEnv, read_global_state
from matchfit.envs.adapters.turn_based_games import TurnBasedGamesEnv
from matchfit.envs.spaces.observations import read_inputs
from matchfit.envs.vector.base import VectorEnv
from matchfit.envs.vector.sync import EnvConstructor
from matchfit.errors import MatchfitError, environment_code
from matchfit.evaluation.loop import EvalEnv
from matchfit.evaluation.opponent_pool import OpponentPool
from matchfit.evaluation.policy_binding import PolicyBinding
from matchfit.policy.base import Policy


class PettingZooAdapter(CustomEnvAdapter):
    """The policy controls every agent of a parallel environment, and one agent of a turn-based one.

    With opponents, a parallel environment is played as a turn-based one.
    """

    def __init__(self, factory: EnvFactory, options: AdapterOptions) -> None:
        super().__init__(factory, options)
        example = factory.example
        is_parallel = isinstance(example, ParallelEnv) or example.metadata.get("is_parallelizable", False)
        self.is_turn_based = options.has_opponents or not is_parallel
        self.pool = OpponentPool()
        first_agent = _validate_spaces(example)
        with environment_code():
            game = _convert_api(lambda: example, self.is_turn_based)
            result = game.reset(seed=self.fold_seed(TRAINING_SEEDS))
            if self.is_turn_based:
                obs, *_, info = game.last()
            else:
                obs, info = result[0][game.agents[0]], result[1].get(game.agents[0], {})
                self.agent_count = len(game.possible_agents)
                self.global_state_size = len(read_global_state(game))
        inputs = read_inputs(example.observation_space(first_agent))
        self._set_spaces(inputs, example.action_space(first_agent), find_mask(None, obs, info))
        self.domain = "turn_based" if self.is_turn_based else ""
        if self.preset_name == "gymnasium":
            self.preset_name = "turn_based" if self.is_turn_based else "parallel"
        if self.is_turn_based:
            game.close()
        else:
            with closing(self._bind_parallel_shard(lambda: game)(self.agent_count)) as probe:
                self.worker_count = self._measure_worker_count(probe)

    @staticmethod
    def supports_env(factory: EnvFactory) -> bool:
        return True

    def make_vector_env(self, num_envs: int, thread_count: int = 1) -> VectorEnv:
        return self._make_games(num_envs, samples_opponents=True)

    def make_eval_env(self, batch_size: int, use_reference: bool = False, renders: bool = False) -> EvalEnv:
        game_count = min(batch_size, self.max_instances)
        eval_env = self._wrap_for_evaluation(
            self._make_games(game_count * self.agent_count, bool(self.pool.scripted_fraction))
        )
        eval_env.source = "PettingZoo"
        if self.is_turn_based:
            opponents = "its opponents" if self.pool.policies else "random legal moves"
            eval_env.success_means = f"it wins against {opponents}"
        return eval_env

    def set_opponents(self, policies: list[Policy], capacity: int, scripted_fraction: float) -> None:
        for policy in policies:
            PolicyBinding(policy, self.factory.name, self.inputs, self.actions)
        self.pool = OpponentPool(policies, capacity, scripted_fraction)

    def _make_games(self, num_envs: int, samples_opponents: bool) -> VectorEnv:
        make_game = partial(_convert_api, self.factory.get_constructor(), self.is_turn_based)
        if self.is_turn_based:
            return TurnBasedGamesEnv(make_game, num_envs, self.inputs, self.actions, self.pool, samples_opponents)
        if num_envs % self.agent_count:
            raise MatchfitError(f"envs = {num_envs} must be a multiple of the {self.agent_count} agents of one game")
        return self._distribute_instances(self._bind_parallel_shard(make_game), num_envs)

    def _bind_parallel_shard(self, make_game: EnvConstructor) -> partial[ParallelGamesEnv]:
        return partial(ParallelGamesEnv, make_game, inputs=self.inputs, actions=self.actions)


def _convert_api(make_env: EnvConstructor, is_turn_based: bool) -> Any:
    env: Any = make_env()
    if isinstance(env, ParallelEnv) == is_turn_based:
        return parallel_to_aec(env) if is_turn_based else aec_to_parallel(env)
    return env


def _validate_spaces(env: Any) -> Any:
    """Return the first agent, after checking that all agents have its spaces."""
    first, *others = env.possible_agents
    for agent in others:
        for get_space in (env.observation_space, env.action_space):
            if get_space(agent) != get_space(first):
                raise MatchfitError(
                    f"the agents share one policy, but {first} has the space {get_space(first)} and {agent} has "
                    f"{get_space(agent)}; pad them to one space, for instance with SuperSuit"
                )
    return first
