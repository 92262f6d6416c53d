"""The Open Inference protocol over gRPC, which proto/matchfit/rpc/inference.proto defines."""

import asyncio
import functools
import logging
from collections.abc import Awaitable, Callable
from typing import Any

from matchfit.errors import RequestError
from matchfit.policy.signature import Tensors
from matchfit.rpc import codec
from matchfit.rpc import inference_pb2 as pb
from matchfit.serving import inference
from matchfit.serving.context import ServerContext
from matchfit.serving.grpc.call import Call, Method, make_streaming_method, make_unary_method
from matchfit.serving.inference import NUMPY_DTYPES, VERSION, InferRequest

log = logging.getLogger(__name__)

SERVICE = "inference.GRPCInferenceService"
# Beyond these limits a stream is not read, so flow control blocks its sender.
_MAX_PENDING_REQUESTS, _MAX_PENDING_BYTES = 1024, 16 << 20
_ASSUMED_REPLY_BYTES = 1 << 18  # Until a stream's first reply.
_TYPE_NUMBERS = {f"TYPE_{name}": number for number, name in enumerate(codec.DTYPES.values(), 1)}
_SEQUENCE_PARAMETERS = {
    "sequence_id": ("int64_param", "uint64_param", "string_param"),
    "sequence_start": ("bool_param",),
    "sequence_end": ("bool_param",),
    "sequence_step": ("int64_param", "uint64_param"),
}


class InferenceService:
    def __init__(self, context: ServerContext) -> None:
        self._context = context

    def get_methods(self) -> dict[str, Method]:
        return {
            "ServerLive": make_unary_method(pb.Empty, self.get_liveness),
            "ServerReady": make_unary_method(pb.Empty, self.get_readiness),
            "ServerMetadata": make_unary_method(pb.Empty, self.get_server_metadata),
            "ModelReady": make_unary_method(pb.ModelName, self.get_model_readiness),
            "ModelMetadata": make_unary_method(pb.ModelName, self.get_model_metadata),
            "ModelConfig": make_unary_method(pb.ModelName, self.get_model_config),
            "ModelInfer": make_unary_method(pb.ModelInferRequest, self.run_inference),
            "ModelStreamInfer": make_streaming_method(self.serve_stream),
        }

    async def get_liveness(self, request: pb.Empty) -> pb.StatusResponse:
        return pb.StatusResponse(is_true=True)

    async def get_readiness(self, request: pb.Empty) -> pb.StatusResponse:
        return pb.StatusResponse(is_true=not self._context.is_draining)

    async def get_server_metadata(self, request: pb.Empty) -> pb.ServerMetadataResponse:
        return pb.ServerMetadataResponse(**inference.SERVER_METADATA)

    async def get_model_readiness(self, request: pb.ModelName) -> pb.StatusResponse:
        try:
            await inference.get_signature(self._context, request.name, request.version)
        except RequestError:
            return pb.StatusResponse(is_true=False)
        return pb.StatusResponse(is_true=not self._context.is_draining)

    async def get_model_metadata(self, request: pb.ModelName) -> pb.ModelMetadataResponse:
        metadata = await inference.get_model_metadata(self._context, request.name, request.version)
        return pb.ModelMetadataResponse(**metadata)

    async def get_model_config(self, request: pb.ModelName) -> pb.ModelConfigResponse:
        config = await inference.get_model_config(self._context, request.name, request.version)
        for tensor in config["input"] + config["output"]:
            tensor["data_type"] = _TYPE_NUMBERS[tensor["data_type"]]
        return pb.ModelConfigResponse(config=config)

    async def run_inference(self, request: pb.ModelInferRequest) -> pb.ModelInferResponse:
        await self._fill_response(request, response := pb.ModelInferResponse())
        return response

    async def serve_stream(self, call: Call) -> None:
        await _InferenceStream(call, self._fill_response).run()

    async def _fill_response(self, request: pb.ModelInferRequest, response: pb.ModelInferResponse) -> None:
        response.model_name, response.model_version, response.id = request.model_name, VERSION, request.id
        if any(output.parameters for output in request.outputs):
            raise inference.make_output_parameter_error()
        output_names, parameters = [output.name for output in request.outputs], _get_sequence_parameters(request)
        outputs = await self._context.engine.run_inference(
            InferRequest(request.model_name, request.model_version, _decode_inputs(request), output_names, **parameters)
        )
        response.MergeFromString(
            _serialize_output_metadata(*((name, array.dtype, array.shape) for name, array in outputs.items()))
        )
        response.raw_output_contents.extend([array.tobytes() for array in outputs.values()])


class _InferenceStream:
    """Starts each request on arrival, so that requests share batches, and sends the replies in order."""

    def __init__(self, call: Call, fill_response: Callable[[Any, Any], Awaitable[None]]) -> None:
        self._call, self._context, self._fill_response = call, call.context, fill_response
        self._pending: asyncio.Queue[asyncio.Task[tuple[bytes, int]]] = asyncio.Queue()
        self._max_reply_bytes = 0

    async def run(self) -> None:
        reservation, limiter = self._call.reservation, self._context.limiter
        async with asyncio.TaskGroup() as group:
            writer = group.create_task(self._write_replies())
            while (data := await self._call.read_bytes()) is not None:
                previous_size = reservation.size
                try:
                    request = self._call.parse_request(pb.ModelInferRequest, data)
                    reservation.reserve_bytes(2 * (self._max_reply_bytes or _ASSUMED_REPLY_BYTES))
                except RequestError as error:
                    request = error.with_traceback(None)
                self._pending.put_nowait(group.create_task(self._make_reply(request, reservation.size - previous_size)))
                del data, request
                max_bytes = min(_MAX_PENDING_BYTES, limiter.available_bytes - limiter.headroom_bytes)
                if reservation.size > max_bytes or self._pending.qsize() >= _MAX_PENDING_REQUESTS:
                    await self._pending.join()
            await self._pending.join()
            writer.cancel()

    async def _write_replies(self) -> None:
        while True:
            data, reserved_bytes = await (await self._pending.get())
            await self._call.write_bytes(data)
            del data
            self._call.reservation.adjust_bytes(-reserved_bytes)
            self._pending.task_done()

    async def _make_reply(self, request: pb.ModelInferRequest | RequestError, reserved_bytes: int) -> tuple[bytes, int]:
        """Return the serialized reply, and the bytes of the call's reservation that it holds."""
        reply = pb.ModelStreamInferResponse()
        try:
            if isinstance(request, RequestError):
                raise RequestError(request.status, str(request))
            if self._context.is_draining and _get_sequence_parameters(request).get("sequence_start"):
                reply.infer_response.id = request.id
                raise RequestError("UNAVAILABLE", "the server is shutting down; open a new stream")
            await self._fill_response(request, reply.infer_response)
            self._max_reply_bytes = max(self._max_reply_bytes, reply.ByteSize())
        except RequestError as error:
            reply.error_message = self._context.record_error(error)
        except Exception:
            log.exception("A request failed")
            reply.error_message = "the server failed; see its log"
        reply.infer_response.parameters["triton_final_response"].bool_param = True
        data = reply.SerializeToString()
        self._call.reservation.adjust_bytes(2 * len(data) - reserved_bytes)
        return data, 2 * len(data)


@functools.lru_cache(256)
def _serialize_output_metadata(*outputs: tuple[str, Any, tuple[int, ...]]) -> bytes:
    """Return the part of a response that is the same at every step: each output's name, type and shape."""
    response = pb.ModelInferResponse()
    for name, dtype, shape in outputs:
        response.outputs.add(name=name, datatype=codec.DTYPES[codec.DTYPE_NAMES[dtype]], shape=shape)
    return response.SerializeToString()


def _get_sequence_parameters(request: pb.ModelInferRequest) -> dict[str, Any]:
    values, parameters = {}, request.parameters
    for name, expected_fields in _SEQUENCE_PARAMETERS.items():
        if name in parameters:
            if (field := (parameter := parameters[name]).WhichOneof("parameter_choice")) not in expected_fields:
                raise RequestError("INVALID_ARGUMENT", f"{name} must be {' or '.join(expected_fields)}, got {field}")
            values[name] = getattr(parameter, field)
    return values


def _decode_inputs(request: pb.ModelInferRequest) -> Tensors:
    raw = request.raw_input_contents
    if raw and len(raw) != len(request.inputs):
        raise RequestError(
            "INVALID_ARGUMENT", f"there are {len(request.inputs)} inputs and {len(raw)} raw_input_contents"
        )
    pairs = []
    for index, tensor in enumerate(request.inputs):
        values = next((items for _, items in tensor.contents.ListFields()), ()) if tensor.HasField("contents") else ()
        dtype = NUMPY_DTYPES.get(tensor.datatype, tensor.datatype)
        pairs.append(
            (tensor.name, codec.decode_array(tensor.name, dtype, tensor.shape, raw[index] if raw else b"", values))
        )
    return codec.to_unique_dict(pairs)
