"""One gRPC call on the server, with its memory reservation."""

import asyncio
import weakref
from collections.abc import Awaitable, Callable
from typing import Any

import grpc

from matchfit.errors import RequestError
from matchfit.serving.context import ServerContext
from matchfit.serving.memory import MemoryReservation
from matchfit.serving.parsing import REQUEST_COPIES, parse_message

_CALL_BYTES = 30_000  # The objects of Python and of grpcio.
# grpcio buffers a whole message once it is asked to read one, so a connection's concurrent unary reads are limited.
_MAX_UNARY_READS = 4
_read_semaphores = weakref.WeakValueDictionary[str, asyncio.Semaphore]()


class Call:
    def __init__(self, context: ServerContext, rpc: grpc.aio.ServicerContext) -> None:
        self.context, self.rpc = context, rpc
        self.reservation = MemoryReservation(context.limiter)
        self._is_counted = False

    def start(self, is_public: bool) -> None:
        """Check the token and the limits before any message is read. A public call needs no token."""
        self.rpc.add_done_callback(self._release_resources)  # type: ignore[arg-type]
        if not is_public:
            if self.context.has_token:
                self.context.validate_token(str(dict(self.rpc.invocation_metadata() or ()).get("authorization")))
            self.context.begin_call()
            self._is_counted = True
        self.reservation.reserve_bytes(_CALL_BYTES)

    async def read_bytes(self) -> bytes | None:
        """Return the next message, or None after the last one."""
        data = await self.rpc.read()
        return data if isinstance(data, bytes) else None

    async def read_unary_request(self, message_type: Any) -> Any:
        try:
            async with (
                asyncio.timeout(max(10, self.context.limits.idle_timeout_seconds)),
                _read_semaphores.setdefault(self.rpc.peer(), asyncio.Semaphore(_MAX_UNARY_READS)),
            ):
                data = await self.read_bytes()
        except TimeoutError:
            raise RequestError("DEADLINE_EXCEEDED", "the request did not arrive within the idle timeout") from None
        if data is None:
            raise RequestError("INVALID_ARGUMENT", "the call has no request")
        return self.parse_request(message_type, data)

    def parse_request(self, message_type: Any, data: bytes) -> Any:
        self.reservation.reserve_bytes(REQUEST_COPIES * len(data))
        return parse_message(message_type, data, self.reservation)

    def serialize_reply(self, reply: Any) -> bytes:
        """Serialize the only pending reply, whose reservation replaces that of its request."""
        data = reply.SerializeToString()
        self.reservation.adjust_bytes(_CALL_BYTES + 2 * len(data) - self.reservation.size)
        return data

    async def write_bytes(self, data: bytes) -> None:
        """Send a message. This waits while the client's flow-control window is full."""
        try:
            await self.rpc.write(data)
        except grpc.aio.InternalError:  # The client has gone.
            raise asyncio.CancelledError from None

    def _release_resources(self, rpc: object) -> None:
        self.reservation.close()
        if self._is_counted:
            self.context.end_call()
        del self.rpc  # It holds this callback.


Handler = Callable[[Call], Awaitable[bytes | None]]
Method = tuple[
    Callable[..., grpc.RpcMethodHandler], Handler
]  # grpcio's factory for the method's type, and its handler.


def make_unary_method(message_type: Any, respond: Callable[[Any], Awaitable[Any]]) -> Method:
    """Return a unary method. It is registered as client-streaming, since grpcio would otherwise read it at once."""

    async def handle_call(call: Call) -> bytes:
        return call.serialize_reply(await respond(await call.read_unary_request(message_type)))

    return grpc.stream_unary_rpc_method_handler, handle_call


def make_streaming_method(handler: Handler) -> Method:
    return grpc.stream_stream_rpc_method_handler, handler
