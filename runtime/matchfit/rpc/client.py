"""A grpcio client with retries, and with a deadline for each message of a stream."""

import math
import os
import queue
import ssl
import threading
import time
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import grpc

from matchfit.errors import MatchfitError, RequestError
from matchfit.rpc.codec import MAX_MESSAGE_BYTES
from matchfit.rpc.sockets import is_local_host

_MAX_STREAMS = 100  # On one connection. nginx allows 128, and grpcio would queue any more.
# A server that is shutting down cancels the calls that it has not started.
_RETRYABLE_STATUSES = ("UNAVAILABLE", "CANCELLED")
T = TypeVar("T")


class Client:
    """Calls to one address, from any number of threads. Every failure of a call is a RequestError."""

    def __init__(
        self,
        host: str,
        port: int,
        timeout: float,
        retries: int,
        token: str = "",
        credentials: grpc.ChannelCredentials | None = None,
    ) -> None:
        if retries < 0:
            raise MatchfitError(f"retries must be at least 0, got {retries}")
        self.address, self.timeout = f"[{host}]:{port}" if ":" in host else f"{host}:{port}", timeout
        self._retries, self._credentials = retries, credentials
        self._metadata = (("authorization", f"Bearer {token}"),) if token else ()
        self._options = [
            ("grpc.enable_http_proxy", int(not is_local_host(host))),
            ("grpc.use_local_subchannel_pool", 1),  # Each channel has its own connection, and its own backoff.
            ("grpc.max_receive_message_length", -1),
            ("grpc.enable_channelz", 0),
        ]
        self._is_closed = False
        self._streams = weakref.WeakSet[Stream]()
        self.reset_connections()
        _clients.add(self)

    def reset_connections(self) -> None:
        """Abandon all calls without touching them, as a forked child must."""
        for stream in self._streams:
            stream.abandon_call()
        self._lock = threading.Lock()
        self._channel: grpc.Channel | None = None  # It takes new calls. An earlier one closes after its last call.
        self._channel_streams = weakref.WeakSet[Stream]()
        self._watchdog: threading.Thread | None = None

    def call_unary(self, method: str, request: bytes) -> bytes:
        """Make a call that is safe to repeat."""
        _validate_size(request)

        def call_once() -> bytes:
            with self._lock:
                call: grpc.UnaryUnaryMultiCallable[bytes, bytes] = self._get_channel().unary_unary(method)
            try:
                return call(request, self.timeout, self._metadata)
            except grpc.RpcError as error:
                raise self.convert_error(error) from None

        return self.retry_call(call_once)

    def open_stream(self, method: str) -> "Stream":
        with self._lock:
            if len(self._channel_streams) >= _MAX_STREAMS:
                self._channel = None
            stream = Stream(self, self._get_channel().stream_stream(method), self._metadata)
            self._channel_streams.add(stream)
            self._streams.add(stream)
            if not self._watchdog:
                self._watchdog = threading.Thread(target=_enforce_deadlines, args=[weakref.ref(self)], daemon=True)
                self._watchdog.start()
        return stream

    def retry_call(self, call: Callable[[], T]) -> T:
        """Repeat `call` while the server is unavailable, with delays that double from 50 ms to at most 2 s."""
        for attempt in range(self._retries):
            try:
                return call()
            except RequestError as error:
                if error.status not in _RETRYABLE_STATUSES:
                    raise
            time.sleep(min(2.0, 0.05 * 2**attempt))
            with self._lock:
                self._channel = None  # A new connection may reach another replica.
        return call()

    def convert_error(self, error: grpc.RpcError) -> RequestError:
        status, details = error.code().name, " ".join(str(error.details()).split())
        if status == "UNAVAILABLE":
            return RequestError(status, f"the policy server at {self.address} is unavailable ({details})")
        return self.make_timeout_error() if status == "DEADLINE_EXCEEDED" else RequestError(status, details)

    def make_timeout_error(self) -> RequestError:
        return RequestError("DEADLINE_EXCEEDED", f"{self.address} did not answer in {self.timeout:g} s")

    def list_streams(self) -> list["Stream"]:
        with self._lock:
            return list(self._streams)

    def close(self) -> None:
        with self._lock:
            self._is_closed, self._channel = True, None
        for stream in self.list_streams():
            stream.close(RequestError("ABORTED", "the policy was closed"))

    def _get_channel(self) -> grpc.Channel:
        if self._is_closed:
            raise MatchfitError("the policy has been closed; load it again")
        if not self._channel:
            target = f"dns:///{self.address}"
            self._channel_streams = weakref.WeakSet()
            if self._credentials:
                self._channel = grpc.secure_channel(target, self._credentials, self._options)
            else:
                self._channel = grpc.insecure_channel(target, self._options)
        return self._channel


class Stream:
    """A bidirectional call, which ends when it is garbage-collected. Use from one thread at a time."""

    def __init__(self, client: Client, method: grpc.StreamStreamMultiCallable, metadata: tuple) -> None:
        self._client = client
        self._requests: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._call = method(iter(self._requests.get, None), metadata=metadata)
        self._cancel = weakref.finalize(self, _cancel_call, self._call.cancel, self._requests)
        self.deadline = math.inf  # Of the current `receive`, in `time.monotonic`.
        self.failure: tuple[str, str] | None = None  # The status and the message, once the call has ended.
        self.is_new = True

    def send(self, request: bytes) -> None:
        _validate_size(request)
        self.is_new = False
        self._requests.put(request)

    def receive(self) -> bytes:
        self.deadline = time.monotonic() + self._client.timeout
        try:
            return next(self._call)
        except grpc.RpcError as error:
            self.close(self._client.convert_error(error))
        except StopIteration:
            self.close(RequestError("UNAVAILABLE", "the server ended the stream"))
        except BaseException:  # After Ctrl-C, the next reply would belong to this request.
            self.close(RequestError("ABORTED", "a step was interrupted"))
            raise
        finally:
            self.deadline = math.inf
        raise RequestError(*self.failure or ())

    def close(self, reason: RequestError) -> None:
        self.failure = self.failure or (reason.status, str(reason))
        self._cancel()

    def abandon_call(self) -> None:
        self.failure = "ABORTED", "the stream belongs to the parent of this forked process"
        self._cancel.detach()


def _reset_clients() -> None:
    for client in _clients:
        _inherited_objects.append(vars(client).copy())
        client.reset_connections()


_clients = weakref.WeakSet[Client]()
_inherited_objects: list[object] = []  # Destroying a parent's channel in a forked child could block.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_clients)


def read_credentials(ca: str | os.PathLike[str] | None) -> grpc.ChannelCredentials:
    """Return TLS credentials that trust the certificates in the file `ca`, or by default the system's."""
    if not (ca := ca or ssl.get_default_verify_paths().cafile):
        return grpc.ssl_channel_credentials()
    try:
        ssl.create_default_context(cafile=(path := Path(ca).expanduser()))
        return grpc.ssl_channel_credentials(path.read_bytes())
    except OSError as error:
        raise MatchfitError(f"cannot read certificates from {ca} ({error}); give a PEM file") from None


def _validate_size(request: bytes) -> None:
    if len(request) > MAX_MESSAGE_BYTES:
        raise RequestError("RESOURCE_EXHAUSTED", f"the request exceeds {MAX_MESSAGE_BYTES} bytes; send fewer rows")


def _cancel_call(cancel: Callable[[], bool], requests: queue.SimpleQueue) -> None:
    cancel()
    requests.put(None)  # This ends grpcio's thread that reads the requests.


def _enforce_deadlines(reference: weakref.ref[Client]) -> None:
    """Cancel each stream whose reply is late. grpcio has a deadline only for an entire call."""

    def check_streams(client: Client | None) -> float:
        if not client:
            return 0
        now = time.monotonic()
        for stream in client.list_streams():
            if stream.deadline < now:
                stream.close(client.make_timeout_error())
        return min(1.0, max(0.01, client.timeout / 10))

    while interval_seconds := check_streams(reference()):
        time.sleep(interval_seconds)
