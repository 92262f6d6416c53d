"""Detects whether a map or an object runs only MiniGrid's own code, which is all that the engine reproduces."""

import inspect
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

import minigrid
from minigrid.core import world_object
from minigrid.core.actions import Actions
from minigrid.core.grid import Grid
from minigrid.minigrid_env import MiniGridEnv

_PACKAGE_DIRECTORY = str(Path(minigrid.__file__).parent) + "/"
# The members of the environment that MiniGrid's `step` methods call.
_STEP_CALLS = ("gen_obs", "gen_obs_grid", "get_view_exts", "front_pos", "dir_vec", "_reward", "update_objs_poss")
_GRID_CALLS = ("get", "set", "slice", "rotate_left", "process_vis", "encode")
_STEP_READS = ("mission", "max_steps", "step_count", "see_through_walls", "agent_pos", "agent_dir", "carrying", "grid")
OBJECT_METHODS = frozenset({"can_overlap", "can_pickup", "see_behind", "toggle", "encode"})
_OBJECT_CLASSES = {
    name.lower(): getattr(world_object, name)
    for name in ("Wall", "Floor", "Door", "Key", "Ball", "Box", "Goal", "Lava")
}


def _is_reference_code(member: Any) -> bool:
    """Return whether `member` is defined in MiniGrid's source files. This also detects monkeypatching."""
    function = member.fget if isinstance(member, property) else getattr(member, "__func__", member)
    return inspect.isfunction(function) and function.__code__.co_filename.startswith(_PACKAGE_DIRECTORY)


def _list_definitions(env: MiniGridEnv, name: str) -> list[Any]:
    """Return the definitions of `name` in method resolution order, from the instance to MiniGridEnv."""
    classes = type(env).__mro__
    owners = (env, *classes[: classes.index(MiniGridEnv) + 1])
    return [vars(owner)[name] for owner in owners if name in vars(owner)]


def has_reference_methods(env: MiniGridEnv, names: Iterable[str]) -> bool:
    return all(_is_reference_code(member) for name in names for member in _list_definitions(env, name))


def has_reference_generator(env: MiniGridEnv) -> bool:
    """Return whether the layout generator is MiniGrid's. Those are stateless apart from `np_random`."""
    owners = (env, *type(env).__mro__)
    names = {name for owner in owners for name, member in vars(owner).items() if inspect.isroutine(member)}
    return type(env).__module__.startswith("minigrid.") and has_reference_methods(env, names)


def list_reference_step_classes(env: MiniGridEnv) -> list[str] | None:
    """Return the names of the classes that override `MiniGridEnv.step`, or None if a step runs custom code."""
    if not has_reference_methods(env, ("step", *_STEP_CALLS)) or env.actions is not Actions:
        return None
    if any(isinstance(getattr(type(env), name, None), property) for name in _STEP_READS):
        return None
    if not all(_is_reference_code(getattr(Grid, name)) for name in _GRID_CALLS):
        return None
    return [step.__code__.co_qualname.partition(".")[0] for step in _list_definitions(env, "step")[:-1]]


@cache
def has_reference_behavior(object_class: type, type_name: str) -> bool:
    """Return whether `object_class` behaves like MiniGrid's class for `type_name`, apart from rendering."""
    reference_class = _OBJECT_CLASSES.get(type_name)
    if (
        not reference_class
        or not issubclass(object_class, reference_class)
        or not all(_is_reference_code(getattr(object_class, method_name)) for method_name in OBJECT_METHODS)
    ):
        return False
    method_names = (*OBJECT_METHODS, "__eq__", "__bool__", "__len__")
    return all(
        getattr(object_class, method_name, None) is getattr(reference_class, method_name, None)
        for method_name in method_names
    )
