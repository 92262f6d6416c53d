"""The engine, which owns the models, the recurrent state and the metrics.

Only the main process has one. Worker processes call it through workers.py, so all arguments and results are plain data.
"""

import asyncio
import time
from collections.abc import Mapping, Sequence
from typing import Any

from prometheus_client import generate_latest

from matchfit.errors import RequestError
from matchfit.policy.last_action import split_report
from matchfit.policy.signature import Signature, Tensors, get_batch_size, validate_tensors
from matchfit.serving.batcher import Scheduler
from matchfit.serving.inference import InferRequest, validate_output_names, validate_version
from matchfit.serving.limits import Limits
from matchfit.serving.memory import MemoryLimiter
from matchfit.serving.metrics import Metrics
from matchfit.serving.repository import ModelRepository
from matchfit.serving.sequences import SequenceTable
from matchfit.serving.sessions import Session, StateLimiter

StreamId = tuple[int, int]  # The worker's index, and a number that is unique in that worker.


class Engine:
    def __init__(
        self,
        sources: Sequence[str],
        device: str,
        pairs: Mapping[str, str],
        limits: Limits,
        limiter: MemoryLimiter,
        state_store_url: str | None = None,
    ) -> None:
        self.store = None
        if state_store_url:
            from matchfit.serving.state_store import StateStore  # redis is slow to import.

            self.store = StateStore(state_store_url, limits.idle_timeout_seconds)
        self._limits, self._metrics = limits, Metrics()
        scheduler = Scheduler(limiter, limits.max_queued_rows)
        self.repository = ModelRepository(sources, device, pairs, limits, self._metrics, scheduler)
        self.state_limiter = StateLimiter(limits.max_sequences, scheduler)
        self.sequences = SequenceTable(self.repository, self.state_limiter, self.store)
        self._sessions: dict[StreamId, Session] = {}
        self._metrics.sequences.set_function(lambda: self.state_limiter.sequence_count)
        self._metrics.queued_rows.set_function(lambda: scheduler.queued_rows)
        self._metrics.used_bytes.set_function(limiter.used_bytes.get_total)

    async def describe_models(self, name: str) -> list[dict[str, Any]]:
        batchers = [self.repository.get_batcher(name)] if name else self.repository.models.values()
        return [batcher.policy.to_dict() for batcher in batchers]

    async def get_signature(self, name: str) -> Signature:
        return self.repository.get_batcher(name).signature

    async def step_with_state(
        self, name: str, version: str, inputs: Tensors, state: Tensors, as_text: bool
    ) -> tuple[str, Tensors, Tensors]:
        """Run a step whose state the client carries. Return the model's version, the outputs and the next state."""
        batcher = self.repository.get_batcher(name, version)
        signature = batcher.signature
        signature.validate_fixed_state_size()
        inputs = batcher.policy.validate_inputs(inputs, batch_size := get_batch_size(signature.inputs, inputs))
        if state:
            validate_tensors(signature.state, state, batch_size)
        state = state or signature.broadcast_initial_state(batch_size)
        return batcher.version, *await batcher.submit_step(inputs, state, batch_size, as_text)

    async def run_inference(self, request: InferRequest) -> Tensors:
        validate_version(request.version)
        # A running sequence continues on its version, even if the model is now unloaded or stateless.
        current = self.repository.models.get(request.model)
        is_local = (request.model, request.sequence_id) in self.sequences.local_sequences
        is_running = request.sequence_id and not request.sequence_start and (is_local or (self.store and not current))
        if is_running or (batcher := self.repository.get_batcher(request.model)).signature.state:
            if not request.sequence_id:
                message = f"{request.model} has recurrent state; give a sequence_id that is not zero or empty"
                raise RequestError("INVALID_ARGUMENT", message)
            outputs = await self.sequences.step(request)
        else:
            validate_output_names(request, batcher.signature)
            batch_size = get_batch_size(batcher.signature.inputs, request.inputs)
            inputs = batcher.policy.validate_inputs(split_report(batcher.signature, request.inputs)[0], batch_size)
            outputs, _ = await batcher.submit_step(inputs, {}, batch_size, request.as_text)
        return {name: outputs[name] for name in request.output_names} or outputs

    async def open_stream(self, stream_id: StreamId, name: str, count: int) -> None:
        self._sessions[stream_id] = Session(name, count, self.repository, self.state_limiter)

    async def step_stream(
        self, stream_id: StreamId, inputs: Tensors, rows: list[int], resets: list[int], last_action_rows: list[int]
    ) -> tuple[Tensors, bool]:
        """Return the outputs, and whether the stream is stateless."""
        session = self._sessions[stream_id]
        if session.is_stateless or len(resets) == session.count:
            self.state_limiter.validate_not_draining()  # No episode is running, so the client can change replicas.
        return await session.step(inputs, rows, resets, last_action_rows), session.is_stateless

    async def close_streams(self, worker_index: int, number: int | None = None) -> None:
        """Close one stream of a worker, or all of them."""
        keys = [key for key in self._sessions if key[0] == worker_index] if number is None else [(worker_index, number)]
        for key in keys:
            if session := self._sessions.pop(key, None):
                session.reservation.close()

    async def count_error(self, status: str) -> None:
        self._metrics.errors.labels(status).inc()

    async def render_metrics(self) -> bytes:
        return generate_latest(self._metrics.registry)

    async def expire_sequences(self) -> None:
        timeout_seconds = self._limits.idle_timeout_seconds
        interval_seconds = min(5.0, timeout_seconds / 4)
        while True:
            start_time = time.monotonic()
            await asyncio.sleep(interval_seconds)
            if time.monotonic() - start_time < 2 * interval_seconds:  # After a stall, steps may wait in the sockets.
                self.sequences.expire_sequences(start_time + interval_seconds - timeout_seconds)
