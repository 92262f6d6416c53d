"""Worker processes, and the calls between them and the main process.

A worker runs a frontend and no model. It calls the engine over a socket pair, so a sequence is correct whichever worker
receives its step. The messages are pickles that these processes build, never bytes from a client.
"""

import asyncio
import functools
import gc
import io
import itertools
import logging
import mmap
import os
import pickle
import signal
import socket
import sys
from typing import Any

import numpy as np
import uvloop

from matchfit.errors import MatchfitError, RequestError
from matchfit.serving.frontend import Frontend
from matchfit.serving.memory import SharedCounter, make_counters, result_bytes

log = logging.getLogger(__name__)

_CALL, _CANCEL, _RESULT, _ERROR = range(4)
_LENGTH_BYTES = 8


class _Pickler(pickle.Pickler):
    # NumPy's own pickling of a small array takes several times as long.
    dispatch_table = {np.ndarray: lambda array: (np.ndarray, (array.shape, array.dtype.char, array.tobytes()))}  # noqa: RUF012


class Peer(asyncio.Protocol):
    """One end of a connection. It runs the other end's calls on `target`, and `proxy` calls the other end's target.

    The messages of one event loop iteration are sent together. Cancelling a call cancels it at the other end.

    A result counts toward the memory limit until its caller has it: the sender adds its bytes to `used_bytes`, and the
    receiver subtracts them.
    """

    target: Any

    def __init__(self, used_bytes: SharedCounter) -> None:
        self._used_bytes = used_bytes
        self.sent_result_bytes = 0
        self.proxy: Any = _Proxy(self)
        self.disconnected = asyncio.Event()
        self._loop = asyncio.get_running_loop()
        self._call_ids = itertools.count()
        self._futures: dict[int, asyncio.Future] = {}  # This end's calls.
        self._tasks: dict[int, asyncio.Task] = {}  # The other end's calls.
        self._outgoing: list[tuple[int, int, Any, int]] = []
        self._incoming = bytearray()

    async def call_method(self, name: str, *arguments: Any) -> Any:
        if self.disconnected.is_set():
            raise ConnectionError
        future = self._futures[call_id := next(self._call_ids)] = self._loop.create_future()
        self._send_message(_CALL, call_id, (name, arguments))
        try:
            return await future
        finally:
            del future  # It may hold the exception, whose traceback holds this frame.
            if self._futures.pop(call_id, None):
                self._send_message(_CANCEL, call_id, None)

    def connection_made(self, transport: Any) -> None:
        self._transport: asyncio.Transport = transport

    def connection_lost(self, error: Exception | None) -> None:
        self.disconnected.set()
        for task in self._tasks.values():
            task.cancel()
        for call_id in list(self._futures):
            self._handle_message(_ERROR, call_id, ConnectionError())

    def data_received(self, data: bytes) -> None:
        self._incoming += data
        while len(self._incoming) >= (end := _LENGTH_BYTES + int.from_bytes(self._incoming[:_LENGTH_BYTES])):
            with memoryview(self._incoming) as view:
                messages = pickle.loads(view[_LENGTH_BYTES:end])
            del self._incoming[:end]
            for message_type, call_id, payload, size in messages:
                self._handle_message(message_type, call_id, payload)
                if size:  # This runs right after the caller reserves its reply, so only one result counts twice.
                    self._loop.call_soon(self._used_bytes.increase_by, -size)

    def _handle_message(self, message_type: int, call_id: int, payload: Any) -> None:
        if message_type == _CALL:
            self._tasks[call_id] = self._loop.create_task(self._run_method(call_id, *payload))
        elif message_type == _CANCEL:
            if task := self._tasks.pop(call_id, None):
                task.cancel()
        elif (future := self._futures.pop(call_id, None)) and not future.cancelled():
            (future.set_result if message_type == _RESULT else future.set_exception)(payload)

    async def _run_method(self, call_id: int, name: str, arguments: tuple) -> None:
        try:
            result = await getattr(self.target, name)(*arguments)
            self._send_message(_RESULT, call_id, result, size := result_bytes.get())
            self._used_bytes.increase_by(size)
            self.sent_result_bytes += size
        except MatchfitError as error:
            self._send_message(_ERROR, call_id, error)
        except Exception:
            log.exception("A request failed")
            self._send_message(_ERROR, call_id, RequestError("INTERNAL", "the server failed; see its log"))
        finally:
            self._tasks.pop(call_id, None)

    def _send_message(self, message_type: int, call_id: int, payload: Any, reserved_bytes: int = 0) -> None:
        if not self._outgoing:
            self._loop.call_soon(self._flush_messages)
        self._outgoing.append((message_type, call_id, payload, reserved_bytes))

    def _flush_messages(self) -> None:
        _Pickler(buffer := io.BytesIO(), pickle.HIGHEST_PROTOCOL).dump(self._outgoing)
        self._outgoing = []
        if not self._transport.is_closing():
            self._transport.writelines([buffer.tell().to_bytes(_LENGTH_BYTES), buffer.getvalue()])


class _Proxy:
    def __init__(self, peer: Peer) -> None:
        self._peer = peer

    def __getattr__(self, name: str) -> Any:
        setattr(self, name, method := functools.partial(self._peer.call_method, name))
        return method


async def _run_worker(socket_descriptor: int, counters_descriptor: int, worker_index: int) -> None:
    counters = memoryview(mmap.mmap(counters_descriptor, 0))
    peer = Peer(make_counters(counters, worker_index)[0])
    peer.target = Frontend(peer.proxy, counters, worker_index)
    await asyncio.get_running_loop().connect_accepted_socket(lambda: peer, socket.socket(fileno=socket_descriptor))
    await peer.disconnected.wait()
    os._exit(0)  # The main process has exited, so release the ports at once.


if __name__ == "__main__":
    for signal_number in (signal.SIGINT, signal.SIGTERM):  # The main process coordinates the drain.
        signal.signal(signal_number, signal.SIG_IGN)
    gc.set_threshold(10_000)
    uvloop.run(_run_worker(*map(int, sys.argv[1:])))
