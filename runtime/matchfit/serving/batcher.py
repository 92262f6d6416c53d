"""Batching of the steps of many clients.

grpcio delivers calls one at a time, so a busy model waits briefly until a target number of steps is queued. The target
grows while it is met and falls when the wait times out, so it stays at 1 for one client. An idle model never waits.
"""

import asyncio
import itertools
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from matchfit.errors import RequestError
from matchfit.policy.local import RUN_BYTES, OnnxPolicy
from matchfit.policy.signature import Tensors, concatenate_tensors, select_rows
from matchfit.serving.memory import MemoryLimiter, MemoryReservation, result_bytes
from matchfit.serving.metrics import Metrics
from matchfit.system.cpus import count_usable_cpus

StepResult = tuple[Tensors, Tensors]  # The outputs and the next state.
_MAX_BATCH_ROWS = 512  # No further step joins a batch of this size.
_MAX_BATCH_SECONDS = 0.5  # A running batch cannot be cancelled, so this bounds the time spent on expired steps.
_MAX_DELAY_SECONDS = 0.005
_MAX_INLINE_SECONDS = 0.005  # A longer batch runs in a thread, so that it does not block the event loop.
# Outputs are copied from a batch into a reply. In a text reply, each number is first a Python object.
_OUTPUT_COPIES, _TEXT_OUTPUT_COPIES = 3, 20


class Scheduler:
    """The queue limit and the threads that all batchers share."""

    def __init__(self, limiter: MemoryLimiter, max_queued_rows: int) -> None:
        self.limiter, self.max_queued_rows, self.queued_rows = limiter, max_queued_rows, 0
        self.cpu_count = count_usable_cpus()
        self.cpu_executor = ThreadPoolExecutor(self.cpu_count + 2)  # One slow model leaves threads for the others.
        self.gpu_executor = ThreadPoolExecutor(1)  # A CUDA graph belongs to the thread that captured it.

    def validate_capacity(self, batch_size: int) -> None:
        if self.queued_rows + batch_size > self.max_queued_rows:
            remedy = "send fewer rows" if batch_size > self.max_queued_rows else "retry later"
            raise RequestError("RESOURCE_EXHAUSTED", f"the server queues at most {self.max_queued_rows} rows; {remedy}")


class _Job(NamedTuple):
    inputs: Tensors
    state: Tensors
    batch_size: int
    cost: int  # The bytes of intermediate tensors, as a proxy for run time.
    future: asyncio.Future[StepResult | RequestError]


class Batcher:
    """The queue of one version of one model."""

    def __init__(self, policy: OnnxPolicy, scheduler: Scheduler, metrics: Metrics) -> None:
        self.name, self.version, self.signature = policy.name, policy.version, policy.signature
        self.weight_bytes = policy.weight_bytes
        self.last_used_time = 0.0
        self._policy: OnnxPolicy | None = policy
        self._scheduler = scheduler
        self._row_metric = metrics.batch_rows.labels(policy.name)
        self._seconds_metric = metrics.batch_seconds.labels(policy.name)
        self._queue: dict[asyncio.Future, _Job] = {}  # In order of arrival.
        self._last_cost, self._last_seconds = 1, 1.0
        # The number of further batches that may start. A batch that already uses every core, or the GPU, runs alone.
        runs_alone = policy.device == "cuda" or (policy.thread_count > 1 and policy.is_batched)
        self._idle_runners = 1 if runs_alone else scheduler.cpu_count
        self._is_scheduled, self._target_steps = False, 1.0
        self._timer: asyncio.TimerHandle | None = None

    @property
    def policy(self) -> OnnxPolicy:
        if not self._policy:
            raise make_version_error(self.name, self.version)
        return self._policy

    def close(self) -> None:
        """Reject further steps, and release the model once the queued ones have run."""
        self._policy = None

    async def submit_step(self, inputs: Tensors, state: Tensors, batch_size: int, as_text: bool = False) -> StepResult:
        """Run one validated step. Cancellation removes it from the queue. `as_text` is true for a JSON reply."""
        policy, scheduler = self.policy, self._scheduler
        scheduler.validate_capacity(batch_size)
        input_bytes, output_bytes, cost = policy.estimate_row_bytes(inputs | state, batch_size)
        output_bytes *= _TEXT_OUTPUT_COPIES if as_text else _OUTPUT_COPIES
        reservation = MemoryReservation(scheduler.limiter)
        reservation.reserve_bytes(batch_size * (input_bytes + output_bytes) + max(0, cost - RUN_BYTES))
        scheduler.queued_rows += batch_size
        future = asyncio.get_running_loop().create_future()
        self._queue[future] = _Job(inputs, state, batch_size, batch_size * cost, future)
        self._schedule_batch(policy)
        try:
            result = await future
        finally:
            self._queue.pop(future, None)
            scheduler.queued_rows -= batch_size
            reservation.close()
        if isinstance(result, RequestError):  # Raising this instance would make a reference cycle through `future`.
            raise RequestError(result.status, str(result))
        result_bytes.set(result_bytes.get() + batch_size * output_bytes)
        return result

    def _schedule_batch(self, policy: OnnxPolicy) -> None:
        if not self._queue or not self._idle_runners or self._is_scheduled:
            return
        loop = asyncio.get_running_loop()
        is_idle = time.monotonic() - self.last_used_time > _MAX_DELAY_SECONDS
        if len(self._queue) >= int(self._target_steps) or (is_idle and not self._timer):
            self._is_scheduled = True
            loop.call_soon(self._start_batch, policy)
        elif not self._timer:
            self._timer = loop.call_later(_MAX_DELAY_SECONDS, self._start_batch, policy)

    def _start_batch(self, policy: OnnxPolicy) -> None:
        if len(self._queue) >= int(self._target_steps):
            self._target_steps *= 1.02 if self._target_steps >= 2 else 1.004
        elif self._timer:  # The decrease is gradual, since the end of every burst of steps times out.
            self._target_steps = max(len(self._queue), 0.9 * self._target_steps if self._target_steps > 2.2 else 1)
        if self._timer:
            self._timer.cancel()
        self._is_scheduled, self._timer = False, None
        if not self._idle_runners or not (jobs := self._take_jobs(policy)):
            return
        self._idle_runners -= 1
        self.last_used_time = time.monotonic()
        is_short = self._estimate_seconds(sum(job.cost for job in jobs)) < _MAX_INLINE_SECONDS
        if is_short and policy.device == "cpu" and not policy.has_loops:
            return self._finish_batch(policy, jobs, self._run_batch(policy, jobs))
        executor = self._scheduler.cpu_executor if policy.device == "cpu" else self._scheduler.gpu_executor
        running = asyncio.get_running_loop().run_in_executor(executor, self._run_batch, policy, jobs)
        running.add_done_callback(lambda done: self._finish_batch(policy, jobs, done.result()))
        self._schedule_batch(policy)

    def _estimate_seconds(self, cost: int) -> float:
        return self._last_seconds * max(1, cost / self._last_cost)

    def _take_jobs(self, policy: OnnxPolicy) -> list[_Job]:
        """Remove the next batch from the queue. Steps that run row by row share a batch only if it is short."""
        max_seconds = _MAX_BATCH_SECONDS if policy.is_batched else 0 if policy.has_loops else _MAX_INLINE_SECONDS
        jobs: list[_Job] = []
        batch_size = cost = 0
        for job in self._queue.values():
            batch_size, cost = batch_size + job.batch_size, cost + job.cost
            is_too_large = policy.device == "cpu" and (batch_size > _MAX_BATCH_ROWS or cost > RUN_BYTES)
            if jobs and (is_too_large or self._estimate_seconds(cost) > max_seconds):
                break
            jobs.append(job)
        for job in jobs:
            del self._queue[job.future]
        return jobs

    def _run_batch(self, policy: OnnxPolicy, jobs: list[_Job]) -> list[StepResult | RequestError]:
        start_time, start_cpu_time = time.monotonic(), time.thread_time()
        groups: dict[object, list[int]] = {}  # Only steps with the same shapes and kind of state are concatenated.
        for index, job in enumerate(jobs):
            shapes = policy.has_dynamic_axes and tuple(job.inputs[name].shape[1:] for name in sorted(job.inputs))
            groups.setdefault((shapes, frozenset(job.state)) if policy.is_batched else index, []).append(index)
        results: dict[int, StepResult | RequestError] = {}
        for indices in groups.values():
            results.update(zip(indices, self._run_group(policy, [jobs[index] for index in indices]), strict=True))
        seconds = time.monotonic() - start_time
        self._seconds_metric.observe(seconds)
        self._last_cost = sum(job.cost for job in jobs)
        # CPU time excludes waits for the GIL and for a core.
        self._last_seconds = time.thread_time() - start_cpu_time if policy.device == "cpu" else seconds
        return [results[index] for index in range(len(jobs))]

    def _run_group(self, policy: OnnxPolicy, jobs: list[_Job]) -> list[StepResult | RequestError]:
        try:
            outputs, state = policy.run(
                concatenate_tensors([job.inputs for job in jobs]), concatenate_tensors([job.state for job in jobs])
            )
        except RequestError as error:  # Run each step alone, so that only the invalid one fails.
            if len(jobs) == 1:
                return [RequestError(error.status, str(error))]  # A copy has no traceback to keep the tensors alive.
            return [self._run_group(policy, [job])[0] for job in jobs]
        offsets = [0, *itertools.accumulate(job.batch_size for job in jobs)]
        self._row_metric.observe(offsets[-1])
        if len(jobs) == 1:
            return [(outputs, state)]
        slices = itertools.starmap(slice, itertools.pairwise(offsets))
        return [(select_rows(outputs, rows), select_rows(state, rows)) for rows in slices]

    def _finish_batch(self, policy: OnnxPolicy, jobs: list[_Job], results: list[StepResult | RequestError]) -> None:
        self._idle_runners += 1
        self.last_used_time = time.monotonic()
        for job, result in zip(jobs, results, strict=True):
            if not job.future.cancelled():
                job.future.set_result(result)
        self._schedule_batch(policy)


def make_version_error(name: str, version: str) -> RequestError:
    message = f"this server has no version {version[:40]} of {name[:80]}; reset the episode"
    return RequestError("FAILED_PRECONDITION", message)
