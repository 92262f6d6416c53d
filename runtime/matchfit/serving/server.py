"""The main process: it loads the models, starts the frontends, and drains on a signal."""

import asyncio
import logging
import mmap
import os
import signal
import socket
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress

import uvloop

from matchfit.errors import MatchfitError
from matchfit.serving.access import Access
from matchfit.serving.engine import Engine
from matchfit.serving.frontend import Frontend
from matchfit.serving.limits import Limits
from matchfit.serving.memory import MemoryLimiter, make_counters
from matchfit.serving.workers import Peer
from matchfit.system.cpus import count_usable_cpus
from matchfit.system.processes import ProcessGroup

log = logging.getLogger(__name__)

_MAX_DEFAULT_WORKERS = 4  # Each worker takes about 70 MB, and with more of them the engine is the bottleneck.


def serve(
    sources: Sequence[str],
    access: Access,
    limits: Limits,
    device: str,
    pairs: Mapping[str, str],
    worker_count: int | None,
    state_store_url: str | None,
) -> None:
    """Serve until SIGINT or SIGTERM. `worker_count` includes this process."""
    access = access.resolve_host()
    if sys.platform != "linux" and (worker_count or 1) > 1:
        raise MatchfitError(f"--workers must be 1 on this system, got {worker_count}; only Linux balances a port")
    worker_count = worker_count or (min(count_usable_cpus(), _MAX_DEFAULT_WORKERS) if sys.platform == "linux" else 1)
    with ExitStack() as cleanup:
        server = _Server(access, limits, worker_count, cleanup)  # The workers start while the models load.
        limiter = MemoryLimiter(limits.max_megabytes << 20, make_counters(server.counters, 0)[0])
        uvloop.run(server.run(Engine(sources, device, pairs, limits, limiter, state_store_url)))


class _Server:
    def __init__(self, access: Access, limits: Limits, worker_count: int, cleanup: ExitStack) -> None:
        self._access, self._limits = access, limits
        self._counters_descriptor = -1  # Anonymous memory, if no other process needs it.
        self._sockets: dict[int, socket.socket] = {}
        self._frontends: dict[int, Frontend] = {}
        self._is_stopping = asyncio.Event()
        if worker_count > 1:
            self._counters_descriptor = os.memfd_create("matchfit-counters")
            os.ftruncate(self._counters_descriptor, 16 * worker_count)
            self._processes = ProcessGroup()
            cleanup.callback(self._processes.close)
            cleanup.callback(self._disconnect_workers)
        self.counters = memoryview(mmap.mmap(self._counters_descriptor, 16 * worker_count))
        for index in range(1, worker_count):
            self._spawn_worker(index)

    async def run(self, engine: Engine) -> None:
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(signal_number, self._is_stopping.set)
        if engine.store:
            await engine.store.log_if_unreachable()
        self._access = self._access.resolve_ports()
        self._frontends[0] = Frontend(engine, self.counters, 0)
        try:
            await self._frontends[0].start(self._access, self._limits, bool(self._sockets))
            peers = await asyncio.gather(*(self._connect_worker(engine, index) for index in self._sockets))
            self._access.log_addresses()
            async with asyncio.TaskGroup() as group:
                coroutines = [engine.repository.watch_files(), engine.expire_sequences()]
                coroutines += [self._supervise_worker(engine, index, peer) for index, peer in enumerate(peers, 1)]
                background_tasks = [group.create_task(coroutine) for coroutine in coroutines]
                await self._is_stopping.wait()
                await self._drain_calls(engine)
                for task in background_tasks:
                    task.cancel()
        finally:
            await self._call_frontends("close")

    async def _drain_calls(self, engine: Engine) -> None:
        deadline, open_calls = time.monotonic() + self._limits.drain_seconds, make_counters(self.counters, 0)[1]
        engine.state_limiter.is_draining = True
        await self._call_frontends("begin_drain")
        count = engine.state_limiter.sequence_count
        log.info("Draining %d sequences, for at most %g s", count, self._limits.drain_seconds)
        # No other replica has these sequences, and each of their steps may need a new call.
        while engine.sequences.local_sequences and time.monotonic() < deadline:
            await asyncio.sleep(0.02)
        await self._call_frontends("stop_accepting")
        while open_calls.get_total() and time.monotonic() < deadline:
            await asyncio.sleep(0.02)

    async def _call_frontends(self, method: str) -> None:
        """Call every frontend. A worker may exit at any time, so its ConnectionError is ignored."""
        calls = [getattr(frontend, method)() for frontend in self._frontends.values()]
        await asyncio.gather(*calls, return_exceptions=True)

    def _spawn_worker(self, index: int) -> None:
        self._sockets[index], worker_socket = socket.socketpair()
        with worker_socket:
            descriptors = worker_socket.fileno(), self._counters_descriptor
            command = [sys.executable, "-P", "-m", Peer.__module__, *map(str, (*descriptors, index))]
            self._processes.start_process(command, pass_fds=descriptors)

    async def _connect_worker(self, engine: Engine, index: int) -> Peer:
        peer = Peer(make_counters(self.counters, 0)[0])
        peer.target = engine
        await asyncio.get_running_loop().connect_accepted_socket(lambda: peer, self._sockets[index].dup())
        try:
            await peer.proxy.start(self._access, self._limits, True)
        except ConnectionError:
            raise MatchfitError(
                f"worker {index} exited at startup; check the memory limit, or lower --workers"
            ) from None
        self._frontends[index] = peer.proxy
        return peer

    async def _supervise_worker(self, engine: Engine, index: int, peer: Peer) -> None:
        """Replace a worker that exits, and release what it held."""
        while True:
            await peer.disconnected.wait()
            self._sockets[index].close()
            await engine.close_streams(index)
            self.counters[16 * index : 16 * (index + 1)] = bytes(16)
            make_counters(self.counters, 0)[0].increase_by(-peer.sent_result_bytes)
            peer.sent_result_bytes = 0
            if self._is_stopping.is_set():
                return
            log.warning("Worker %d exited, and is being restarted", index)
            self._spawn_worker(index)
            try:
                peer = await self._connect_worker(engine, index)
            except MatchfitError as error:
                log.warning("%s", error)
                await asyncio.sleep(1)

    def _disconnect_workers(self) -> None:
        for connection in self._sockets.values():
            with suppress(OSError), connection:
                connection.shutdown(socket.SHUT_RDWR)
