"""Conversion between NumPy arrays and protobuf tensors."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from matchfit.errors import RequestError

# NumPy's names and the Open Inference protocol's, in the order of Triton's DataType, which counts from 1.
DTYPES = {
    "bool": "BOOL", "uint8": "UINT8", "uint16": "UINT16", "uint32": "UINT32", "uint64": "UINT64", "int8": "INT8",
    "int16": "INT16", "int32": "INT32", "int64": "INT64", "float16": "FP16", "float32": "FP32", "float64": "FP64",
}  # fmt: skip
DTYPE_NAMES = {np.dtype(name): name for name in DTYPES}  # A lookup is faster than `dtype.name`.
_DTYPES_BY_NAME = {name: dtype for dtype, name in DTYPE_NAMES.items()}
MAX_MESSAGE_BYTES = 16 << 20


def decode_array(name: str, dtype: str, shape: Sequence[int], data: bytes, values: Sequence[float]) -> np.ndarray:
    if dtype not in DTYPES:
        raise RequestError(
            "INVALID_ARGUMENT", f"{name[:80]} has the type {dtype[:20]!r}; use one of {', '.join(DTYPES)}"
        )
    try:
        if len(shape) > 16 or (data and values) or ((shape := shape[:]) and min(shape) < 0):
            raise ValueError
        if not values:
            array = np.frombuffer(data, "u1" if dtype == "bool" else _DTYPES_BY_NAME[dtype]).reshape(shape)
            return array != 0 if dtype == "bool" else array
        numbers = _convert_numbers(name, values, dtype).reshape(shape)
    except ValueError:
        size = f"{len(values)} values" if values else f"{len(data)} bytes"
        expected = f"{dtype} {list(shape[:16])}, which is {math.prod(shape[:16])} values"
        raise RequestError("INVALID_ARGUMENT", f"{name[:80]} has {size}, but is declared as {expected}") from None
    with np.errstate(all="ignore"):
        array = numbers.astype(dtype)
    if array.dtype.kind != "f" and not np.array_equal(array, numbers):
        raise RequestError("INVALID_ARGUMENT", f"{name[:80]} has values that {dtype} cannot hold")
    return array


def _convert_numbers(name: str, values: Sequence[float], dtype: str) -> np.ndarray:
    value_types = set(map(type, values))
    if not value_types <= {bool, int, float}:
        raise RequestError("INVALID_ARGUMENT", f"{name[:80]} has values that are not numbers")
    widest_dtype = "float64" if float in value_types or "float" in dtype else "uint64" if dtype == "uint64" else "int64"
    try:
        return np.fromiter(values, widest_dtype, len(values))
    except OverflowError:
        raise RequestError("INVALID_ARGUMENT", f"{name[:80]} has values that {dtype} cannot hold") from None


def to_unique_dict(pairs: list[tuple[str, np.ndarray]]) -> dict[str, np.ndarray]:
    if len(arrays := dict(pairs)) < len(pairs):
        raise RequestError("INVALID_ARGUMENT", "two tensors have the same name")
    return arrays


def decode_tensors(tensors: Iterable[Any]) -> dict[str, np.ndarray]:
    return to_unique_dict(
        [
            (tensor.name, decode_array(tensor.name, tensor.dtype, tensor.shape, tensor.data, tensor.values))
            for tensor in tensors
        ]
    )


def encode_tensors(arrays: Mapping[str, np.ndarray], field: Any, as_values: bool = False) -> None:
    """Append `arrays` to a repeated Tensor field, as bytes, or as numbers if `as_values` is true."""
    for name, array in arrays.items():
        if as_values:
            field.add(name=name, dtype=DTYPE_NAMES[array.dtype], shape=array.shape, values=array.ravel().tolist())
        else:
            field.add(name=name, dtype=DTYPE_NAMES[array.dtype], shape=array.shape, data=array.tobytes())
