"""The adapter for Half Field Offense. Success is a goal for attackers, and any other ending for defenders."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from matchfit.envs.adapters.base import AdapterOptions, EnvAdapter, ServerOptions
from matchfit.envs.adapters.factory import EnvFactory
from matchfit.envs.spaces.actions import read_actions
from matchfit.envs.spaces.observations import read_inputs
from matchfit.envs.vector.base import VectorEnv
from matchfit.envs.vector.native import NativeVectorEnv
from matchfit.envs.vector.threaded import ThreadedVectorEnv
from matchfit.errors import MatchfitError
from matchfit.evaluation.loop import EvalEnv
from matchfit.evaluation.opponent_pool import OpponentPool
from matchfit.policy.base import Policy

if TYPE_CHECKING:
    from matchfit.hfo.game.task import Task

# The modality of the low-level features, by the names of the actions.
_MODALITIES = {("dash", "turn", "tackle", "kick"): "hfo", ("dash", "turn", "tackle", "kick", "catch"): "hfo_goalie"}
_MIN_MATCHES_PER_THREAD = 256  # With fewer, dispatching the work costs more than it saves.


class HFOAdapter(EnvAdapter):
    domain = "hfo"
    ranks_by_speed = True

    def __init__(self, factory: EnvFactory, options: AdapterOptions) -> None:
        from matchfit.hfo.envs import global_state
        from matchfit.hfo.envs.env import HFOVectorEnv

        super().__init__(factory, options)
        assert factory.spec
        self.settings = factory.spec.kwargs | factory.settings
        self.task = self.make_task(self.settings)
        self.agent_count = self.task.agents
        if self.task.features == "padded" and self.task.has_opponents:
            self.preset_name = "hfo_any_line_up"
        elif not self.task.has_opponents:
            self.preset_name = "hfo"
        elif self.task.offense_agents:
            self.preset_name = "hfo_team" if self.agent_count > 1 else "hfo_attack"
        else:
            self.preset_name = "hfo_defense"
        self.global_state_size = global_state.get_size(len(self.task.make_objects()))
        self.pool: OpponentPool | None = None
        self.selection_settings: dict[str, Any] = {"reward": None}  # They override the user's in evaluations.
        example = HFOVectorEnv(self.agent_count, **vars(self.task))
        self.inputs = read_inputs(example.single_observation_space)
        self.actions = read_actions(example.single_action_space)
        self._annotate_specs(example.action_set.names)

    @staticmethod
    def supports_env(factory: EnvFactory) -> bool:
        """A wrapper may change anything, so a wrapped match is treated as an ordinary Gymnasium environment."""
        spec = factory.spec
        is_hfo = spec is not None and str(spec.entry_point).startswith("matchfit.hfo") and not spec.additional_wrappers
        return is_hfo and not factory.wrappers

    def make_vector_env(self, num_envs: int, thread_count: int = 1) -> VectorEnv:
        from matchfit.evaluation.opponents import OpponentPoolEnv
        from matchfit.hfo.envs.env import HFOVectorEnv

        settings: dict[str, Any] = self.get_training_settings() | {"autoreset_mode": "SameStep"}

        def make_shard(size: int) -> VectorEnv:
            env = OpponentPoolEnv(size, self.pool, **settings) if self.pool else HFOVectorEnv(size, **settings)
            return NativeVectorEnv(env, self.inputs)

        match_count = num_envs // self.agent_count
        if (shard_count := min(thread_count, match_count // _MIN_MATCHES_PER_THREAD)) < 2:
            return make_shard(num_envs)
        # A shard has an even number of matches, because `senses=mixed` alternates between them.
        shard_size = match_count // (2 * shard_count) * 2 * self.agent_count
        sizes = [shard_size] * (shard_count - 1) + [num_envs - shard_size * (shard_count - 1)]
        return ThreadedVectorEnv([make_shard(size) for size in sizes], self.agent_count)

    def make_server_env(self, num_envs: int, servers: ServerOptions) -> VectorEnv:
        from matchfit.hfo.envs.server_env import ServerVectorEnv

        if self.pool:
            raise MatchfitError("--against needs the simulator; leave out --servers and --hfo-root")
        self.training_settings = {"shaping": self.training_settings.get("shaping", "own")}
        env = ServerVectorEnv(num_envs, servers.hfo_root, **self.training_settings | self.settings)
        return NativeVectorEnv(env, self.inputs)

    def make_eval_env(self, batch_size: int, use_reference: bool = False, renders: bool = False) -> EvalEnv:
        from matchfit.evaluation.hfo import SimulatorEvalEnv

        return SimulatorEvalEnv(self.get_evaluation_settings(), batch_size, self.pool)

    def get_training_settings(self) -> dict[str, Any]:
        return self.training_settings | self.settings

    def get_evaluation_settings(self) -> dict[str, Any]:
        defaults = {
            "opponents": "base" if self.training_settings.get("opponents", "base") == "base" else "varied",
            "senses": self.training_settings.get("senses", "full"),
        }
        return defaults | self.settings | self.selection_settings

    @staticmethod
    def make_task(settings: dict[str, Any]) -> "Task":
        from matchfit.hfo.game.task import Task

        return Task.from_settings({key: value for key, value in settings.items() if key != "reward"})

    def can_simulate_on_device(self) -> bool:
        """Skills, a Python reward and exported opponents run only on the host. A trial must also be sure to end."""
        task = self.task
        has_low_actions = task.actions == "low" and not task.flat_actions
        return has_low_actions and task.frames_per_trial > 0 and not (self.pool or self.settings.get("reward"))

    def get_recommended_settings(self) -> dict[str, Any]:
        """Upstream's features hide most players from a defender, and a goalie needs the catch action."""
        if self.preset_name != "hfo_defense":
            return {}
        return {"features": "unmirrored"} | ({"actions": "low catch"} if self.task.has_agent_goalie else {})

    def get_opponent_settings(self) -> dict[str, Any]:
        """Return the environment settings for training the other side, without its features and actions."""
        from matchfit.hfo.game.task import INTERFACE_SETTINGS, LINE_UP_SETTINGS

        line_up = {name: getattr(self.task.swap_sides(), name) for name in LINE_UP_SETTINGS}
        return {
            name: value for name, value in self.settings.items() if name not in (*INTERFACE_SETTINGS, "reward")
        } | line_up

    def set_opponents(self, policies: list[Policy], capacity: int, scripted_fraction: float) -> None:
        from matchfit.evaluation.compatibility import get_opponent_task

        for policy in policies:
            get_opponent_task(policy, self.task)
        self.pool = OpponentPool(policies, capacity, scripted_fraction)

    def _annotate_specs(self, action_names: list[str]) -> None:
        """Add what the spaces cannot express: the features' modality, and which parameters each command takes."""
        from matchfit.hfo.game import world

        modality = "hfo_geometry" if self.task.flat_actions else _MODALITIES.get(tuple(action_names), "hfo_geometry")
        if modality != "hfo_geometry":
            commands = range(len(action_names))
            parameter_mask = tuple(
                tuple(bool(owner == command) for owner in world.PARAM_ACTIONS) for command in commands
            )
            angle_indices = tuple(index for index, low in enumerate(self.actions.low) if low < 0)
            self.actions = replace(self.actions, parameter_mask=parameter_mask, angle_indices=angle_indices)
        if self.task.features == "padded":
            modality = "hfo_padded" if modality == "hfo" else "vector"
            self.inputs = (replace(self.inputs[0], modality=modality),)
        elif self.task.features != "high":
            sizes = (self.task.attackers, self.task.defenders)
            team_size, opponent_count = sizes if self.task.offense_agents else sizes[::-1]
            self.inputs = (replace(self.inputs[0], modality=modality, team_sizes=(team_size - 1, opponent_count)),)
