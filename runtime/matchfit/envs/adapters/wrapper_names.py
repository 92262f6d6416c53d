"""`--wrapper`: wrappers that are named as `module:name`, optionally with literal arguments in parentheses."""

import ast
import pkgutil
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium
from gymnasium import wrappers

from matchfit.errors import MatchfitError, environment_code

# A model's metadata may name these without the user repeating them, because they only transform data.
_TRUSTED_MODULES = ("gymnasium.wrappers", "minigrid.wrappers")
_TRUSTED_CLASSES = (gymnasium.ObservationWrapper, gymnasium.ActionWrapper, gymnasium.RewardWrapper, wrappers.TimeLimit)


class NamedWrapper:
    def __init__(self, name: str) -> None:
        target, parenthesis, arguments = name.partition("(")
        try:
            call: Any = ast.parse(f"wrapper({arguments if parenthesis else ')'}", mode="eval").body
            self.arguments = [ast.literal_eval(argument) for argument in call.args]
            self.keywords = {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords}
        except (SyntaxError, ValueError, AttributeError):
            raise MatchfitError(f"the arguments of the wrapper {name} must be literals, as in module:Name(4)") from None
        try:
            self.function: Callable[..., Any] = pkgutil.resolve_name(target.strip())
        except (ImportError, AttributeError, ValueError) as error:
            raise MatchfitError(f"cannot load the wrapper {name} ({error}); give it as module:name") from None

    def __call__(self, env: Any) -> Any:
        with environment_code():
            return self.function(env, *self.arguments, **self.keywords)


def resolve_wrappers(names: Sequence[str]) -> tuple[list[NamedWrapper], dict[str, Any]]:
    """Return the wrappers to apply, and the training settings that replace those which the agent implements.

    The agent normalizes and stacks observations inside its ONNX file, so a served agent needs neither wrapper.
    """
    remaining, settings = [NamedWrapper(name) for name in names], {}
    while remaining and remaining[-1].function in (wrappers.NormalizeObservation, wrappers.FrameStackObservation):
        if (wrapper := remaining.pop()).function is wrappers.FrameStackObservation:
            settings["frame_stack"] = next(iter(wrapper.arguments), wrapper.keywords.get("stack_size", 4))
    return remaining, settings


def validate_recorded_wrappers(names: Sequence[str], owner: str) -> None:
    """Raise unless the wrappers that `owner` records can be applied without importing or running unknown code."""
    for name in names:
        function = NamedWrapper(name).function if name.partition(":")[0] in _TRUSTED_MODULES else None
        is_transform = isinstance(function, type) and issubclass(function, _TRUSTED_CLASSES)
        if not is_transform and function is not wrappers.FrameStackObservation:
            flags = " ".join(f"--wrapper {wrapper!r}" for wrapper in names)
            raise MatchfitError(f"{owner} was trained with wrappers; add {flags} to import them")
