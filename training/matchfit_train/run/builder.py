"""Resolution of `train`'s arguments into a run that is ready to train."""

import json
import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from copy import deepcopy
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import nn

from matchfit.envs.adapters import make_adapter
from matchfit.envs.adapters.base import EnvAdapter, ServerOptions
from matchfit.envs.adapters.hfo import HFOAdapter
from matchfit.envs.adapters.wrapper_names import validate_recorded_wrappers
from matchfit.envs.vector.base import VectorEnv
from matchfit.envs.vector.sync import EnvConstructor
from matchfit.errors import MatchfitError
from matchfit.policy import runs
from matchfit.scoring import SEED_COUNT
from matchfit.tables import merge_tables
from matchfit_train.config.presets import DEFAULT_PRESET
from matchfit_train.config.run_config import RunConfig, get_defaults, split_settings
from matchfit_train.config.settings import SettingValues, validate_number
from matchfit_train.device_envs import make_device_env, make_device_eval_env
from matchfit_train.devices import resolve_thread_count
from matchfit_train.envs import TensorEnv
from matchfit_train.networks.base import Network
from matchfit_train.run.device_evaluation import DeviceEvaluator
from matchfit_train.run.directory import lock_directory, write_record
from matchfit_train.run.league import LEAGUE, OPPONENT_DIRECTORY, Opponents, get_opponent_env_settings
from matchfit_train.run.migration import read_config
from matchfit_train.run.stopping import StopCriteria
from matchfit_train.run.training_run import TrainingRun
from matchfit_train.spaces import Spaces
from matchfit_train.trainer import Trainer, build_network
from matchfit_train.wrappers.randomization import get_randomized_env_settings

if TYPE_CHECKING:
    from matchfit_train.league.pool import SnapshotPool

DEFAULT_SERVER_COUNT, MAX_SERVER_COUNT = 4, 64
_DEVICE_EVAL_EPISODES = 1024  # On a GPU, these cost no more than a few.
# The other side of a league always takes these settings from the first side, and the next ones if the user set them.
_LEAGUE_SCHEDULE_KEYS = ("schedule_steps", "eval_every", "eval_episodes", "threads")
_LEAGUE_SIZE_KEYS = ("envs", "batch", "hidden")


@dataclass(frozen=True)
class TrainArguments:
    """The arguments of `train` that concern one run."""

    algorithm: str
    env: str | EnvConstructor
    directory: Path
    seed: int | None
    settings: SettingValues
    preset: str | None = None
    encoder: nn.Module | Callable[[Any], nn.Module] | None = None
    against: Sequence[str] = ()
    resume: bool = False
    init_from: Path | None = None
    servers: ServerOptions | None = None
    wrappers: Sequence[str] | None = None


class RunBuilder:
    """Resolves a run's environment adapter and configuration. Only `open_run` writes to disk."""

    def __init__(self, arguments: TrainArguments, device: torch.device, stack: ExitStack) -> None:
        self.arguments = arguments
        self.device = device
        overrides, env_settings = split_settings(arguments.settings)
        is_resumed = arguments.resume and (arguments.directory / runs.RECORD_FILENAME).exists()
        stored = read_config(arguments.directory) if is_resumed else None
        seed, against, wrappers = arguments.seed, arguments.against, arguments.wrappers
        if stored:  # An argument that is not repeated keeps its stored value.
            seed = stored.seed if seed is None else seed
            env_settings = merge_tables(stored.env_settings, env_settings)
            against = against or [LEAGUE] * (LEAGUE in (stored.against or ()))
            if wrappers is None:
                validate_recorded_wrappers(wrappers := stored.wrappers or (), str(arguments.directory))
        seed = validate_number("seed", seed or 0, int, 0, SEED_COUNT - 1)
        options = {"uses_masks": not stored or bool(stored.action_mask), "has_opponents": bool(against)}
        self.adapter = make_adapter(arguments.env, env_settings, wrappers or (), **options)
        if not stored and (recommended := self._get_recommended_env_settings()):
            self.adapter = make_adapter(arguments.env, recommended | env_settings, wrappers or (), **options)
        self.encoder = None if arguments.encoder is None else _make_encoder(arguments.encoder, self.adapter, seed)
        self.opponents = Opponents(against, arguments.directory, stack)
        self.config = self._resolve_config(seed, overrides, stored)
        if arguments.servers:
            explicit_keys = {*overrides, *(stored.settings if stored else ())}
            self.config = _fit_to_servers(self.config, self.adapter, arguments.servers.count, explicit_keys)
        self.adapter.training_settings = get_randomized_env_settings(self.config.settings)
        self.has_mixed_line_ups = bool(self.config.settings.get("mixed_line_ups"))
        if not self.has_mixed_line_ups:
            self.opponents.attach_to(self.adapter, self.config.settings.get("scripted_share", 0.0))

    def make_opponent_arguments(self) -> TrainArguments:
        """Return the arguments of a league's other side, which otherwise has its own defaults."""
        own_settings, env_settings = self.config.settings, get_opponent_env_settings(self.adapter)
        size_keys = [key for key in _LEAGUE_SIZE_KEYS if key in self.arguments.settings]
        settings = {key: own_settings[key] for key in (*_LEAGUE_SCHEDULE_KEYS, *size_keys)} | {"env": env_settings}
        if "envs" in size_keys:
            match_count = own_settings["envs"] // self.adapter.agent_count
            settings["envs"] = match_count * make_adapter(self.arguments.env, env_settings).agent_count
        algorithm = self.config.algorithm if self.config.algorithm in ("pddpg", "mpdqn") else "hppo"
        directory = self.arguments.directory / OPPONENT_DIRECTORY
        return TrainArguments(
            algorithm, self.arguments.env, directory, self.config.seed, settings, against=[LEAGUE], resume=True
        )

    def open_run(self, stop_criteria: StopCriteria, start_time: float, stack: ExitStack) -> TrainingRun:
        adapter, config, arguments, servers = self.adapter, self.config, self.arguments, self.arguments.servers
        env, pool = self._make_league() if self.has_mixed_line_ups else (self._open_env(stack), None)
        trainer = stack.enter_context(Trainer(config, adapter, env, self.device, self.encoder))
        evaluator = self._make_device_evaluator(trainer)
        run = stack.enter_context(
            TrainingRun(config, adapter, trainer, arguments.directory, start_time, pool, evaluator)
        )
        last_checkpoint = runs.get_checkpoint_path(arguments.directory, "last")
        if arguments.init_from and not (arguments.resume and last_checkpoint.exists()):
            run.load_initial_weights(arguments.init_from)
        stack.enter_context(lock_directory(arguments.directory, config, arguments.resume))
        if last_checkpoint.exists():
            run.restore_checkpoint()
        server_types = ["upstream" if servers.hfo_root else "matchfit"] if servers else []
        entries: dict[str, Any] = {"budget": asdict(stop_criteria), "origin": run.origin}
        entries |= {"opponent_sources": list(arguments.against)} if arguments.against else {}
        write_record(arguments.directory, config, entries, server_types)
        return run

    def _open_env(self, stack: ExitStack) -> VectorEnv | TensorEnv:
        num_envs, thread_count = self.config.settings["envs"], resolve_thread_count(self.config.settings["threads"])
        if self.arguments.servers:
            return stack.enter_context(self.adapter.make_server_env(num_envs, self.arguments.servers))
        has_central_critic = self.config.settings.get("central_critic", False)
        if self.device.type == "cuda" and (
            env := make_device_env(self.adapter, num_envs, self.device, has_central_critic)
        ):
            return env
        return stack.enter_context(self.adapter.make_vector_env(num_envs, thread_count))

    def _make_device_evaluator(self, trainer: Trainer) -> DeviceEvaluator | None:
        if self.device.type != "cuda" or trainer.vector_env:
            return None
        episode_count = self.config.settings["eval_episodes"] or _DEVICE_EVAL_EPISODES
        env = make_device_eval_env(self.adapter, episode_count, self.device)
        return DeviceEvaluator(env, trainer.network, env.num_envs // episode_count) if env else None

    def _make_league(self) -> "tuple[TensorEnv, SnapshotPool]":
        from matchfit_train.league.factory import make_league, validate_mixed_line_ups  # These load the simulator.

        assert isinstance(self.adapter, HFOAdapter)
        if self.arguments.servers:
            raise MatchfitError("a server has one line-up; set mixed_line_ups=false, or leave out --servers")
        validate_mixed_line_ups(self.adapter, self.opponents.policies)

        def make_network() -> Network:
            return build_network(self.config, Spaces.from_adapter(self.adapter), deepcopy(self.encoder))

        factory = make_network if self.opponents.is_league else None
        return make_league(
            self.config, self.adapter, self.opponents.policies, factory, self.arguments.directory, self.device
        )

    def _get_recommended_env_settings(self) -> dict[str, Any]:
        """Weights from another run need that run's features and actions, and not the recommended ones."""
        recommended = self.adapter.get_recommended_settings()
        if recommended and self.arguments.init_from:
            source_settings = read_config(self.arguments.init_from).env_settings
            return {name: source_settings[name] for name in recommended if name in source_settings}
        return recommended

    def _resolve_config(self, seed: int, overrides: SettingValues, stored: RunConfig | None) -> RunConfig:
        """Return the configuration as it reads after storage. A resumed run keeps its settings if defaults change."""
        arguments = self.arguments
        preset = arguments.preset or (stored.preset if stored else DEFAULT_PRESET)
        encoder_name = None if self.encoder is None else type(self.encoder).__name__
        declared, _ = get_defaults(arguments.algorithm, self.adapter, preset, bool(encoder_name))
        built_in = {key: field.default for key, field in declared.items()}
        inherited: SettingValues = {}
        if stored and (arguments.algorithm, preset) == (stored.algorithm, stored.preset):
            inherited = built_in | stored.settings
        elif arguments.init_from and (source := read_config(arguments.init_from)).algorithm == arguments.algorithm:
            network_keys = [key for key, field in declared.items() if field.metadata["defines_network"]]
            inherited = {key: source.settings.get(key, built_in[key]) for key in network_keys}
        simulates_on_gpu = self.device.type == "cuda" and not arguments.servers
        config = RunConfig.resolve(
            arguments.algorithm, self.adapter, preset, seed, overrides, encoder_name, inherited, simulates_on_gpu
        )
        if stored:  # A setting that is newer than the run has its built-in value, which is the earlier behavior.
            values = config.settings.items()
            config = replace(
                config,
                settings={key: value for key, value in values if key in stored.settings or value != built_in[key]},
            )
        try:
            record = json.loads(json.dumps(config.to_dict() | {"against": self.opponents.names or None}))
        except TypeError as error:
            raise MatchfitError(
                f"the environment's settings cannot be stored as JSON ({error}); pass a function that applies them"
            ) from error
        return RunConfig.from_dict(record)


def _make_encoder(encoder: nn.Module | Callable[[Any], nn.Module], adapter: EnvAdapter, seed: int) -> nn.Module:
    """Copy or construct the module, so that training does not change the user's instance."""
    torch.manual_seed(seed)
    module = deepcopy(encoder) if isinstance(encoder, nn.Module) else encoder(adapter.factory.example.observation_space)
    if not isinstance(module, nn.Module):
        raise MatchfitError(f"the encoder must be a torch.nn.Module, got a {type(module).__name__}")
    return module.cpu()


def _fit_to_servers(
    config: RunConfig, adapter: EnvAdapter, server_count: int | None, explicit_keys: set[str]
) -> RunConfig:
    """Use one environment per agent on the servers. A rollout keeps its total size unless `rollout` is explicit."""
    settings = config.settings
    num_envs = (server_count or DEFAULT_SERVER_COUNT) * adapter.agent_count
    if "envs" in explicit_keys and not server_count:
        num_envs = settings["envs"]
    if num_envs > MAX_SERVER_COUNT * adapter.agent_count:
        raise MatchfitError(
            f"envs = {num_envs} would need more than {MAX_SERVER_COUNT} servers; give --servers, and a new --out"
        )
    rollout_length, sequence_length = settings["rollout"], settings.get("recurrence", 1)
    if "rollout" not in explicit_keys:
        rollout_length = sequence_length * math.ceil(rollout_length * settings["envs"] / num_envs / sequence_length)
    return replace(config, settings=settings | {"envs": num_envs, "rollout": rollout_length})
