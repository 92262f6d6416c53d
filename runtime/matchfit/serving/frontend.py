"""The listeners of one process. The main process and each worker run one frontend, all on the same ports."""

import asyncio
import gc
from typing import TYPE_CHECKING

from matchfit.serving.access import Access
from matchfit.serving.context import ServerContext
from matchfit.serving.grpc.server import GrpcServer
from matchfit.serving.limits import Limits
from matchfit.system.memory import retain_freed_memory

if TYPE_CHECKING:
    from matchfit.serving.engine import Engine
    from matchfit.serving.http.server import HttpServer


class Frontend:
    def __init__(self, engine: "Engine", counters: memoryview, worker_index: int) -> None:
        self._engine, self._counters, self._worker_index = engine, counters, worker_index
        self._servers: list[GrpcServer | HttpServer] = []
        self._metrics_servers: list[HttpServer] = []

    async def start(self, access: Access, limits: Limits, shares_ports: bool) -> None:
        """Listen on the ports of `access`, whose host must be an IP address."""
        self._context = ServerContext(self._engine, limits, access.token, self._counters, self._worker_index)
        self._grpc = GrpcServer(self._context)
        await self._grpc.start(access)
        self._servers.append(self._grpc)
        if access.http_port is not None or access.metrics_port is not None:
            from matchfit.serving.http.inference import RestService  # aiohttp is slow to import.
            from matchfit.serving.http.server import HttpServer, make_metrics_handler

            if access.http_port is not None:
                self._servers.append(server := HttpServer(self._context, RestService(self._context).handle_request))
                await server.start(access, access.http_port, access.make_tls_context(), shares_ports)
            if access.metrics_port is not None and self._worker_index == 0:
                self._metrics_servers.append(server := HttpServer(self._context, make_metrics_handler(self._context)))
                await server.start(access, access.metrics_port, access.make_tls_context(for_metrics=True), False)
        retain_freed_memory(8 << 20)
        gc.freeze()  # Full collections would otherwise stall steps.

    async def begin_drain(self) -> None:
        self._context.is_draining = True
        await self._grpc.health.enter_graceful_shutdown()

    async def stop_accepting(self) -> None:
        """Close the listeners and send GOAWAY. Open calls continue."""
        for server in self._servers:
            server.stop_accepting()

    async def close(self) -> None:
        await asyncio.gather(*(server.close() for server in (*self._servers, *self._metrics_servers)))
