"""Construction of a task's environments from a registered id or from a function."""

import importlib
import importlib.util
import sys
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from types import ModuleType
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

import matchfit.envs  # noqa: F401
from matchfit.envs.adapters.checks import check_type
from matchfit.envs.adapters.wrapper_names import NamedWrapper, resolve_wrappers
from matchfit.envs.vector.sync import EnvConstructor, make_old_api_error
from matchfit.errors import MatchfitError, environment_code, suggest_name
from matchfit.tables import merge_tables

MADE_BY_FUNCTION = " (made by a function)"  # The suffix of the name of a task that has no id to construct it from.


class UnknownSettingError(MatchfitError):
    """The environment's constructor does not accept one of the settings."""


def get_task_id(name: str) -> str:
    """Return the id or class name in an environment's recorded name."""
    return name.removesuffix(MADE_BY_FUNCTION).rpartition(":")[2]


def validate_recorded_env(name: str, owner: str) -> None:
    """Raise unless `name` is a plain id. A file is not trusted to name a module to import, so the user has to."""
    if name.endswith(MADE_BY_FUNCTION):
        raise MatchfitError(f"{owner} was trained on {name}; pass that function as env, or give --env")
    if ":" in name:
        raise MatchfitError(f"{owner} was trained on {name}; add --env {name} to import that module")


class EnvFactory:
    """Constructs a Gymnasium environment, a Gymnasium vector environment or a PettingZoo environment.

    Args:
        env: An id, `module:Id`, `module:function`, or a function.
        settings: The constructor's keyword arguments.
        wrapper_names: The wrappers to apply, innermost first, each as `module:name`.
    """

    def __init__(self, env: str | EnvConstructor, settings: dict[str, Any], wrapper_names: Sequence[str] = ()) -> None:
        if not isinstance(env, str) and not callable(env):
            raise MatchfitError(
                f"training and evaluation construct several environments, so env cannot be a {type(env).__name__}; "
                "give an id, or a function that makes one"
            )
        self.env = env
        self.settings = settings
        target = _resolve_name(env) if isinstance(env, str) else env
        if isinstance(target, EnvSpec) and not target.entry_point:
            target = partial(_make_registered_vector, target.id)
        self.spec = target if isinstance(target, EnvSpec) else None
        self.function = None if isinstance(target, EnvSpec) else target
        self.wrapper_names = list(wrapper_names)
        self.wrappers, self.wrapper_settings = resolve_wrappers(wrapper_names)

    @property
    def name(self) -> str:
        return self.env if isinstance(self.env, str) else self.task_id + MADE_BY_FUNCTION

    @property
    def task_id(self) -> str:
        """Identifies the task, however it was named."""
        if self.spec:
            return self.spec.id
        base = self.example.unwrapped
        spec = getattr(base, "spec", None)
        return spec.id if spec else getattr(base, "metadata", {}).get("name") or type(base).__name__

    @cached_property
    def example(self) -> Any:
        """One instance to inspect. The code that steps it closes it."""
        try:
            with environment_code():
                env = self.get_constructor()()
        except (TypeError, ValueError, AssertionError, ImportError, gymnasium.error.Error) as error:
            cause = " ".join(str(error).split())
            if "must inherit from the gymnasium.Env" in cause or "Gym is incompatible" in cause:
                raise make_old_api_error("its class is not a gymnasium.Env") from None
            name = self.env if isinstance(self.env, str) else "the environment"
            message = f"cannot make {name} ({cause or type(error).__name__}); check its settings and packages"
            if "unexpected keyword argument" in cause:
                raise UnknownSettingError(message) from None
            if not isinstance(self.env, str):
                raise
            raise MatchfitError(message) from (None if isinstance(error, gymnasium.error.Error) else error)
        check_type(env)
        return env

    @property
    def keywords(self) -> dict[str, Any]:
        """The settings, with each table merged into the registered table of the same name."""
        registered = self.spec.kwargs if self.spec else {}
        return merge_tables({name: registered[name] for name in self.settings if name in registered}, self.settings)

    @property
    def time_limit(self) -> int | None:
        """The maximum episode length that the environment declares, in steps."""
        return getattr(getattr(self.example, "spec", None), "max_episode_steps", None)

    def get_constructor(self, renders: bool = False, **keywords: Any) -> EnvConstructor:
        """Return a picklable function that makes one environment. Only a registered one can be asked to render."""
        if self.function:
            return partial(_apply_wrappers, partial(self.function, **self.settings | keywords), self.wrappers)
        assert self.spec
        render_settings = {"render_mode": "rgb_array"} if renders else {}
        return partial(
            _apply_wrappers, partial(_make_registered, self.spec, self.keywords | render_settings), self.wrappers
        )


def _apply_wrappers(make_env: EnvConstructor, wrappers: Sequence[NamedWrapper]) -> Any:
    env = make_env()
    for wrapper in wrappers:
        env = wrapper(env)
    return env


def _make_registered(spec: EnvSpec, settings: dict[str, Any]) -> gymnasium.Env:
    """Make it by its id, so that `gymnasium.make` applies the wrappers that were registered with it."""
    gymnasium.registry.setdefault(spec.id, spec)
    return gymnasium.make(spec.id, **{"disable_env_checker": True} | settings)


def _make_registered_vector(env_id: str, num_envs: int = 1, **settings: Any) -> gymnasium.vector.VectorEnv:
    return gymnasium.make_vec(env_id, num_envs, "vector_entry_point", **settings)


def _resolve_name(env_name: str) -> EnvSpec | Callable[..., Any]:
    module_name, _, name = env_name.rpartition(":")
    module = _import_module(module_name, env_name) if module_name else None
    if name in gymnasium.registry:
        return gymnasium.registry[name]
    if callable(function := getattr(module, name, None)):
        return function
    if name in _get_gym_registry():
        raise make_old_api_error(f"{name} is registered with gym")
    for package in ("ale_py",) if name.startswith("ALE/") else ("minigrid", "pettingzoo"):
        if importlib.util.find_spec(package):  # Importing these registers their environments.
            importlib.import_module(package)
        if name in gymnasium.registry:
            return gymnasium.registry[name]
    pettingzoo = sys.modules.get("pettingzoo")
    for api in ("parallel", "aec"):
        if pettingzoo and name in getattr(pettingzoo, f"{api}_registry", ()):
            return partial(pettingzoo.make, api, name)
    remedy = "install ale-py" if name.startswith("ALE/") and "ale_py" not in sys.modules else None
    known_names = [*gymnasium.registry, *getattr(pettingzoo, "aec_registry", ()), *(dir(module) if module else ())]
    raise MatchfitError(f"there is no environment {name!r}; {remedy or suggest_name(name, known_names)}")


def _get_gym_registry() -> Any:
    registry = getattr(sys.modules.get("gym.envs.registration"), "registry", ())
    return getattr(registry, "env_specs", registry)  # Before Gym 0.24, an object wraps the dictionary.


def _import_module(module: str, env_name: str) -> ModuleType:
    if "" not in sys.path:
        sys.path.append("")  # The current directory.
    try:
        with environment_code():
            return importlib.import_module(module)
    except (ImportError, SyntaxError, TypeError) as error:
        if isinstance(error, ImportError) and error.name == "gym":
            raise make_old_api_error(f"{module} imports gym") from None
        is_missing = module.startswith(".") or f"{module}.".startswith(f"{getattr(error, 'name', None)}.")
        remedy = "put it here or on PYTHONPATH" if is_missing else "see the traceback"
        raise MatchfitError(f"cannot import {module} for {env_name} ({error}); {remedy}") from (
            None if is_missing else error
        )
