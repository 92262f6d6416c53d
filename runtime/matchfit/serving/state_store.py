"""Sequence state in Valkey or Redis, so that any replica can take any step.

A step reads its sequence, runs the model, and commits with a compare-and-set on a random revision. Of two concurrent
steps, one commits and the other is rejected.
"""

import json
import logging
import os
import struct
from typing import NamedTuple

from redis.asyncio import BlockingConnectionPool, Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import OutOfMemoryError, RedisError, ResponseError

from matchfit.errors import MatchfitError, RequestError
from matchfit.policy.signature import Tensors
from matchfit.rpc import codec
from matchfit.rpc.policy_pb2 import StepReply
from matchfit.serving.inference import InferRequest

log = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 3
_ENDED_SECONDS = 30  # An ended sequence stays this long, so that its last step can be retried.
_HEADER = struct.Struct("<16sQ")  # A value's revision and step index. A StepReply follows.
_COMPARE_AND_SET = """
if ARGV[1] ~= '' and redis.call('GETRANGE', KEYS[1], 0, 15) ~= ARGV[1] then return 0 end
redis.call('SET', KEYS[1], ARGV[2], 'PX', ARGV[3])
return 1
"""


class StoredSequence(NamedTuple):
    revision: bytes
    step_index: int  # The index of the last applied step.
    version: str
    state: Tensors  # Empty if the sequence has ended.
    outputs: Tensors  # The last step's outputs, if it had a `sequence_step`.


class StateStore:
    def __init__(self, url: str, idle_timeout_seconds: float) -> None:
        try:
            pool = BlockingConnectionPool.from_url(
                url,
                password=os.environ.get("MATCHFIT_STATE_STORE_PASSWORD"),  # A password in the URL takes precedence.
                max_connections=64,
                timeout=_TIMEOUT_SECONDS,
                socket_timeout=_TIMEOUT_SECONDS,
                socket_connect_timeout=_TIMEOUT_SECONDS,
                retry=Retry(NoBackoff(), 0),  # A repeated commit could not tell whether the first one was applied.
            )
        except ValueError:  # The URL may contain a password, so it is not shown.
            raise MatchfitError("--state-store must be redis://HOST:PORT, or rediss://HOST:PORT for TLS") from None
        self._client, self._idle_timeout_seconds = Redis.from_pool(pool), idle_timeout_seconds
        self._compare_and_set = self._client.register_script(_COMPARE_AND_SET)

    async def log_if_unreachable(self) -> None:
        try:
            await self._client.ping()
        except RedisError as error:
            log.warning("Sequences will fail until the state store answers: %s", error)

    async def load_sequence(self, request: InferRequest) -> StoredSequence | None:
        try:
            value = await self._client.get(_make_key(request))
        except RedisError as error:
            raise RequestError("UNAVAILABLE", f"cannot read from the state store: {error}") from None
        if not isinstance(value, bytes):
            return None
        (revision, step_index), reply = _HEADER.unpack_from(value), StepReply.FromString(value[_HEADER.size :])
        state, outputs = codec.decode_tensors(reply.state), codec.decode_tensors(reply.outputs)
        return StoredSequence(revision, step_index, reply.version, state, outputs)

    async def commit_step(
        self, request: InferRequest, previous: StoredSequence | None, version: str, state: Tensors, outputs: Tensors
    ) -> None:
        """Store the result of `request`, unless the sequence has changed since `previous` was loaded."""
        reply, is_numbered = StepReply(version=version), request.sequence_step is not None
        codec.encode_tensors({} if request.sequence_end else state, reply.state)
        codec.encode_tensors(outputs if is_numbered else {}, reply.outputs)
        value = _HEADER.pack(os.urandom(16), previous.step_index + 1 if previous else 0) + reply.SerializeToString()
        seconds = _ENDED_SECONDS if request.sequence_end else self._idle_timeout_seconds
        arguments = previous.revision if previous else b"", value, int(1000 * seconds)
        try:
            is_committed = await self._compare_and_set([_make_key(request)], arguments)
        except OutOfMemoryError:
            raise RequestError("RESOURCE_EXHAUSTED", "the state store is full; raise its maxmemory") from None
        except RedisError as error:
            if isinstance(error, ResponseError) or is_numbered or not previous:  # Then a retry is safe.
                raise RequestError("UNAVAILABLE", f"cannot write to the state store: {error}") from None
            message = f"the state store did not confirm the step, which may have been applied: {error}"
            raise RequestError("UNKNOWN", message) from None
        if not is_committed:
            raise RequestError("ABORTED", f"sequence {request.sequence_id} changed or expired during this step")


def _make_key(request: InferRequest) -> str:
    return f"matchfit:sequence:{json.dumps([request.model, request.sequence_id])}"
