"""The interface that local and remote policies share."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from matchfit.errors import MatchfitError, RequestError
from matchfit.policy.action_mask import ACTION_MASK, validate_action_mask
from matchfit.policy.last_action import LAST_ACTION as LAST_ACTION
from matchfit.policy.last_action import get_state_spec, validate_actions
from matchfit.policy.prediction import convert_action, convert_observation
from matchfit.policy.signature import Signature, Tensors, convert_array, validate_rows, validate_tensors

FORMAT = 1  # The version of an exported agent's metadata.
METADATA_KEY = "matchfit"


class Closeable:
    def close(self) -> None:
        """Release this object's resources."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class Players(Closeable, ABC):
    """Independent sequences of one policy, each with its own recurrent state. Use from one thread at a time."""

    def __init__(self, policy: "Policy", count: int) -> None:
        if count < 1:
            raise MatchfitError(f"count must be at least 1, got {count}")
        self.signature, self.metadata, self.count = policy.signature, policy.metadata, count
        self._validate_inputs = policy.validate_inputs
        self._dtypes = {spec.name: spec.dtype for spec in self.signature.inputs}
        self._is_first = np.ones(count, bool)  # The rows whose next step begins an episode.

    def step(self, obs: ArrayLike | Mapping[str, ArrayLike], rows: ArrayLike | None = None) -> Tensors:
        """Advance sequences by one step, and return a dictionary of outputs with one row for each stepped sequence.

        Args:
            obs: The observations, batch first. For a model with several inputs, a dictionary keyed by input name.
                Values are converted to the model's types, and a value that its type cannot hold is an error.
            rows: The index of the sequence for each row of `obs`. By default, all sequences in order.
        """
        return self._step(*self._validate_step(obs, rows))

    def predict(self, observation: Any, action_mask: Any = None) -> Any:
        """Advance a single sequence by one step, and return the action in the form that the environment's `step` takes.

        Args:
            observation: One observation as the environment returns it, without a batch axis.
            action_mask: The legal actions, if the policy needs them and the observation does not contain them.
        """
        if self.count != 1:
            raise MatchfitError(f"predict plays one sequence, and these players have {self.count}; call step")
        inputs = convert_observation(self.signature, self.metadata, observation, action_mask)
        return convert_action(self.metadata, self.step(inputs))

    def _validate_step(self, obs: ArrayLike | Mapping[str, ArrayLike], rows: ArrayLike | None) -> tuple[Tensors, Any]:
        arrays = obs if isinstance(obs, Mapping) else {self.signature.inputs[0].name: obs}
        inputs = {name: convert_array(name, values, self._dtypes.get(name)) for name, values in arrays.items()}
        rows = None if rows is None else validate_rows(rows, self.count)
        return self._validate_inputs(inputs, self.count if rows is None else len(rows)), rows

    def took(self, actions: ArrayLike, rows: ArrayLike | None = None) -> None:
        """Report the actions that were taken after the last step, if they differ from the policy's.

        The report is ignored for a row that has been reset since that step, and by a model with no `last_action` state.

        Args:
            actions: One action for each reported sequence.
            rows: The index of the sequence for each action. By default, all sequences in order.
        """
        if spec := get_state_spec(self.signature):
            rows = np.arange(self.count) if rows is None else validate_rows(rows, self.count)
            actions = validate_actions(self.signature, spec, actions, len(rows))
            is_running = ~self._is_first[rows]
            self._report_actions(actions[is_running], rows[is_running])

    def reset(self, mask: ArrayLike | None = None) -> None:
        """Begin a new episode: the next step of these sequences starts from zero state.

        Args:
            mask: A boolean array with one value for each sequence. By default, all sequences are reset.
        """
        mask = np.ones(self.count, bool) if mask is None else np.asarray(mask)
        if mask.dtype != bool or mask.shape != (self.count,):
            raise RequestError(
                "INVALID_ARGUMENT", f"mask must be bool [{self.count}], got {mask.dtype} {list(mask.shape)}"
            )
        self._reset_rows(mask)
        self._is_first |= mask

    @abstractmethod
    def _step(self, inputs: Tensors, rows: np.ndarray | None) -> Tensors: ...

    @abstractmethod
    def _report_actions(self, actions: np.ndarray, rows: np.ndarray) -> None: ...

    @abstractmethod
    def _reset_rows(self, mask: np.ndarray) -> None: ...


class Policy(Closeable, ABC):
    """A local or remote model, as `matchfit.load` returns it."""

    name: str
    version: str  # A digest of the model's files.
    signature: Signature
    metadata: dict[str, Any]  # Empty for a model that matchfit did not export.
    batching: str  # Whether rows run as a batch or one at a time, and why.
    mask_group_offsets: list[int]  # The first column of each action group in `action_mask`. Empty without a mask.

    @abstractmethod
    def start(self, count: int = 1) -> Players:
        """Return `Players` whose sequences are each at the start of an episode.

        Args:
            count: The number of independent sequences.
        """

    def validate_inputs(self, inputs: Tensors, batch_size: int) -> Tensors:
        """Return `inputs` with shared values broadcast, or raise RequestError."""
        inputs = validate_tensors(self.signature.inputs, inputs, batch_size)
        if self.mask_group_offsets:
            validate_action_mask(inputs[ACTION_MASK], self.mask_group_offsets)
        return inputs

    def to_dict(self) -> dict[str, Any]:
        description = {"name": self.name, "version": self.version, "batching": self.batching}
        return description | self.signature.to_dict() | {"metadata": self.metadata}
