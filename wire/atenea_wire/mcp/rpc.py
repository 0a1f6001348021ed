"""JSON-RPC envelopes. What they carry stays `Raw`."""

from __future__ import annotations

import json
import re
from typing import Any, TypeVar

import msgspec
from msgspec import UNSET, Raw, Struct, UnsetType

from atenea_wire.mcp.lines import Unread

T = TypeVar("T")
Id = int | str
Fields = dict[str, Raw]  # An object, read one level deep

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
HEADER_MISMATCH = -32020
MISSING_CAPABILITY = -32021
UNSUPPORTED_VERSION = -32022

ABSENT = Raw()
EMPTY = Raw(b"{}")
NULL = Raw(b"null")
_LONE_SURROGATE = re.compile("[\ud800-\udfff]")


class Error(Struct, omit_defaults=True):
    code: int
    message: str
    data: Raw = ABSENT


class Message(Struct, gc=False):
    jsonrpc: str = ""
    id: Id | UnsetType | None = UNSET
    method: str | None = None
    params: Raw = EMPTY
    result: Raw = ABSENT
    error: Error | None = None


class RpcError(Exception):
    """An error to answer with, or one that came as an answer."""

    def __init__(self, code: int, message: str, data: object = None, id: Id | None = None) -> None:
        super().__init__(message)
        self.error = Error(code, message, ABSENT if data is None else Raw(encode(data)))
        self.id = id  # Of a message that could not be read, if that much could.


encode = msgspec.json.Encoder().encode
decode_fields = msgspec.json.Decoder(Fields).decode
_decode_message = msgspec.json.Decoder(Message).decode


def decode(line: bytes) -> Message:
    """Raises `RpcError`. What it returns is valid UTF-8, and fit to be sent on as one line."""
    # A reader with universal newlines would take what follows a CR for a message of its own.
    line = line.replace(b"\r", b" ").replace(b"\n", b" ")
    try:
        try:
            if not line.isascii():
                line.decode()
            return _decode_message(line)
        except msgspec.ValidationError:
            raise
        except ValueError:
            return _decode_message(_mend(line))
    except msgspec.ValidationError as error:
        code, problem = INVALID_REQUEST, f"not a JSON-RPC message: {error}"
    except (ValueError, RecursionError) as error:
        code, problem = PARSE_ERROR, f"not valid JSON: {error}"
    raise RpcError(code, problem, id=Unread(line, line).id)


def _mend(line: bytes) -> bytes:
    """What Python and JavaScript write, though it is not JSON: NaN, and half a character."""
    value = json.loads(line.decode("utf-8-sig", "replace"), parse_constant=lambda _: None)
    return _LONE_SURROGATE.sub("\ufffd", json.dumps(value, ensure_ascii=False)).encode()


def split_batch(line: bytes) -> list[bytes]:
    try:
        return [bytes(item) for item in msgspec.json.decode(line, type=list[Raw])]
    except (ValueError, RecursionError) as error:
        raise RpcError(PARSE_ERROR, f"not valid JSON: {error}") from None


def read(raw: Raw, into: type[T], what: str = "params") -> T:
    """Raises `RpcError` if it has another shape."""
    try:
        return msgspec.json.decode(EMPTY if raw == NULL else raw, type=into)
    except (ValueError, RecursionError) as error:
        raise RpcError(INVALID_PARAMS, f"{what}: {error}") from None


def is_object(raw: Raw) -> bool:
    return memoryview(raw)[0] == ord("{")


def fields_of(raw: Raw) -> Fields | None:
    try:
        return decode_fields(raw)
    except ValueError:
        return None


def peek(raw: Raw | None, into: Any) -> Any:
    """None if it is absent, or has another shape."""
    try:
        return msgspec.json.decode(raw, type=into) if raw else None
    except (ValueError, RecursionError):
        return None


def request(id: Id, method: str, params: object) -> bytes:
    return encode({"jsonrpc": "2.0", "id": id, "method": method, "params": params})


def notification(method: str, params: object = EMPTY) -> bytes:
    return encode({"jsonrpc": "2.0", "method": method, "params": params})


def result(id: Id, value: object) -> bytes:
    return encode({"jsonrpc": "2.0", "id": id, "result": value})


def error(id: Id | None, value: Error) -> bytes:
    return encode({"jsonrpc": "2.0", "id": id, "error": value})
