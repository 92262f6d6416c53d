"""The interface of an environment adapter."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from matchfit.envs.adapters.factory import EnvFactory
from matchfit.envs.spaces.actions import ActionSpec
from matchfit.envs.spaces.observations import InputSpec
from matchfit.envs.vector.base import VectorEnv
from matchfit.errors import MatchfitError
from matchfit.evaluation.loop import EvalEnv
from matchfit.policy.base import Policy

# `evaluate` uses seeds below both, so training, checkpoint selection and evaluation never share an episode.
SELECTION_SEEDS = 1 << 61
TRAINING_SEEDS = 1 << 62


@dataclass(frozen=True)
class ServerOptions:
    """HFO servers to train against instead of the simulator."""

    count: int | None = None
    hfo_root: Path | None = None  # An installation of upstream HFO. Without it, matchfit's server is used.


@dataclass(frozen=True)
class AdapterOptions:
    uses_masks: bool = True  # False only for a run that began before matchfit read action masks.
    has_opponents: bool = False  # Whether `set_opponents` will be called.


class EnvAdapter(ABC):
    preset_name: str  # The file of default settings for training.
    inputs: tuple[InputSpec, ...]
    actions: ActionSpec
    agent_count = 1  # The number of adjacent rows that play one episode together.
    global_state_size = 0
    domain = ""  # "hfo" or "turn_based", for tasks that have training settings of their own.
    fixed_num_envs: int | None = None  # The only possible number of environments, if there is one.
    ranks_by_speed = False  # Whether a quicker success is better, although its return is no higher.
    may_loop = False  # Whether a greedy policy that fails usually repeats a cycle until the time limit.
    max_instances = 32  # The most that an evaluation opens, because a user's environment may be large.

    def __init__(self, factory: EnvFactory, options: AdapterOptions) -> None:
        self.factory = factory
        self.options = options
        self.training_settings: dict[str, Any] = {}  # Environment settings for training only. The user's override them.

    @staticmethod
    @abstractmethod
    def supports_env(factory: EnvFactory) -> bool: ...

    @abstractmethod
    def make_vector_env(self, num_envs: int, thread_count: int = 1) -> VectorEnv:
        """Return the training environments, which may be stepped by up to `thread_count` threads."""

    @abstractmethod
    def make_eval_env(self, batch_size: int, use_reference: bool = False, renders: bool = False) -> EvalEnv:
        """Return environments for evaluation on the unchanged task.

        Args:
            batch_size: The maximum number of simultaneous episodes.
            use_reference: Use the task's reference implementation, and not a batched reimplementation.
            renders: Provide images for a replay.
        """

    def make_shared_eval_env(self, vector_env: VectorEnv) -> EvalEnv | None:
        """Return an evaluation environment on `vector_env`, or None if evaluation may open instances of its own."""
        return None

    def make_server_env(self, num_envs: int, servers: ServerOptions) -> VectorEnv:
        raise MatchfitError(f"{self.factory.name} is not played on a server; leave out --servers and --hfo-root")

    def get_recommended_settings(self) -> dict[str, Any]:
        """Return the environment settings that a new run uses unless the user overrides them."""
        return {}

    def set_opponents(self, policies: list[Policy], capacity: int, scripted_fraction: float) -> None:
        """Let `policies` play the other side. The list may change later, and grow to `capacity` entries."""
        raise MatchfitError(f"{self.factory.name} has no other side; leave out --against")

    def fold_seed(self, seed: int) -> int:
        """Map a 63-bit seed to one that the environment accepts."""
        return seed
