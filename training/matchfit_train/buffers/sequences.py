"""Training batches of fixed-length sequences, for truncated backpropagation through time."""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from matchfit_train.buffers.rollout import Rollout
from matchfit_train.tensors import TensorDict, map_tensors, zero_rows


class SequenceBatch(NamedTuple):
    """N sequences of L consecutive steps. L is 1 for a network without recurrent state."""

    observations: TensorDict  # [L, N, ...]
    fields: TensorDict  # [L, N, ...], including "is_first".
    state: TensorDict  # [N, ...]: the recurrent state before each sequence.

    @classmethod
    def from_rollout(cls, rollout: Rollout, fields: TensorDict, length: int) -> Self:
        """Copy the rollout's observations and `fields`, cut into sequences of `length` steps."""

        def split_time(tensor: Tensor) -> Tensor:
            sequences = tensor.unflatten(0, (-1, length)).transpose(0, 1)
            return sequences.clone(memory_format=torch.contiguous_format).flatten(1, 2)

        state = {
            name: torch.cat([initial, rollout.states[name][length - 1 : -1 : length].flatten(0, 1)])
            for name, initial in rollout.initial_state.items()
        }
        observations, fields = map_tensors(split_time, (rollout.observations, fields | {"is_first": rollout.is_first}))
        return cls(observations, fields, zero_rows(state, fields["is_first"][0]))

    @property
    def sequence_count(self) -> int:
        return self.fields["is_first"].shape[1]

    def select_sequences(self, indices: Tensor) -> "SequenceBatch":
        observations, fields = map_tensors(lambda tensor: tensor.index_select(1, indices), self[:2])
        return SequenceBatch(observations, fields, map_tensors(lambda row: row.index_select(0, indices), self.state))
