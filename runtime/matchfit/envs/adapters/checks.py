"""Checks that an environment follows the Gymnasium API and can be served as it was trained."""

import inspect
from typing import Any

import gymnasium

from matchfit.envs.vector.sync import make_old_api_error
from matchfit.envs.vector.wrappers import iterate_wrappers
from matchfit.errors import MatchfitError


def check_type(env: object) -> None:
    if isinstance(env, gymnasium.Env):
        space = getattr(env, "observation_space", None)
        if _is_from_package(space, "gym"):
            raise make_old_api_error(f"its observation_space is a gym.spaces.{type(space).__name__}")
    elif _is_from_package(env, "gym"):
        raise make_old_api_error(f"{type(env).__name__} is a gym.Env")
    elif not isinstance(env, gymnasium.vector.VectorEnv) and not _is_from_package(env, "pettingzoo"):
        raise MatchfitError(
            f"the function returned a {type(env).__name__}; return a gymnasium.Env, a gymnasium.vector.VectorEnv "
            "or a PettingZoo environment"
        )


def check_reset(env: gymnasium.Env, seed: int) -> Any:
    """Return the result of a reset. Rejects the signature and the result of Gym before 0.26."""
    try:
        inspect.signature(env.unwrapped.reset).bind(seed=seed)
    except TypeError:
        raise make_old_api_error("reset takes no seed") from None
    result = env.reset(seed=seed)
    if not (isinstance(result, tuple | list) and len(result) == 2 and isinstance(result[1], dict)):
        raise make_old_api_error("reset does not return (obs, info)")
    return result


def check_wrappers(env: gymnasium.Env) -> None:
    """Reject running observation statistics, which differ between instances and cannot be exported with the agent."""
    for wrapper in iterate_wrappers(env):
        if "obs_rms" in vars(wrapper) and getattr(wrapper, "update_running_mean", True):
            raise MatchfitError(
                f"the wrapper {type(wrapper).__name__} keeps running statistics that an exported agent would lack; "
                "remove it and any clipping that follows it, since matchfit normalizes observations inside the agent"
            )


def _is_from_package(value: object, package: str) -> bool:
    return any(base.__module__.partition(".")[0] == package for base in type(value).__mro__)
