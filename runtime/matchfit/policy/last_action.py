"""Reports of the actions that a caller took in place of the policy's, for agents that keep their last action."""

import numpy as np
from numpy.typing import ArrayLike

from matchfit.errors import RequestError
from matchfit.policy.signature import Signature, Spec, Tensors, convert_array, validate_tensors

LAST_ACTION = "last_action"  # The state in which an agent with odometry keeps its previous action.
LAST_ACTION_STATE = f"{LAST_ACTION}_in"


def get_state_spec(signature: Signature) -> Spec | None:
    """Return the state that a report overwrites, or None if the model has none and so ignores reports."""
    return next((spec for spec in signature.state if spec.name == LAST_ACTION_STATE), None)


def get_report_name(signature: Signature) -> str:
    """Return the name of a report among a request's inputs. An observation called `last_action` keeps that name."""
    return LAST_ACTION_STATE if any(spec.name == LAST_ACTION for spec in signature.inputs) else LAST_ACTION


def split_report(signature: Signature, inputs: Tensors) -> tuple[Tensors, np.ndarray | None]:
    """Return a request's inputs without the reported actions, and those actions if there are any."""
    if len(inputs) <= len(signature.inputs) or (name := get_report_name(signature)) not in inputs:
        return inputs, None
    return {key: array for key, array in inputs.items() if key != name}, inputs[name]


def validate_actions(signature: Signature, spec: Spec, actions: ArrayLike, row_count: int) -> np.ndarray:
    """Return `actions` as `row_count` rows of the state `spec`. A discrete action must be an index of `logits`."""
    array = convert_array(LAST_ACTION, actions, spec.dtype)
    validate_tensors([Spec(LAST_ACTION, spec.dtype, spec.shape)], {LAST_ACTION: array}, row_count)
    logits_shape = next((output.shape for output in signature.outputs if output.name == "logits"), ())
    if array.ndim == 1 and array.dtype.kind in "iu" and len(logits_shape) == 1 and logits_shape[0] > 0:
        invalid = array[(array < 0) | (array >= logits_shape[0])]
        if invalid.size:
            raise RequestError(
                "INVALID_ARGUMENT", f"{LAST_ACTION} must be in [0, {logits_shape[0] - 1}], got {invalid[0]}"
            )
    return array
