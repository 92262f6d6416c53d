"""Parsing of requests within the memory limit. A parsed request can be a hundred times its size on the wire."""

import codecs
import zlib
from typing import Any, TypeVar

import msgspec
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import DecodeError

from matchfit.errors import RequestError
from matchfit.rpc.codec import MAX_MESSAGE_BYTES
from matchfit.serving.memory import MemoryReservation

REQUEST_COPIES = 3  # A request's bytes are held as received, as one buffer, and parsed.
_SMALL_BYTES, _WORST_EXPANSION = 2048, 50  # A small message is not scanned, and reserves the worst case.
_FIELD_BYTES, _MAX_FIELDS = 200, 50_000
_VARINT, _LENGTH_DELIMITED, _FIXED_WIDTHS = 0, 2, {1: 8, 5: 4}  # Protobuf's wire types.
_PACKED_EXPANSION = {FieldDescriptor.TYPE_DOUBLE: 3, FieldDescriptor.TYPE_FLOAT: 5}  # It is 32 for integers.
T = TypeVar("T")


class RequestTooLargeError(RequestError):
    """A request exceeds the fixed size limit, so a retry cannot succeed."""


def validate_size(size: int) -> None:
    if size > MAX_MESSAGE_BYTES:
        raise RequestTooLargeError(
            "RESOURCE_EXHAUSTED", f"the request exceeds {MAX_MESSAGE_BYTES} bytes; send fewer rows"
        )


def decompress_body(data: bytes, reservation: MemoryReservation) -> bytes:
    """Decompress gzip or deflate."""
    decompressor, parts, size = zlib.decompressobj(zlib.MAX_WBITS | 32), [], 0
    try:
        while not decompressor.eof:
            parts.append(part := decompressor.decompress(data, 1 << 20))
            if not part and not decompressor.eof:
                raise zlib.error
            validate_size(size := size + len(part))
            reservation.reserve_bytes(REQUEST_COPIES * len(part))
            data = decompressor.unconsumed_tail
    except zlib.error:
        raise RequestError("INVALID_ARGUMENT", "the request is compressed, but not with gzip or deflate") from None
    return b"".join(parts)


def parse_json(decoder: msgspec.json.Decoder[T], text: bytes, reservation: MemoryReservation) -> T:
    if len(text) <= _SMALL_BYTES:
        reservation.reserve_bytes(_WORST_EXPANSION * len(text))
    else:
        container_count = sum(map(text.count, (b"[", b"{", b'"')))
        reservation.reserve_bytes(4 * len(text) + 64 * text.count(b",") + _FIELD_BYTES * container_count)
    try:
        return decoder.decode(text.removeprefix(codecs.BOM_UTF8))
    except msgspec.ValidationError as error:
        raise RequestError(
            "INVALID_ARGUMENT", f"the request does not follow the protocol: {str(error)[:200]}"
        ) from None
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        message = f"the request is not JSON in UTF-8, with finite numbers: {str(error)[:200]}"
        raise RequestError("INVALID_ARGUMENT", message) from None


def parse_message(message_type: Any, data: bytes, reservation: MemoryReservation) -> Any:
    try:
        reservation.reserve_bytes(
            _WORST_EXPANSION * len(data)
            if len(data) <= _SMALL_BYTES
            else _estimate_parsed_bytes(message_type.DESCRIPTOR, data)
        )
        return message_type.FromString(data)
    except (DecodeError, LookupError):
        raise RequestError("INVALID_ARGUMENT", "the request is not a valid protobuf message") from None


def _estimate_parsed_bytes(descriptor: Any, data: bytes) -> int:
    """Return the bytes that parsing adds to a copy of `data`. Raises LookupError if `data` is malformed."""
    size, field_count, messages = 0, 0, [(descriptor, 0, len(data))]
    while messages:
        descriptor, offset, end = messages.pop()
        while offset < end:
            if (field_count := field_count + 1) > _MAX_FIELDS:
                raise RequestError(
                    "RESOURCE_EXHAUSTED", f"a request may have {_MAX_FIELDS} fields; send tensors as bytes"
                )
            tag, offset = _read_varint(data, offset)
            if tag & 7 == _VARINT:
                offset = _read_varint(data, offset)[1]
            elif tag & 7 != _LENGTH_DELIMITED:
                offset += _FIXED_WIDTHS[tag & 7]
            else:
                length, offset = _read_varint(data, offset)
                field = descriptor.fields_by_number.get(tag >> 3)
                if offset + length > end:
                    raise LookupError
                if field and field.message_type:
                    messages.append((field.message_type, offset, offset + length))
                elif field and field.type not in (field.TYPE_BYTES, field.TYPE_STRING):
                    size += length * _PACKED_EXPANSION.get(field.type, 32)
                offset += length
    return size + field_count * _FIELD_BYTES


def _read_varint(data: bytes, offset: int) -> tuple[int, int]:
    """Return the varint at `offset`, and the offset after it."""
    number = 0
    for index in range(10):
        number |= (data[offset + index] & 0x7F) << 7 * index
        if data[offset + index] < 0x80:
            return number, offset + index + 1
    raise LookupError
