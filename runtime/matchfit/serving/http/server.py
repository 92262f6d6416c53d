"""An aiohttp server with the same token and limits as gRPC, which rejects requests from web pages.

It uses aiohttp's low-level server, since an application's router and middleware cost more than a row of a batch.
"""

import asyncio
import contextlib
import functools
import ipaddress
import logging
import socket
import ssl
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from aiohttp import HttpVersion11, hdrs, web
from aiohttp.http import HttpProcessingError

from matchfit.errors import RequestError
from matchfit.serving.access import Access
from matchfit.serving.context import ServerContext
from matchfit.serving.memory import MemoryLimiter, MemoryReservation, make_counters
from matchfit.serving.parsing import REQUEST_COPIES, RequestTooLargeError, decompress_body, validate_size

Handler = Callable[[web.BaseRequest, MemoryReservation], Awaitable[web.Response]]
HEALTH_PREFIX = "/v2/health/"  # These paths need no token.
_HTTP_STATUSES = {
    "UNAUTHENTICATED": 401,
    "PERMISSION_DENIED": 403,
    "NOT_FOUND": 404,
    "DEADLINE_EXCEEDED": 408,
    "ABORTED": 409,
    "RESOURCE_EXHAUSTED": 429,
    "INTERNAL": 500,
    "UNKNOWN": 500,
    "UNAVAILABLE": 503,
}
_CONNECTION_BYTES, _TLS_BYTES = 48_000, 300_000  # Python's objects, and the buffers of TLS.
_MAX_BUFFERED_BYTES = 1 << 20  # aiohttp stops reading a connection before it buffers this much.
_SMALL_REPLY_BYTES = 1 << 14
_PROBE_BYTES = 4 << 20  # For connections to a full server, which must still answer probes and serve its metrics.

logging.getLogger("aiohttp.server").addHandler(logging.NullHandler())  # It logs a traceback for a malformed request.
log = logging.getLogger(__name__)


class HttpServer:
    def __init__(self, context: ServerContext, handler: Handler) -> None:
        self._context, self._handler = context, handler
        self._probe_limiter = MemoryLimiter(_PROBE_BYTES, make_counters(memoryview(bytearray(16)), 0)[0])
        self._listener: asyncio.Server | None = None
        self._server = web.Server(
            self._serve_request,
            handler_cancellation=True,  # A step leaves the queue when its client disconnects.
            access_log=None,
            read_bufsize=1 << 16,
            auto_decompress=False,  # `read_body` decompresses within the memory limit.
            keepalive_timeout=max(75, context.limits.idle_timeout_seconds),
        )

    async def start(self, access: Access, port: int, tls: ssl.SSLContext | None, shares_port: bool) -> None:
        # A page that uses DNS rebinding has neither the token nor a valid certificate.
        self._accepts_any_host, self._is_loopback = bool(access.token or tls), access.is_loopback
        listener = access.open_listener(port, shares_port)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        self._listener = await asyncio.get_running_loop().create_server(
            self._make_protocol, sock=listener, backlog=4096, ssl=tls, ssl_handshake_timeout=10 if tls else None
        )

    def stop_accepting(self) -> None:
        """Close the listener. Each open connection closes after its next reply."""
        if self._listener:
            self._listener.close()
        self._listener = None

    async def close(self) -> None:
        self.stop_accepting()
        self._server.pre_shutdown()
        await self._server.shutdown(0.5)

    def _make_protocol(self) -> asyncio.Protocol:
        limiter = self._context.limiter
        is_full = limiter.available_bytes < _MAX_BUFFERED_BYTES
        return _MeteredProtocol(self._server(), MemoryReservation(self._probe_limiter if is_full else limiter))

    async def _serve_request(self, request: web.BaseRequest) -> web.Response:
        context, reservation, is_counted = self._context, MemoryReservation(self._context.limiter), False
        try:
            self._validate_origin(request.headers)
            if context.has_token and not request.path.startswith(HEALTH_PREFIX):
                context.validate_token(request.headers.get(hdrs.AUTHORIZATION, ""))
            if request.method == "POST":  # Probes and metrics must work when the server is full.
                context.begin_call()
                is_counted = True
            response = await self._handler(request, reservation)
            if not self._listener:
                response.force_close()
            if isinstance(body := response.body, bytes) and len(body) > _SMALL_REPLY_BYTES:
                reservation.adjust_bytes(2 * len(body) - reservation.size)
                await self._send_large_response(request, response)
            return response
        except RequestError as error:
            status = 413 if isinstance(error, RequestTooLargeError) else _HTTP_STATUSES.get(error.status, 400)
            return _make_error_response(status, context.record_error(error))
        except web.HTTPException as error:
            return _make_error_response(error.status, f"{error.reason}: {request.method} {request.path[:200]}")
        except Exception:
            log.exception("A request failed")
            return _make_error_response(500, "the server failed; see its log")
        finally:
            reservation.close()
            if is_counted:
                context.end_call()
            if (transport := request.transport) and isinstance(protocol := transport.get_protocol(), _MeteredProtocol):
                protocol.end_burst()

    async def _send_large_response(self, request: web.BaseRequest, response: web.Response) -> None:
        """Send `response` now, so that its reservation lasts until the client has read it."""
        try:
            async with asyncio.timeout(max(10, self._context.limits.idle_timeout_seconds)):
                await response.prepare(request)
                await response.write_eof()
        except OSError:  # This includes TimeoutError.
            if request.transport:
                request.transport.abort()
        response.body = None  # aiohttp keeps a connection's last response.

    def _validate_origin(self, headers: Mapping[str, str]) -> None:
        """Reject a browser's request for a page, which sets Origin, and DNS rebinding, which shows in Host."""
        if "Origin" in headers or headers.get("Sec-Fetch-Site", "none") != "none":
            raise RequestError("PERMISSION_DENIED", "a web page may not call this server")
        if self._accepts_any_host or not (self._is_loopback or "Mozilla" in headers.get("User-Agent", "")):
            return
        if not _is_literal_host(headers.get("Host", "localhost")):
            raise RequestError(
                "PERMISSION_DENIED", "without a token, call this server as localhost or by its IP address"
            )


@functools.lru_cache(16)
def _is_literal_host(host: str) -> bool:
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    with contextlib.suppress(ValueError):
        return bool(ipaddress.ip_address(name))
    return name.lower() == "localhost"


def _make_error_response(code: int, message: str) -> web.Response:
    headers = {"WWW-Authenticate": "Bearer"} if code == 401 else None
    return web.json_response({"error": message}, status=code, headers=headers)


async def read_body(request: web.BaseRequest, reservation: MemoryReservation, timeout_seconds: float) -> bytes:
    """Return the decompressed body. A body that is too large is rejected before it is read."""
    validate_size(size := request.content_length or 0)
    reservation.reserve_bytes(REQUEST_COPIES * size)
    if size and request.content.is_eof():
        body = request.content.read_nowait()
    else:
        body = await _await_body(request, reservation, size, timeout_seconds)
    return (
        body
        if request.headers.get(hdrs.CONTENT_ENCODING, "identity") == "identity"
        else decompress_body(body, reservation)
    )


async def _await_body(
    request: web.BaseRequest, reservation: MemoryReservation, reserved_size: int, timeout_seconds: float
) -> bytes:
    body = bytearray()
    try:
        if request.headers.get(hdrs.EXPECT, "").lower() == "100-continue" and request.version == HttpVersion11:
            await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        while not request.content.at_eof():
            async with asyncio.timeout(timeout_seconds):
                body += await request.content.readany()
            if len(body) > reserved_size:
                validate_size(len(body))
                reservation.reserve_bytes(REQUEST_COPIES * (len(body) - reserved_size))
                reserved_size = len(body)
    except TimeoutError:
        raise RequestError(
            "DEADLINE_EXCEEDED", f"the rest of the request did not arrive in {timeout_seconds:g} s"
        ) from None
    except (OSError, web.RequestPayloadError, HttpProcessingError):
        raise RequestError("INVALID_ARGUMENT", "the request's body is incomplete") from None
    return bytes(body)


def validate_method(request: web.BaseRequest, *allowed: str) -> None:
    if request.method not in allowed:
        raise web.HTTPMethodNotAllowed(request.method, allowed)


def make_metrics_handler(context: ServerContext) -> Handler:
    async def handle_request(request: web.BaseRequest, reservation: MemoryReservation) -> web.Response:
        if request.path not in ("/", "/metrics"):
            raise web.HTTPNotFound
        validate_method(request, "GET", "HEAD")
        headers = {"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}
        return web.Response(body=await context.engine.render_metrics(), headers=headers)

    return handle_request


class _MeteredProtocol(asyncio.Protocol):
    """Reserves what aiohttp may buffer for a connection: its largest burst of data, up to aiohttp's limit."""

    def __init__(self, inner: asyncio.Protocol, reservation: MemoryReservation) -> None:
        self._inner, self._reservation, self._burst_bytes = inner, reservation, 0

    def connection_made(self, transport: Any) -> None:
        self._transport = transport
        self._base_bytes = _CONNECTION_BYTES + (_TLS_BYTES if transport.get_extra_info("sslcontext") else 0)
        self._inner.connection_made(transport)
        self._reserve_bytes(0)

    def data_received(self, data: bytes) -> None:
        if self._reserve_bytes(len(data)):
            self._inner.data_received(data)

    def eof_received(self) -> bool | None:
        return self._inner.eof_received()

    def pause_writing(self) -> None:
        self._inner.pause_writing()

    def resume_writing(self) -> None:
        self._inner.resume_writing()

    def connection_lost(self, error: Exception | None) -> None:
        self._reservation.close()
        self._inner.connection_lost(error)

    def end_burst(self) -> None:
        self._burst_bytes = 0

    def _reserve_bytes(self, size: int) -> bool:
        self._burst_bytes = min(self._burst_bytes + size, _MAX_BUFFERED_BYTES)
        try:
            if (missing_bytes := self._base_bytes + self._burst_bytes - self._reservation.size) > 0:
                self._reservation.reserve_bytes(missing_bytes)
        except RequestError:
            self._transport.abort()
            return False
        return True
