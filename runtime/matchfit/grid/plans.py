"""Decides whether the engine can replace an environment, and with which layout generator and task rule."""

import copy
import inspect
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker
from minigrid.envs import DoorKeyEnv, EmptyEnv, FourRoomsEnv, MemoryEnv
from minigrid.minigrid_env import MiniGridEnv
from minigrid.wrappers import ImgObsWrapper

from matchfit.grid import layouts, observation, rules
from matchfit.grid.layouts import RANDOM
from matchfit.grid.maps import CornerFourRoomsEnv, TwoRoomsEnv
from matchfit.grid.reference.provenance import has_reference_generator
from matchfit.grid.reference.task_rules import get_task_rule
from matchfit.grid.state import PLAN

_LAYOUTS = {
    EmptyEnv: layouts.EMPTY_GRID,
    TwoRoomsEnv: layouts.TWO_ROOMS,
    CornerFourRoomsEnv: layouts.FOUR_ROOMS,
    FourRoomsEnv: layouts.FOUR_ROOMS,
    DoorKeyEnv: layouts.DOOR_KEY,
    MemoryEnv: layouts.MEMORY,
}


def plan_of(env: Any) -> np.ndarray | None:
    """Return the engine's configuration for `env` as one `state.PLAN` record, or None if `env` is unsupported.

    The engine supports any map with MiniGrid's standard observations. A wrapper can change any behavior, so the only
    supported one is ImgObsWrapper.
    """
    while type(env) in (OrderEnforcing, PassiveEnvChecker, ImgObsWrapper):
        env = env.env
    if not (isinstance(env, MiniGridEnv) and _has_standard_spaces(env) and env.render_mode != "human"):
        return None
    plan = np.zeros(1, PLAN)
    plan["task_rule"] = get_task_rule(env)
    layout_fields = _get_layout_fields(env) if plan["task_rule"][0] != rules.UNKNOWN else {}
    for name, value in layout_fields.items():
        plan[name] = value
    return plan if layout_fields or has_reference_generator(env) or _can_be_copied(env) else None


def _has_standard_spaces(env: MiniGridEnv) -> bool:
    observation_space, action_space, size = env.observation_space, env.action_space, env.agent_view_size
    return (
        isinstance(observation_space, spaces.Dict)
        and observation_space.keys() == {"image", "direction", "mission"}
        and (observation_space["image"].shape, observation_space["image"].dtype) == ((size, size, 3), np.uint8)
        and size <= observation.MAX_VIEW_SIZE
        and isinstance(action_space, spaces.Discrete)
        and action_space.start == 0
    )


def _can_be_copied(env: MiniGridEnv) -> bool:
    """Return whether `env` can be deep-copied. A closure in an attribute would still refer to the original."""
    if any(getattr(value, "__closure__", None) and not hasattr(value, "__self__") for value in vars(env).values()):
        return False
    try:
        copy.deepcopy(env)
    except (TypeError, ValueError, copy.Error):
        return False
    return True


def _get_layout_fields(env: Any) -> dict[str, Any]:
    """Return the plan's layout fields, or an empty dictionary if the engine has no generator for `env`."""
    env_class, size = type(env), env.width
    is_matchfit_map = env_class in (TwoRoomsEnv, CornerFourRoomsEnv) and not any(
        map(inspect.isroutine, vars(env).values())
    )
    if env_class not in _LAYOUTS or not (is_matchfit_map or has_reference_generator(env)):
        return {}
    if size != env.height or size < (7 if env_class is MemoryEnv else 5):
        return {}
    start, goal = (RANDOM, RANDOM, RANDOM), (size - 2, size - 2)
    if env_class is FourRoomsEnv:
        # FourRoomsEnv has no public attribute for these constructor arguments.
        if env._agent_default_pos is not None or env._goal_default_pos is not None:
            return {}
        goal = (RANDOM, RANDOM)
    elif env_class is EmptyEnv and env.agent_start_pos is not None:
        start = (*env.agent_start_pos, env.agent_start_dir)
        if not (0 < min(start[:2]) <= max(start[:2]) < size - 1 and 0 <= start[2] < 4):
            return {}
    elif is_matchfit_map:
        start = (1, 1, RANDOM)
    return {
        "layout": _LAYOUTS[env_class],
        "size": size,
        "max_steps": env.max_steps,
        "see_through": env.see_through_walls,
        "random_length": getattr(env, "random_length", False),
        **dict(zip(("start_x", "start_y", "start_heading", "goal_x", "goal_y"), (*start, *goal), strict=True)),
    }
