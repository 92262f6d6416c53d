"""An adapter makes the environments for one kind of task, and defines its success."""

import pkgutil
from collections.abc import Sequence
from typing import Any

from matchfit.envs.adapters.base import AdapterOptions, EnvAdapter
from matchfit.envs.adapters.factory import EnvFactory
from matchfit.envs.vector.sync import EnvConstructor

# The first adapter that supports a task is used. Each is imported on demand, because it may load a simulator.
ADAPTERS = (
    "matchfit.envs.adapters.hfo:HFOAdapter",
    "matchfit.envs.adapters.minigrid:MiniGridAdapter",
    "matchfit.envs.adapters.generic:GymnasiumAdapter",
    "matchfit.envs.adapters.vectorized:VectorizedAdapter",
    "matchfit.envs.adapters.multi_agent:PettingZooAdapter",
)


def make_adapter(
    env: str | EnvConstructor, settings: dict[str, Any] | None = None, wrappers: Sequence[str] = (), **options: bool
) -> EnvAdapter:
    """Return the adapter for `env`. The arguments are those of `EnvFactory`, and the fields of `AdapterOptions`."""
    factory = EnvFactory(env, settings or {}, wrappers)
    adapter_classes = map(pkgutil.resolve_name, ADAPTERS)
    adapter_class = next(candidate for candidate in adapter_classes if candidate.supports_env(factory))
    return adapter_class(factory, AdapterOptions(**options))
