"""Sequences of the Open Inference protocol, whose state is in this process or in a state store."""

import asyncio
import time
import weakref
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from matchfit.errors import RequestError
from matchfit.policy.last_action import get_state_spec, split_report, validate_actions
from matchfit.policy.signature import Tensors, count_bytes, get_batch_size
from matchfit.serving.batcher import Batcher
from matchfit.serving.inference import InferRequest, validate_output_names
from matchfit.serving.repository import ModelRepository
from matchfit.serving.sessions import StateLimiter, StateReservation

if TYPE_CHECKING:
    from matchfit.serving.state_store import StateStore, StoredSequence

SequenceKey = tuple[str, int | str]  # The model's name and the sequence ID.


@dataclass(slots=True)
class _LocalSequence:
    batcher: Batcher
    batch_size: int
    reservation: StateReservation
    state: Tensors = field(default_factory=dict)
    step_index: int = 0  # The index of the last applied step.
    outputs: Tensors = field(default_factory=dict)  # That step's outputs, if it had a `sequence_step`.
    last_used_time: float = 0.0


class SequenceTable:
    def __init__(self, repository: ModelRepository, limiter: StateLimiter, store: "StateStore | None") -> None:
        self._repository, self._limiter, self._store = repository, limiter, store
        self.local_sequences: dict[SequenceKey, _LocalSequence] = {}
        self._locks = weakref.WeakValueDictionary[SequenceKey, asyncio.Lock]()

    async def step(self, request: InferRequest) -> Tensors:
        """Apply one step. The lock is fair, so the steps of one sequence run in their order of arrival."""
        if len(str(request.sequence_id)) > 256:
            raise RequestError("INVALID_ARGUMENT", "sequence_id must have at most 256 characters")
        if request.sequence_start and request.sequence_step:
            message = f"sequence_step must be 0 with sequence_start, got {request.sequence_step}"
            raise RequestError("INVALID_ARGUMENT", message)
        key = request.model, request.sequence_id
        async with self._locks.setdefault(key, asyncio.Lock()):
            return await (self._step_stored(self._store, request) if self._store else self._step_local(key, request))

    def expire_sequences(self, oldest_time: float) -> None:
        """End the local sequences that have been idle since before `oldest_time`."""
        for key, sequence in list(self.local_sequences.items()):
            if sequence.last_used_time < oldest_time and key not in self._locks:
                self._end_sequence(key)

    async def _step_local(self, key: SequenceKey, request: InferRequest) -> Tensors:
        if request.sequence_start:
            batcher = self._repository.get_batcher(request.model)
            batch_size = get_batch_size(batcher.signature.inputs, request.inputs)
            sequence = _LocalSequence(batcher, batch_size, StateReservation(self._limiter, batch_size))
        elif key not in self.local_sequences:
            raise _make_missing_error(request)
        elif _is_repeated(request, sequence := self.local_sequences[key]):
            return sequence.outputs
        try:
            if request.sequence_start:
                sequence.state = sequence.reservation.allocate_state(sequence.batcher)
            outputs, state = await _run_step(sequence.batcher, request, sequence.state, sequence.batch_size)
        except BaseException:
            if request.sequence_start:  # An earlier episode with this ID continues.
                sequence.reservation.close()
            raise
        finally:
            sequence.last_used_time = time.monotonic()
        if request.sequence_start:
            self._end_sequence(key)
            self.local_sequences[key] = sequence
        else:
            sequence.step_index += 1
        previous_bytes = count_bytes(sequence.state) + count_bytes(sequence.outputs)
        for name, array in sequence.state.items():  # These are copies, since a view would keep its batch alive.
            array[...] = state[name]
        sequence.outputs = {} if request.sequence_step is None else {name: a.copy() for name, a in outputs.items()}
        sequence.reservation.adjust_bytes(count_bytes(sequence.state) + count_bytes(sequence.outputs) - previous_bytes)
        if request.sequence_end:
            self._end_sequence(key)
        return outputs

    def _end_sequence(self, key: SequenceKey) -> None:
        if sequence := self.local_sequences.pop(key, None):
            sequence.reservation.close()

    async def _step_stored(self, store: "StateStore", request: InferRequest) -> Tensors:
        if request.sequence_start:
            batcher, previous = self._repository.get_batcher(request.model), None
            batcher.signature.validate_fixed_state_size()
            batch_size = get_batch_size(batcher.signature.inputs, request.inputs)
            state = batcher.signature.broadcast_initial_state(batch_size)
        else:
            previous = await store.load_sequence(request)
            if previous and _is_repeated(request, previous):
                return previous.outputs
            if not (previous and previous.state):
                raise _make_missing_error(request)
            batcher, state = self._repository.get_batcher(request.model, previous.version), previous.state
            batch_size = len(next(iter(state.values())))
        outputs, state = await _run_step(batcher, request, state, batch_size)
        await store.commit_step(request, previous, batcher.version, state, outputs)
        return outputs


async def _run_step(
    batcher: Batcher, request: InferRequest, state: Tensors, batch_size: int
) -> tuple[Tensors, Tensors]:
    signature = batcher.signature
    validate_output_names(request, signature)
    inputs, actions = split_report(signature, request.inputs)
    inputs = batcher.policy.validate_inputs(inputs, batch_size)
    if actions is not None and not request.sequence_start and (spec := get_state_spec(signature)):
        state = state | {spec.name: validate_actions(signature, spec, actions, batch_size)}
    return await batcher.submit_step(inputs, state, batch_size, request.as_text)


def _is_repeated(request: InferRequest, sequence: "_LocalSequence | StoredSequence") -> bool:
    """Return whether `request` retries the last applied step. Raises RequestError if it is out of order."""
    if request.sequence_step is None or request.sequence_step == sequence.step_index + 1:
        return False
    has_outputs = sequence.outputs and sequence.outputs.keys() >= set(request.output_names)
    if request.sequence_step == sequence.step_index and has_outputs:
        return True
    raise RequestError("ABORTED", f"sequence_step must be {sequence.step_index + 1}, got {request.sequence_step}")


def _make_missing_error(request: InferRequest) -> RequestError:
    message = f"sequence {request.sequence_id} of {request.model} has ended, expired or never begun"
    return RequestError("INVALID_ARGUMENT", f"{message}; send sequence_start")
