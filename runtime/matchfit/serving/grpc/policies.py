"""matchfit's own gRPC service, which proto/matchfit/rpc/policy.proto defines."""

import asyncio
import itertools
import json
from typing import TYPE_CHECKING

from matchfit.errors import RequestError
from matchfit.rpc import codec
from matchfit.rpc import policy_pb2 as pb
from matchfit.serving.context import ServerContext
from matchfit.serving.grpc.call import Call, Method, make_streaming_method, make_unary_method

if TYPE_CHECKING:
    from matchfit.serving.engine import StreamId

SERVICE = pb.DESCRIPTOR.services_by_name["Policies"].full_name


class PoliciesService:
    def __init__(self, context: ServerContext) -> None:
        self._context, self._engine = context, context.engine
        self._stream_numbers = itertools.count()

    def get_methods(self) -> dict[str, Method]:
        return {
            "Describe": make_unary_method(pb.DescribeRequest, self.describe_models),
            "Step": make_unary_method(pb.StepRequest, self.step),
            "Play": make_streaming_method(self.play),
        }

    async def describe_models(self, request: pb.DescribeRequest) -> pb.DescribeReply:
        models = await self._engine.describe_models(request.model)
        return pb.DescribeReply(models=[model | {"metadata": json.dumps(model["metadata"])} for model in models])

    async def step(self, request: pb.StepRequest) -> pb.StepReply:
        inputs, state = codec.decode_tensors(request.inputs), codec.decode_tensors(request.state)
        as_values = any(tensor.values for tensor in request.inputs[:1])
        version, outputs, state = await self._engine.step_with_state(
            request.model, request.version, inputs, state, as_values
        )
        reply = pb.StepReply(version=version)
        codec.encode_tensors(outputs, reply.outputs, as_values)
        codec.encode_tensors(state, reply.state, as_values)
        return reply

    async def play(self, call: Call) -> None:
        stream_id = self._context.worker_index, next(self._stream_numbers)
        timeout_seconds = self._context.limits.idle_timeout_seconds
        try:
            async with asyncio.timeout(timeout_seconds):
                data = await call.read_bytes()
            if data is not None:
                await self._open_stream(stream_id, call.parse_request(pb.PlayRequest, data))
            while data is not None:
                data = call.serialize_reply(await self._step_stream(stream_id, call, data))
                async with asyncio.timeout(timeout_seconds):
                    await call.write_bytes(data)
                    data = await call.read_bytes()
        except TimeoutError:
            message = f"the stream was idle for {timeout_seconds:g} s, so its state was freed"
            raise RequestError("UNAVAILABLE", message) from None
        finally:
            self._context.run_in_background(self._engine.close_streams(*stream_id))

    async def _open_stream(self, stream_id: "StreamId", request: pb.PlayRequest) -> None:
        await self._engine.open_stream(stream_id, request.model, request.memories)

    async def _step_stream(self, stream_id: "StreamId", call: Call, data: bytes) -> pb.PlayReply:
        reply = pb.PlayReply()
        try:
            request = call.parse_request(pb.PlayRequest, data)
            indices = request.rows[:], request.resets[:], request.last_action_rows[:]
            inputs = codec.decode_tensors(request.inputs)
            outputs, reply.stateless = await self._engine.step_stream(stream_id, inputs, *indices)
            codec.encode_tensors(outputs, reply.outputs)
        except RequestError as error:
            if error.status == "UNAVAILABLE":
                raise
            reply.refusal.status, reply.refusal.message = error.status, self._context.record_error(error)
        reply.draining = self._context.is_draining
        return reply
