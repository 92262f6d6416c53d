"""The grpcio server, with the standard health and reflection services."""

import asyncio
import functools
import logging
import sys
from collections.abc import AsyncIterator
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2
from grpc_reflection.v1alpha import reflection, reflection_pb2

from matchfit.errors import MatchfitError, RequestError
from matchfit.rpc.codec import MAX_MESSAGE_BYTES
from matchfit.serving.access import Access
from matchfit.serving.context import ServerContext
from matchfit.serving.grpc import inference, policies
from matchfit.serving.grpc.call import Call, Handler, Method, make_streaming_method

log = logging.getLogger(__name__)

_MAX_CONNECTIONS = 8192  # In each worker.
_CLOSE_TIMEOUT_SECONDS = 0.5
# A grpc.aio server accepts one call at a time, and each takes a round trip to its polling thread. Several servers on
# one port accept calls concurrently, so that unary steps share batches. Only Linux balances a port's connections.
_SERVER_COUNT = 16 if sys.platform == "linux" else 1


class GrpcServer(grpc.GenericRpcHandler):
    def __init__(self, context: ServerContext) -> None:
        self._context, self.health = context, health.aio.HealthServicer()
        self._reflection = reflection.aio.ReflectionServicer(
            [policies.SERVICE, health.SERVICE_NAME, reflection.SERVICE_NAME]
        )
        self._shutdown: asyncio.Future | None = None
        reflection_methods = {"ServerReflectionInfo": make_streaming_method(self._serve_reflection)}
        serialize = health_pb2.HealthCheckResponse.SerializeToString
        services: dict[str, dict[str, Method]] = {
            policies.SERVICE: policies.PoliciesService(context).get_methods(),
            inference.SERVICE: inference.InferenceService(context).get_methods(),
            reflection.SERVICE_NAME: reflection_methods,
            reflection.SERVICE_NAME.replace("v1alpha", "v1"): reflection_methods,  # The messages are the same.
            health.SERVICE_NAME: {
                "Check": (grpc.stream_unary_rpc_method_handler, self._check_health),
                "Watch": (
                    functools.partial(grpc.stream_stream_rpc_method_handler, response_serializer=serialize),
                    self._watch_health,
                ),
            },
        }
        self._handlers = {
            f"/{service}/{name}": factory(functools.partial(self._serve_call, handler, service == health.SERVICE_NAME))
            for service, methods in services.items()
            for name, (factory, handler) in methods.items()
        }

    def service(self, handler_call_details: grpc.HandlerCallDetails) -> grpc.RpcMethodHandler | None:
        return self._handlers.get(handler_call_details.method)

    async def start(self, access: Access) -> None:
        max_streams = self._context.limits.max_calls + 64  # A call beyond `max_calls` gets a status, and does not wait.
        options = {
            "grpc.so_reuseport": _SERVER_COUNT > 1,
            "grpc.max_receive_message_length": MAX_MESSAGE_BYTES,
            "grpc.max_allowed_incoming_connections": _MAX_CONNECTIONS // _SERVER_COUNT,
            "grpc.max_concurrent_streams": max_streams,
            "grpc.server.max_pending_requests": max_streams,
            "grpc.server.max_pending_requests_hard_limit": max_streams,
            "grpc.http2.bdp_probe": 0,  # Keeps the flow-control window of a stream that is not being read at 64 KiB.
            "grpc.http2.max_ping_strikes": 0,  # Clients and proxies may send keepalive pings at any rate.
            "grpc.enable_channelz": 0,
        }
        arguments = [(key, int(value)) for key, value in options.items()]
        self._servers = [grpc.aio.server(handlers=[self], options=arguments) for _ in range(_SERVER_COUNT)]
        address = access.format_address(access.port)
        try:
            if access.certificate and access.key:
                credentials = grpc.ssl_server_credentials([(access.key.read_bytes(), access.certificate.read_bytes())])
                for server in self._servers:
                    server.add_secure_port(address, credentials)
            else:
                for server in self._servers:
                    server.add_insecure_port(address)
        except RuntimeError:
            raise MatchfitError(f"cannot listen on {address}; check --port and the certificate") from None
        for service in (policies.SERVICE, inference.SERVICE):
            await self.health.set(service, health_pb2.HealthCheckResponse.SERVING)
        await asyncio.gather(*(server.start() for server in self._servers))

    def stop_accepting(self) -> None:
        self._shutdown = self._stop_servers(self._context.limits.drain_seconds + 60)

    async def close(self) -> None:
        await self._stop_servers(_CLOSE_TIMEOUT_SECONDS)
        if self._shutdown:
            await self._shutdown

    def _stop_servers(self, grace_seconds: float) -> asyncio.Future:
        return asyncio.gather(*(server.stop(grace_seconds) for server in self._servers))

    async def _serve_call(self, handler: Handler, is_public: bool, requests: object, rpc: Any) -> bytes | None:
        try:
            (call := Call(self._context, rpc)).start(is_public)
            return await handler(call)
        except RequestError as error:
            status, message = error.status, self._context.record_error(error)
        except grpc.aio.AbortError:
            raise
        except Exception:
            log.exception("A call failed")
            status, message = "INTERNAL", "the server failed; see its log"
        # grpcio keeps the exception that `abort` raises. Inside `except`, that would keep the request alive too.
        return await rpc.abort(grpc.StatusCode[status], message)

    async def _check_health(self, call: Call) -> bytes:
        request = await call.read_unary_request(health_pb2.HealthCheckRequest)
        return call.serialize_reply(await self.health.Check(request, call.rpc))

    async def _watch_health(self, call: Call) -> None:
        await self.health.Watch(await call.read_unary_request(health_pb2.HealthCheckRequest), call.rpc)

    async def _serve_reflection(self, call: Call) -> None:
        async def read_requests() -> AsyncIterator[Any]:
            while (data := await call.read_bytes()) is not None:
                yield call.parse_request(reflection_pb2.ServerReflectionRequest, data)

        async for reply in self._reflection.ServerReflectionInfo(read_requests(), call.rpc):
            await call.write_bytes(call.serialize_reply(reply))
