"""The recurrent state that this server holds: its accounting, and the sequences of a `Play` stream."""

from collections.abc import Sequence

import numpy as np

from matchfit.errors import RequestError
from matchfit.policy.device_runner import SLOT
from matchfit.policy.last_action import get_state_spec, split_report, validate_actions
from matchfit.policy.signature import Tensors, count_bytes, group_rows, merge_rows, select_rows, validate_rows
from matchfit.serving.batcher import Batcher, Scheduler
from matchfit.serving.memory import MemoryReservation
from matchfit.serving.repository import ModelRepository

_SESSION_BYTES = 4096  # Python's objects.


class StateLimiter:
    """Limits the number of sequences in this server."""

    def __init__(self, max_sequences: int, scheduler: Scheduler) -> None:
        self.max_sequences, self.scheduler = max_sequences, scheduler
        self.sequence_count, self.is_draining = 0, False

    def validate_not_draining(self) -> None:
        if self.is_draining:
            raise RequestError("UNAVAILABLE", "the server is shutting down")


class StateReservation(MemoryReservation):
    """The right to hold the state of `count` sequences, until `close`."""

    def __init__(self, limiter: StateLimiter, count: int) -> None:
        limiter.validate_not_draining()
        if limiter.sequence_count + count > limiter.max_sequences:
            message = f"the server holds at most {limiter.max_sequences} sequences; end some, or raise --max-memories"
            raise RequestError("RESOURCE_EXHAUSTED", message)
        super().__init__(limiter.scheduler.limiter, is_long_lived=True)
        self.reserve_bytes(_SESSION_BYTES + 8 * count)
        self._state_limiter, self._count = limiter, count
        limiter.sequence_count += count

    def allocate_state(self, batcher: Batcher) -> Tensors:
        """Return the initial state for `batcher`'s model, which is on the GPU if possible."""
        self.reserve_bytes(size := self._count * sum(spec.row_bytes for spec in batcher.signature.state))
        runner = batcher.policy.device_runner
        state = (runner and runner.allocate_state(self._count)) or batcher.signature.make_initial_state(self._count)
        self.adjust_bytes(count_bytes(state) - size)
        return state

    def close(self) -> None:
        self._state_limiter.sequence_count -= self._count
        self._count = 0
        super().close()


class Session:
    """The sequences of one stream. Each episode runs on the model version that was current when it began."""

    def __init__(self, name: str, count: int, repository: ModelRepository, limiter: StateLimiter) -> None:
        batcher = repository.get_batcher(name)
        if count < 1:
            raise RequestError("INVALID_ARGUMENT", "the first request must set memories to at least 1, got 0")
        self.count, self.reservation = count, StateReservation(limiter, count)
        self._name, self._repository, self._scheduler = name, repository, limiter.scheduler
        self._batchers = np.full(count, batcher, object)  # The version of each sequence.
        self._states: dict[Batcher, Tensors] = {}  # For each version in use, arrays with `count` rows.

    @property
    def is_stateless(self) -> bool:
        return not any(self._states.values())

    async def step(
        self, inputs: Tensors, rows: Sequence[int], resets: Sequence[int], last_action_rows: Sequence[int]
    ) -> Tensors:
        """Apply a `PlayRequest`, whose fields policy.proto describes. An error changes no sequence."""
        indices = validate_rows(rows, self.count) if rows else np.arange(self.count)
        self._scheduler.validate_capacity(len(indices))
        is_first = np.zeros(len(indices), bool)
        if resets:
            is_first = np.isin(indices, self._validate_subset(resets, indices, "resets"))
        reported = self._validate_subset(last_action_rows, indices, "last_action_rows") if last_action_rows else None
        batchers = self._batchers[indices]
        if resets or self.is_stateless:
            batchers[is_first | self.is_stateless] = self._repository.get_batcher(self._name)
        parts = []
        for batcher, positions in group_rows(batchers):
            observations, actions = split_report(batcher.signature, inputs)
            if actions is None and reported is not None:
                raise RequestError("INVALID_ARGUMENT", "last_action_rows is set, but the inputs have no last_action")
            observations = batcher.policy.validate_inputs(observations, len(indices))
            if batcher not in self._states:
                self._states[batcher] = self.reservation.allocate_state(batcher)
            state = self._states[batcher]
            if actions is not None and (spec := get_state_spec(batcher.signature)):
                targets, state = indices if reported is None else reported, state | {spec.name: state[spec.name].copy()}
                state[spec.name][targets] = validate_actions(batcher.signature, spec, actions, len(targets))
            group = indices[positions]
            state = select_rows(state, group)
            for name in state.keys() - {SLOT} if resets else ():
                state[name][is_first[positions]] = 0
            result = await batcher.submit_step(select_rows(observations, positions), state, len(group))
            parts.append((batcher, positions, result))
        outputs = merge_rows([(positions, result[0]) for _, positions, result in parts])
        for batcher, positions, (_, state) in parts:
            self._write_state(self._states[batcher], indices[positions], state)
        self._batchers[indices] = batchers
        for batcher in self._states.keys() - set(self._batchers) if len(self._states) > 1 else ():
            self.reservation.adjust_bytes(-count_bytes(self._states.pop(batcher)))
        return outputs

    def _write_state(self, destination: Tensors, rows: np.ndarray, state: Tensors) -> None:
        for name, array in destination.items():
            if array.dtype.hasobject:  # The state changes size.
                self.reservation.adjust_bytes(count_bytes({name: state[name]}) - count_bytes({name: array[rows]}))
            array[rows] = state[name]

    def _validate_subset(self, rows: Sequence[int], stepped: np.ndarray, name: str) -> np.ndarray:
        indices = validate_rows(rows, self.count, name)
        if len(stepped) < self.count and not np.isin(indices, stepped).all():
            raise RequestError("INVALID_ARGUMENT", f"{name} must be a subset of rows, got {indices[:20].tolist()}")
        return indices
