"""The mapping between an environment's spaces and the inputs and outputs of any ONNX policy."""

import math
from collections.abc import Sequence

import numpy as np

from matchfit.envs.spaces.actions import ActionSpec
from matchfit.envs.spaces.observations import InputSpec
from matchfit.errors import MatchfitError
from matchfit.policy.action_mask import ACTION_MASK
from matchfit.policy.base import Policy
from matchfit.policy.signature import Spec, Tensors


class PolicyBinding:
    """Inputs are matched by name, or a single input with a single one. Scores are converted to actions by argmax."""

    def __init__(self, policy: Policy, env_name: str, inputs: Sequence[InputSpec], actions: ActionSpec) -> None:
        self._env_name = env_name
        self._actions = actions
        self._low = np.array(actions.low, np.float32)
        self._high = np.array(actions.high, np.float32)
        self._starts = np.array(actions.starts)
        self._sizes = np.array(actions.sizes)
        sources = {spec: _find_source(spec, inputs, policy) for spec in policy.signature.inputs}
        action_output = self._find_action_output(policy)
        has_params = set(actions.outputs[1:]) <= set(policy.signature.outputs)
        if not all(sources.values()) or not action_output or not has_params:
            raise MatchfitError(
                f"{policy.name} does not fit {env_name}: it takes {_format_specs(policy.signature.inputs)} and gives "
                f"{_format_specs(policy.signature.outputs)}; use a policy that takes "
                f"{_format_specs([spec.tensor_spec for spec in inputs])} and gives {_format_specs(actions.outputs)}"
            )
        self._source_names = {spec: source.name for spec, source in sources.items() if source}
        self._action_output = action_output
        self._outputs_scores = self._is_scores(action_output)

    def convert_inputs(self, obs: Tensors) -> Tensors:
        return {spec.name: _conform_array(obs[source], spec) for spec, source in self._source_names.items()}

    def convert_outputs(self, outputs: Tensors) -> Tensors:
        """Return the policy's outputs in the form of a matchfit agent's, clipped to the action space."""
        values = outputs[self._action_output.name]
        values = values.reshape(len(values), -1)
        shape = (len(values), *self._actions.shape)
        if self._actions.type == "continuous":
            return {"action": self._clip_values(values).reshape(shape)}
        converted = {"action": self._select_choices(values).reshape(shape)}
        if self._actions.outputs[1:]:
            converted["params"] = self._clip_values(outputs["params"])
        return converted

    def _clip_values(self, values: np.ndarray) -> np.ndarray:
        if not np.isfinite(values).all():
            raise MatchfitError("the policy's action is NaN or infinite, so it cannot be played")
        return values.astype(np.float32).clip(self._low, self._high)

    def _select_choices(self, values: np.ndarray) -> np.ndarray:
        if self._outputs_scores:
            return self._actions.select_choices(values)
        maxima = self._starts + self._sizes - 1
        if not ((values >= self._starts) & (values <= maxima) & (values % 1 == 0)).all():
            ranges = ", ".join(f"{low} to {high}" for low, high in zip(self._starts, maxima, strict=True))
            raise MatchfitError(f"the policy chose an action that {self._env_name} lacks; it has {ranges}")
        return values.astype(np.int64)

    def _find_action_output(self, policy: Policy) -> Spec | None:
        """Return the output `action`, or else the only one that fits. Choices precede scores, and names break ties."""
        named = [spec for spec in policy.signature.outputs if spec.name == "action"]
        candidates = named or policy.signature.outputs
        size, is_discrete = math.prod(self._actions.shape), self._actions.type != "continuous"
        direct = [
            spec
            for spec in candidates
            if "value" not in spec.name.lower() and math.prod(spec.shape) == size and _is_float(spec) != is_discrete
        ]
        scores = [spec for spec in candidates if self._is_scores(spec)]
        fitting = direct or scores or [spec for spec in named if is_discrete and math.prod(spec.shape) == size]
        for hint in ("determin", "mean", "act"):
            if len(fitting) > 1:
                fitting = [spec for spec in fitting if hint in spec.name.lower()] or fitting
        return fitting[0] if len(fitting) == 1 else None

    def _is_scores(self, spec: Spec) -> bool:
        is_discrete = self._actions.type != "continuous"
        return is_discrete and _is_float(spec) and math.prod(spec.shape) == sum(self._actions.sizes)


def _find_source(spec: Spec, inputs: Sequence[InputSpec], policy: Policy) -> InputSpec | None:
    """A policy need not take the mission or the action mask."""
    is_mask = spec.name == ACTION_MASK
    inputs = [source for source in inputs if (source.name == ACTION_MASK) == is_mask]
    input_count = sum(other.name != ACTION_MASK for other in policy.signature.inputs)
    is_single = input_count == sum(source.modality != "text" for source in inputs) == 1
    for source in inputs:
        has_name = is_single or spec.name in (source.name, *source.path[-1:])
        if has_name and np.can_cast(source.dtype, spec.dtype, "same_kind") and _is_reshapable(source.shape, spec.shape):
            return source
    return None


def _is_reshapable(source: tuple[int, ...], target: tuple[int, ...]) -> bool:
    """Shapes may differ by axes of length 1, or by flattening. An axis of −1 accepts any length."""
    if -1 in target:
        return len(source) == len(target) and all(size in (-1, n) for n, size in zip(source, target, strict=True))
    return [n for n in source if n != 1] == [n for n in target if n != 1] or target == (math.prod(source),)


def _conform_array(values: np.ndarray, spec: Spec) -> np.ndarray:
    values = values.astype(spec.dtype, copy=False)
    return values if -1 in spec.shape else values.reshape(len(values), *spec.shape)


def _is_float(spec: Spec) -> bool:
    return spec.dtype.startswith("float")


def _format_specs(specs: Sequence[Spec]) -> str:
    return ", ".join(map(str, specs))
