"""The Open Inference protocol over REST, with Triton's binary-data extension."""

import json
import re
from typing import Annotated, Any

import msgspec
import numpy as np
from aiohttp import web

from matchfit.errors import RequestError
from matchfit.policy.signature import DYNAMIC, Tensors
from matchfit.rpc import codec
from matchfit.serving import inference
from matchfit.serving.context import ServerContext
from matchfit.serving.http.server import HEALTH_PREFIX, read_body, validate_method
from matchfit.serving.inference import NUMPY_DTYPES, VERSION, InferRequest
from matchfit.serving.memory import MemoryReservation
from matchfit.serving.parsing import parse_json

_JSON_LENGTH = "Inference-Header-Content-Length"  # The offset at which the tensors' bytes begin.
_MODEL_PATH = re.compile(r"/v2/models/([^/]+)(?:/versions/([^/]+))?(?:/(infer|config|ready))?")


# A request's JSON. Generated clients write null for what is not set.
class _InputParameters(msgspec.Struct):
    binary_data_size: int | None = None


class _Input(msgspec.Struct):
    name: str
    datatype: str
    shape: list[Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]]
    data: list[Any] | None = None
    parameters: _InputParameters | None = None


class _OutputParameters(msgspec.Struct):
    binary_data: bool | None = None
    classification: int | None = None
    shared_memory_region: str | None = None


class _Output(msgspec.Struct):
    name: str
    parameters: _OutputParameters | None = None


class _Parameters(msgspec.Struct):
    sequence_id: int | str | None = None
    sequence_start: bool | None = None
    sequence_end: bool | None = None
    sequence_step: int | None = None
    binary_data_output: bool | None = None


class _Request(msgspec.Struct):
    inputs: list[_Input]
    outputs: list[_Output] | None = None
    parameters: _Parameters | None = None
    id: str | None = None


_DECODER = msgspec.json.Decoder(_Request)


class RestService:
    def __init__(self, context: ServerContext) -> None:
        self._context = context

    async def handle_request(self, request: web.BaseRequest, reservation: MemoryReservation) -> web.Response:
        name, version, verb = match.groups("") if (match := _MODEL_PATH.fullmatch(request.path)) else ("", "", "")
        if verb != "infer":
            info = await self._get_model_info(name, version, verb) if name else self._get_server_info(request.path)
            validate_method(request, "GET", "HEAD")
            return web.json_response(info, status=200 if info.get("ready", True) else 503)
        validate_method(request, "POST")
        body = await read_body(request, reservation, max(10, self._context.limits.idle_timeout_seconds))
        length = _parse_json_length(request.headers.get(_JSON_LENGTH), len(body))
        if length or not body:
            header = parse_json(_DECODER, body[:length], reservation)
        else:
            header = await self._make_raw_header(name, version, len(body))
        parameters = header.parameters or _Parameters()
        is_binary_by_default = bool(parameters.binary_data_output)
        is_binary = _get_output_formats(header.outputs or [], is_binary_by_default)
        step = InferRequest(
            name,
            version,
            _decode_inputs(header.inputs, body, length),
            list(is_binary),
            parameters.sequence_id or 0,
            parameters.sequence_start or False,
            parameters.sequence_end or False,
            parameters.sequence_step,
            not all(is_binary.values() or [is_binary_by_default]),
        )
        reply: dict[str, Any] = {"model_name": name, "model_version": VERSION}
        if header.id:
            reply["id"] = header.id
        outputs = await self._context.engine.run_inference(step)
        return _make_response(reply, outputs, is_binary or dict.fromkeys(outputs, is_binary_by_default))

    def _get_server_info(self, path: str) -> dict[str, Any]:
        if path == f"{HEALTH_PREFIX}live":
            return {"live": True}
        if path == f"{HEALTH_PREFIX}ready":
            return {"ready": not self._context.is_draining}
        if path == "/v2":
            return inference.SERVER_METADATA
        raise web.HTTPNotFound

    async def _get_model_info(self, name: str, version: str, verb: str) -> dict[str, Any]:
        if verb == "config":
            return await inference.get_model_config(self._context, name, version)
        metadata = await inference.get_model_metadata(self._context, name, version)
        return {"name": name, "ready": not self._context.is_draining} if verb == "ready" else metadata

    async def _make_raw_header(self, name: str, version: str, size: int) -> _Request:
        """Return the header that a body with no JSON implies: one row of the model's only input."""
        spec, *others = (await inference.get_signature(self._context, name, version)).inputs
        if others or spec.shape.count(DYNAMIC) > 1:
            raise RequestError(
                "INVALID_ARGUMENT", "a request with no JSON needs a model with one input, of known shape"
            )
        shape = [1, *(size // spec.row_bytes if length == DYNAMIC else length for length in spec.shape)]
        tensor = _Input(spec.name, codec.DTYPES[spec.dtype], shape, parameters=_InputParameters(size))
        return _Request([tensor], parameters=_Parameters(binary_data_output=True))


def _parse_json_length(header: str | None, size: int) -> int:
    if header is None:
        return size
    if header.isascii() and header.isdigit() and len(header) < 20 and (length := int(header)) <= size:
        return length
    raise RequestError("INVALID_ARGUMENT", f"{_JSON_LENGTH} must be a number of bytes within the body")


def _decode_inputs(tensors: list[_Input], body: bytes, start: int) -> Tensors:
    """Decode the inputs. Binary tensors are consecutive in `body`, from the offset `start` to its end."""
    pairs = []
    for tensor in tensors:
        name, remaining = tensor.name, len(body) - start
        size = tensor.parameters.binary_data_size if tensor.parameters else None
        if size is None:
            data, values = b"", _flatten_values(tensor.data or [])
        elif 0 <= size <= remaining:
            data, values, start = body[start : start + size], [], start + size
        else:
            raise RequestError(
                "INVALID_ARGUMENT", f"binary_data_size of {name[:80]} is {size}, but {remaining} bytes remain"
            )
        dtype = NUMPY_DTYPES.get(tensor.datatype, tensor.datatype)
        pairs.append((name, codec.decode_array(name, dtype, tensor.shape, data, values)))
    if start < len(body):
        raise RequestError("INVALID_ARGUMENT", f"{len(body) - start} bytes at the end of the body belong to no input")
    return codec.to_unique_dict(pairs)


def _flatten_values(values: list[Any]) -> list[Any]:
    """Flatten nested arrays. Ragged ones remain nested, and the codec rejects them."""
    while values and all(type(row) is list and len(row) == len(values[0]) for row in values):
        values = [value for row in values for value in row]
    return values


def _get_output_formats(outputs: list[_Output], is_binary_by_default: bool) -> dict[str, bool]:
    """Return, for each requested output, whether it is to be binary."""
    is_binary = {}
    for output in outputs:
        parameters = output.parameters or _OutputParameters()
        if parameters.classification or parameters.shared_memory_region:
            raise inference.make_output_parameter_error()
        is_binary[output.name] = is_binary_by_default if parameters.binary_data is None else parameters.binary_data
    return is_binary


def _make_response(reply: dict[str, Any], outputs: Tensors, is_binary: dict[str, bool]) -> web.Response:
    reply["outputs"], chunks = [], []
    for name, array in outputs.items():
        tensor: dict[str, Any] = {
            "name": name,
            "datatype": codec.DTYPES[codec.DTYPE_NAMES[array.dtype]],
            "shape": array.shape,
        }
        if is_binary[name]:
            tensor["parameters"] = {"binary_data_size": array.nbytes}
            chunks.append(array.tobytes())
        else:
            tensor["data"] = _to_json_values(array)
        reply["outputs"].append(tensor)
    text = msgspec.json.encode(reply)
    if not chunks:
        return web.Response(body=text, content_type="application/json")
    return web.Response(body=b"".join([text, *chunks]), headers={_JSON_LENGTH: str(len(text))})


def _to_json_values(array: np.ndarray) -> list[float] | msgspec.Raw:
    """Return the values for JSON. msgspec would write an infinite logit as null, so json writes those arrays."""
    values = array.ravel().tolist()
    return values if np.isfinite(array).all() else msgspec.Raw(json.dumps(values))
