"""A policy on a server. Every wait has a deadline, and a step is retried only if that cannot change its result."""

import json
import os
from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

import numpy as np
from numpy.typing import ArrayLike

from matchfit.errors import MatchfitError, RequestError
from matchfit.policy.action_mask import get_group_offsets
from matchfit.policy.base import Players, Policy
from matchfit.policy.last_action import LAST_ACTION_STATE, get_report_name
from matchfit.policy.signature import Signature, Spec, Tensors, group_rows, merge_rows, select_rows
from matchfit.rpc import codec
from matchfit.rpc import policy_pb2 as pb
from matchfit.rpc.client import Client, Stream, read_credentials
from matchfit.rpc.sockets import is_local_host, is_network_trusted

_SERVICE = "/matchfit.v1.Policies"


class MemoryLost(MatchfitError):
    """The server no longer has the state of a running episode. `reset` makes the sequence usable again."""


class RemotePolicy(Policy):
    """A policy at `grpc://HOST:PORT/NAME`. `matchfit.load` describes the options."""

    def __init__(
        self,
        url: str,
        *,
        timeout: float = 10.0,
        retries: int = 6,
        carry: bool = False,
        token: str | None = None,
        ca: str | os.PathLike[str] | None = None,
        trusted_network: bool = False,
    ) -> None:
        try:
            parts = urlsplit(url)
            host, port = parts.hostname, parts.port
            if parts.scheme not in ("grpc", "grpcs") or not (host and port and parts.path[1:]):
                raise ValueError
            if parts.query not in ("", "carry"):
                raise ValueError
        except ValueError:
            raise MatchfitError(f"{url} is not a policy's address; write grpc://HOST:PORT/NAME") from None
        self.name, self._carries_state = unquote(parts.path[1:]), carry or parts.query == "carry"
        token, is_secure = (token or os.environ.get("MATCHFIT_TOKEN", "")).strip(), parts.scheme == "grpcs"
        if not (token.isascii() and token.isprintable()):
            raise MatchfitError("the token has characters that gRPC cannot send; use printable ASCII")
        if token and not (is_secure or is_local_host(host) or trusted_network or is_network_trusted()):
            raise MatchfitError(
                f"the token would travel to {host} in the clear; use grpcs://, or if you trust the network, "
                "add --trusted-network or set MATCHFIT_TRUSTED_NETWORK=1"
            )
        credentials = read_credentials(ca or os.environ.get("MATCHFIT_CA")) if is_secure else None
        self.client = Client(host, port, timeout, retries, token, credentials)
        reply = self.client.call_unary(f"{_SERVICE}/Describe", pb.DescribeRequest(model=self.name).SerializeToString())
        (model,) = pb.DescribeReply.FromString(reply).models
        self.version, self.batching, self.metadata = model.version, model.batching, json.loads(model.metadata)
        inputs, outputs, state = (
            tuple(Spec(tensor.name, tensor.dtype, tuple(tensor.shape[1:]), tensor.shared) for tensor in tensors)
            for tensors in (model.inputs, model.outputs, model.state)
        )
        self.signature = Signature(inputs, outputs, state)
        self.mask_group_offsets = get_group_offsets(self.signature, self.metadata)

    def start(self, count: int = 1) -> "RemotePlayers":
        return _CarryingPlayers(self, count) if self._carries_state else _StreamingPlayers(self, count)

    def close(self) -> None:
        self.client.close()


class RemotePlayers(Players):
    """Players on a server. `send` and `receive` are the halves of `step`, so that one thread can drive many."""

    def __init__(self, policy: RemotePolicy, count: int) -> None:
        super().__init__(policy, count)
        self._name, self._client = policy.name, policy.client
        self._pending: Any = None  # What `_begin_step` returned.

    def send(self, obs: ArrayLike | Mapping[str, ArrayLike], rows: ArrayLike | None = None) -> None:
        self._send_inputs(*self._validate_step(obs, rows))

    def receive(self) -> Tensors:
        if not self._pending:
            raise MatchfitError("there is no step to receive; call send first")
        pending, self._pending = self._pending, None
        return {name: array.copy() for name, array in self._finish_step(pending).items()}

    def _step(self, inputs: Tensors, rows: np.ndarray | None) -> Tensors:
        self._send_inputs(inputs, rows)
        return self.receive()

    def _send_inputs(self, inputs: Tensors, rows: np.ndarray | None) -> None:
        self._validate_idle()
        self._pending = self._begin_step(inputs, rows)

    def _validate_idle(self) -> None:
        if self._pending:
            raise MatchfitError("a step is in progress; call receive first")

    @abstractmethod
    def _begin_step(self, inputs: Tensors, rows: np.ndarray | None) -> Any: ...

    @abstractmethod
    def _finish_step(self, pending: Any) -> Tensors: ...


class _StreamStep(NamedTuple):
    stream: Stream
    request: pb.PlayRequest
    rows: np.ndarray
    positions: np.ndarray | slice  # Of these rows, in the caller's batch.
    has_state: bool  # Whether a row continues an episode, so that the request cannot go to another stream.


class _StreamingPlayers(RemotePlayers):
    """The server holds the state. If it drains, running episodes stay on its stream and new ones open another."""

    def __init__(self, policy: RemotePolicy, count: int) -> None:
        super().__init__(policy, count)
        self._newest_stream: Stream | None = None  # It takes new episodes.
        self._streams = np.full(count, None, object)  # The stream that holds each row's state, if any.
        self._reports: dict[int, np.ndarray] = {}  # The action from `took`, to send with each row's next step.

    def close(self) -> None:
        for stream in {self._newest_stream, *self._streams.tolist()}:
            if stream:
                stream.close(RequestError("ABORTED", "the players were closed"))
        self._pending = None

    def _begin_step(self, inputs: Tensors, rows: np.ndarray | None) -> list[_StreamStep]:
        indices = np.arange(self.count) if rows is None else rows
        streams = self._streams[indices]
        holders = set(streams.tolist())
        for stream in holders:
            if stream and stream.failure:
                raise self._make_lost_error(stream.failure[1])
        if None in holders:
            streams[~streams.astype(bool)] = self._get_newest_stream()
        steps = []
        for stream, positions in group_rows(streams):
            request, group = pb.PlayRequest(), indices[positions]
            if rows is not None or len(group) < self.count:
                request.rows.extend(group.tolist())
            if None in holders:
                request.resets.extend(group[self._is_first[group]].tolist())
            codec.encode_tensors(select_rows(inputs, positions), request.inputs)
            if self._reports and (reported := [row for row in group.tolist() if row in self._reports]):
                request.last_action_rows.extend(reported)
                actions = np.array([self._reports[row] for row in reported])
                codec.encode_tensors({get_report_name(self.signature): actions}, request.inputs)
            steps.append(_StreamStep(stream, request, group, positions, stream in holders))
        # New episodes go first. If no replica takes them, no running episode has advanced.
        steps.sort(key=lambda step: step.stream is not self._newest_stream)
        self._send_request(steps[0].stream, steps[0].request)
        return steps

    def _finish_step(self, pending: list[_StreamStep]) -> Tensors:
        replies: list[tuple[Stream, pb.PlayReply]] = []
        try:
            for step in pending:
                if replies:
                    self._send_request(step.stream, step.request)
                replies.append(self._receive_reply(step))
        except BaseException as error:
            for step in pending[: len(replies)]:  # The caller will not see these outputs.
                if step.has_state:
                    step.stream.close(RequestError("ABORTED", f"a step was applied to only some rows: {error}"))
            raise
        parts = []
        for step, (stream, reply) in zip(pending, replies, strict=True):
            self._is_first[step.rows], self._streams[step.rows] = False, None if reply.stateless else stream
            for row in step.request.last_action_rows:
                del self._reports[row]
            parts.append((step.positions, codec.decode_tensors(reply.outputs)))
        return merge_rows(parts)

    def _get_newest_stream(self) -> Stream:
        if not self._newest_stream or self._newest_stream.failure:
            self._newest_stream = self._client.open_stream(f"{_SERVICE}/Play")
        return self._newest_stream

    def _send_request(self, stream: Stream, request: pb.PlayRequest) -> None:
        if stream.is_new:
            request.model, request.memories = self._name, self.count
        stream.send(request.SerializeToString())

    def _receive_reply(self, step: _StreamStep) -> tuple[Stream, pb.PlayReply]:
        streams = [step.stream]

        def receive_or_resend() -> tuple[Stream, bytes]:
            if not streams:
                streams.append(self._get_newest_stream())
                self._send_request(streams[0], step.request)
            return streams[0], streams.pop().receive()

        try:
            stream, data = receive_or_resend() if step.has_state else self._client.retry_call(receive_or_resend)
        except RequestError as error:
            if step.has_state:
                raise self._make_lost_error(str(error)) from None
            raise
        reply = pb.PlayReply.FromString(data)
        if reply.draining and stream is self._newest_stream:
            self._newest_stream = None
        if reply.HasField("refusal"):
            raise RequestError(reply.refusal.status, reply.refusal.message)
        return stream, reply

    def _make_lost_error(self, reason: str) -> MemoryLost:
        message = f"the state of {self._name} was lost during an episode ({reason})"
        return MemoryLost(f"{message}; reset the sequences, or add ?carry to the address")

    def _report_actions(self, actions: np.ndarray, rows: np.ndarray) -> None:
        self._validate_idle()
        self._reports.update(zip(rows.tolist(), actions, strict=True))

    def _reset_rows(self, mask: np.ndarray) -> None:
        self._validate_idle()
        self._reports = {row: action for row, action in self._reports.items() if not mask[row]}
        released = set(self._streams[mask].tolist()) - {None, self._newest_stream}
        self._streams[mask] = None
        for stream in released - set(self._streams.tolist()) if released else ():  # Its server can now exit.
            stream.close(RequestError("ABORTED", "the stream has no running episode"))


class _CarryingPlayers(RemotePlayers):
    """This process holds the state. Each episode stays on the model version that answered its first step."""

    def __init__(self, policy: RemotePolicy, count: int) -> None:
        policy.signature.validate_fixed_state_size()
        super().__init__(policy, count)
        self._versions = np.full(count, "", object)  # Empty for a row that has no state yet.
        self._states: dict[str, Tensors] = {"": {}}  # For each version in use, arrays with `count` rows.

    def _begin_step(self, inputs: Tensors, rows: np.ndarray | None) -> tuple[Tensors, np.ndarray]:
        return {name: array.copy() for name, array in inputs.items()}, np.arange(self.count) if rows is None else rows

    def _finish_step(self, pending: tuple[Tensors, np.ndarray]) -> Tensors:
        (inputs, rows), replies = pending, []
        for version, positions in group_rows(self._versions[rows]):
            request = pb.StepRequest(model=self._name, version=version)
            codec.encode_tensors(select_rows(inputs, positions), request.inputs)
            codec.encode_tensors(select_rows(self._states[version], rows[positions]), request.state)
            data = self._client.call_unary(f"{_SERVICE}/Step", request.SerializeToString())
            replies.append((positions, pb.StepReply.FromString(data)))
        outputs = merge_rows([(positions, codec.decode_tensors(reply.outputs)) for positions, reply in replies])
        for positions, reply in replies:
            for name, array in codec.decode_tensors(reply.state).items():
                if name not in (state := self._states.setdefault(reply.version, {})):
                    state[name] = np.zeros((self.count, *array.shape[1:]), array.dtype)
                state[name][rows[positions]] = array
            self._versions[rows[positions]] = reply.version if reply.state else ""
        self._is_first[rows] = False
        for version in self._states.keys() - {"", *self._versions.tolist()} if len(self._states) > 2 else ():
            del self._states[version]
        return outputs

    def _report_actions(self, actions: np.ndarray, rows: np.ndarray) -> None:
        self._validate_idle()
        for version, positions in group_rows(self._versions[rows]):
            if LAST_ACTION_STATE in self._states[version]:
                self._states[version][LAST_ACTION_STATE][rows[positions]] = actions[positions]

    def _reset_rows(self, mask: np.ndarray) -> None:
        self._validate_idle()
        self._versions[mask] = ""
