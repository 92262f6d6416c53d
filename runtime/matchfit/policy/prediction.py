"""Conversion between an environment's own observations and actions, and a policy's tensors.

An action layout describes an action space as JSON. It is `{"dict": {key: layout}}`, `{"tuple": [layout]}`, or a leaf
with `shape` and `dtype`, which for a `Box` also has the flattened `low` and `high`.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from matchfit.errors import MatchfitError
from matchfit.policy.action_mask import ACTION_MASK
from matchfit.policy.signature import Signature, Tensors

ActionLayout = dict[str, Any]


def encode_text(text: str, length: int) -> np.ndarray:
    """Return the UTF-8 bytes of `text`, padded with zeros to `length`."""
    if len(encoded := text.encode()) > length:
        raise MatchfitError(f"a text of {len(encoded)} bytes exceeds the limit of {length}; shorten it")
    return np.frombuffer(encoded.ljust(length, b"\0"), np.uint8)


def flatten_mask(mask: Any) -> np.ndarray:
    """Return one boolean vector for a mask that may be a tuple or dictionary with a part for each discrete choice."""
    parts = list(mask.values()) if isinstance(mask, Mapping) else mask
    if isinstance(parts, tuple | list) and not all(map(np.isscalar, parts)):
        return np.concatenate([flatten_mask(part) for part in parts])
    return np.asarray(parts, bool).ravel()


def to_env_actions(layout: ActionLayout, outputs: Tensors) -> Any:
    """Convert a batch of an agent's outputs to Gymnasium's batched form of the action space."""
    if "shape" in layout:
        return _cast_leaf(outputs["action"], layout)
    choices = outputs["action"].reshape(len(outputs["action"]), -1)
    remaining = {"choices": choices, "values": outputs.get("params", choices)}

    def fill_node(node: ActionLayout) -> Any:
        if "tuple" in node:
            return tuple(map(fill_node, node["tuple"]))
        if "dict" in node:
            return {key: fill_node(child) for key, child in node["dict"].items()}
        source, size = "values" if "low" in node else "choices", math.prod(node["shape"])
        columns, remaining[source] = remaining[source][:, :size], remaining[source][:, size:]
        return _cast_leaf(columns, node)

    return fill_node(layout)


def select_action(actions: Any, index: int) -> Any:
    """Return one environment's action from the result of `to_env_actions`."""
    if isinstance(actions, tuple):
        return tuple(select_action(child, index) for child in actions)
    if isinstance(actions, dict):
        return {key: select_action(child, index) for key, child in actions.items()}
    return actions[index]


def convert_observation(signature: Signature, metadata: dict[str, Any], observation: Any, action_mask: Any) -> Tensors:
    """Return a batch of one for each of the policy's inputs, from one observation as the environment returns it."""
    inputs = {}
    for spec in signature.inputs:
        if spec.name == ACTION_MASK and action_mask is not None:
            value = action_mask
        else:
            value = _find_value(observation, spec.name, metadata.get("input_paths", {}).get(spec.name))
        if spec.name == ACTION_MASK and spec.dtype == "bool":
            value = flatten_mask(value)
        inputs[spec.name] = np.asarray(encode_text(value, *spec.shape) if isinstance(value, str) else value)[None]
    if action_mask is not None and ACTION_MASK not in inputs:
        raise MatchfitError("this policy has no input action_mask, so it cannot obey one; train it on the masked task")
    return inputs


def convert_action(metadata: dict[str, Any], outputs: Tensors) -> Any:
    """Return what the environment's `step` takes, from outputs for a batch of one."""
    if "action" not in outputs:
        raise MatchfitError(f"predict needs an output named action, and the policy has {list(outputs)}; call step")
    if layout := metadata.get("action_layout"):
        return select_action(to_env_actions(layout, outputs), 0)
    if "params" not in outputs:
        return outputs["action"][0]
    if "matchfit/HFO-" in metadata.get("env", ""):
        action, params = outputs["action"][0], outputs["params"][0]
        action_names = metadata.get("env_settings", {}).get("actions", "low")
        if action_names == "low":
            return {"action": action, "params": params}
        if action_names == "low catch":
            return action, tuple(np.split(params, [2, 3, 4, 6]))
    raise MatchfitError("this agent does not record how its parameters are nested; call step, or resume its run once")


def _find_value(observation: Any, name: str, path: list[Any] | None) -> Any:
    if path is None and isinstance(observation, Mapping):  # The file does not record paths.
        keys = (name, name.removesuffix("_obs"), "image" if name == "obs" else name)
        path = [next((key for key in keys if key in observation), name)]
    if name == ACTION_MASK and not path:
        raise MatchfitError("this policy needs the legal actions; call predict(observation, action_mask)")
    try:
        for key in path or ():
            observation = observation[key]
    except (KeyError, IndexError, TypeError):
        raise MatchfitError(f"the observation has no entry {path} for the input {name}") from None
    return observation


def _cast_leaf(values: np.ndarray, leaf: ActionLayout) -> np.ndarray:
    if "low" in leaf and values.dtype != leaf["dtype"]:  # Rounding may move a value past its bound.
        values = values.reshape(len(values), -1).astype(float)
        values = (values if np.dtype(leaf["dtype"]).kind == "f" else np.rint(values)).clip(leaf["low"], leaf["high"])
    return values.reshape(len(values), *leaf["shape"]).astype(leaf["dtype"], copy=False)
