"""Reading an ONNX file and its external weights into memory.

ONNX Runtime would memory-map the weight files, and overwriting one would then change the weights or crash the process.
"""

import hashlib
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto
from onnx.external_data_helper import uses_external_data

_MAX_INLINE_BYTES = 1 << 20  # Larger weights stay outside the protobuf, which a session retains and is limited to 2 GB.
_FLOAT_TYPES = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE, TensorProto.BFLOAT16)
_LFS_POINTER = b"version https://git-lfs"


@dataclass
class ModelFile:
    content: bytes  # The serialized model for ONNX Runtime.
    proto: onnx.ModelProto  # Empty if `content` is not an ONNX protobuf, such as a file in ONNX Runtime's format.
    version: str  # A digest of all the files.
    weights: dict[str, memoryview] = field(default_factory=dict)  # Keyed by the locations in `content`.


def read_model(content: bytes, path: Path | None) -> ModelFile:
    """Parse `content` and read its external weights. Raises ValueError or OSError if any are missing."""
    proto, digest = _parse_model(content), hashlib.sha256(content)
    files = {location: _resolve_location(location, path).read_bytes() for location in _list_locations(proto)}
    if any(data.startswith(_LFS_POINTER) for data in (content, *files.values())):
        raise ValueError("the file is a Git LFS pointer; run git lfs pull")
    for data in files.values():
        digest.update(data)
    model = ModelFile(content, proto, digest.hexdigest()[:16])
    large_tensors = []
    for tensor in proto.graph.initializer:
        weights = _get_external_data(tensor, files) if uses_external_data(tensor) else memoryview(tensor.raw_data)
        if len(weights) > _MAX_INLINE_BYTES:
            large_tensors.append((tensor, weights))
            _set_data(tensor, None)
    for tensor in _iterate_tensors(proto):
        if uses_external_data(tensor):
            _set_data(tensor, bytes(_get_external_data(tensor, files)))
    for tensor, weights in large_tensors:
        model.weights[location := f"weights{len(model.weights)}"] = weights
        tensor.external_data.add(key="location", value=location)
        tensor.data_location = TensorProto.EXTERNAL
    if files or large_tensors:
        model.content = proto.SerializeToString()
    return model


def list_weight_files(path: Path) -> list[Path]:
    """Return each file of weights that a model names, and the model's own file if that holds float arrays too."""
    proto = _parse_model(path.read_bytes())
    has_inline_weights = any(
        not uses_external_data(tensor) and tensor.data_type in _FLOAT_TYPES and math.prod(tensor.dims) > 1
        for tensor in proto.graph.initializer
    )
    return [*[path] * has_inline_weights, *(path.parent / location for location in _list_locations(proto))]


def iterate_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """Yield `nodes` and the nodes of their subgraphs."""
    for node in nodes:
        yield node
        for attribute in node.attribute:
            yield from iterate_nodes(attribute.g.node)


def _parse_model(content: bytes) -> onnx.ModelProto:
    try:
        return onnx.ModelProto.FromString(content)
    except DecodeError:
        return onnx.ModelProto()


def _set_data(tensor: TensorProto, data: bytes | None) -> None:
    tensor.ClearField("raw_data")
    tensor.ClearField("external_data")
    tensor.ClearField("data_location")
    if data is not None:
        tensor.raw_data = data


def _iterate_tensors(proto: onnx.ModelProto) -> Iterator[TensorProto]:
    nodes = [*proto.graph.node, *(node for function in proto.functions for node in function.node)]
    attributes = [attribute for node in iterate_nodes(nodes) for attribute in node.attribute]
    sparse = [attribute.sparse_tensor for attribute in attributes if attribute.HasField("sparse_tensor")]
    yield from (attribute.t for attribute in attributes if attribute.HasField("t"))
    for graph in [proto.graph, *(attribute.g for attribute in attributes if attribute.HasField("g"))]:
        yield from graph.initializer
        sparse += graph.sparse_initializer
    for tensor in sparse:
        yield from (tensor.values, tensor.indices)


def _get_external_entries(tensor: TensorProto) -> dict[str, str]:
    return {"location": ""} | {entry.key: entry.value for entry in tensor.external_data}


def _list_locations(proto: onnx.ModelProto) -> list[str]:
    return sorted(
        {_get_external_entries(tensor)["location"] for tensor in _iterate_tensors(proto) if uses_external_data(tensor)}
    )


def _resolve_location(location: str, path: Path | None) -> Path:
    """Return the weight file at `location`, which must be in the directory of `path` or of its link target."""
    if not path:
        raise ValueError(f"its weights are in {location}, so it must be opened from its directory")
    file = (path.parent / location).resolve()
    if not (file.is_relative_to(path.parent.resolve()) or file.is_relative_to(path.resolve().parent)):
        raise ValueError(f"its weights are in {location}, which is outside its directory")
    if not file.is_file():
        raise ValueError(f"its weights are in {location}, which is missing")
    return file


def _get_external_data(tensor: TensorProto, files: dict[str, bytes]) -> memoryview:
    entries = _get_external_entries(tensor)
    file = memoryview(files[entries["location"]])
    start = int(entries.get("offset", 0))
    end = start + int(entries.get("length") or _count_tensor_bytes(tensor))
    if not 0 <= start <= end <= len(file):
        raise ValueError(f"{entries['location']} has {len(file)} bytes, and its weights need {end}")
    return file[start:end]


def _count_tensor_bytes(tensor: TensorProto) -> int:
    """Return the tensor's size in bytes. The keys of `bits` are values of `TensorProto.DataType`."""
    bits = {1: 32, 6: 32, 12: 32, 7: 64, 11: 64, 13: 64, 4: 16, 5: 16, 10: 16, 16: 16, 21: 4, 22: 4, 23: 4}
    return (math.prod(tensor.dims) * bits.get(tensor.data_type, 8) + 7) // 8
