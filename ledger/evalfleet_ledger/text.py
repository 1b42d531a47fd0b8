"""Any Python string in a Postgres text column, and stable digests.

Postgres refuses NUL and lone surrogates, so one of them in a reply would fail a paid answer's commit on
every retry. `pack` writes each as the noncharacter U+FDD0 and four hex digits. Other text is stored as
it is, and stays searchable.
"""

import hashlib
import json
import re
from collections.abc import Callable
from typing import Any

import msgspec

_UNSTORABLE = re.compile("[\x00\ud800-\udfff\ufdd0]")
_PACKED = re.compile("\ufdd0([0-9a-f]{4})")
_MARK = "\ufdd0".encode()
_compact = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode
_canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":")).encode


def pack(text: str) -> str:
    if text.isascii() and "\x00" not in text:
        return text
    return _UNSTORABLE.sub(lambda match: f"\ufdd0{ord(match[0]):04x}", text)


def unpack(text: str) -> str:
    return _PACKED.sub(lambda match: chr(int(match[1], 16)), text) if "\ufdd0" in text else text


def pack_json(value: object) -> str:
    """JSON for a text column. jsonb would reorder keys, round numbers and refuse NUL."""
    return pack(_compact(value))


def _plain(value: object) -> object:
    """msgspec takes no subclass of these, and datasets hold some."""
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, float):
        return float(value)
    raise TypeError(f"a {type(value).__name__} is not JSON")


def json_packer(*, sort_keys: bool) -> Callable[[object], bytes]:
    """A quicker `pack_json`, in UTF-8. The value alone decides the bytes, so they can be hashed."""
    quick = msgspec.json.Encoder(enc_hook=_plain, order="sorted" if sort_keys else None).encode
    exact = json.JSONEncoder(ensure_ascii=False, sort_keys=sort_keys, separators=(",", ":")).encode

    def packed(value: object) -> bytes:
        try:
            data = quick(value)
            # msgspec writes NaN and the infinities as null.
            if data.find(b"null") < 0 and (data.isascii() or data.find(_MARK) < 0):
                return data
        except UnicodeEncodeError:
            pass
        return pack(exact(value)).encode()

    return packed


def unpack_json(text: str) -> Any:
    return read_json(unpack(text))


def read_json(data: str | bytes) -> Any:
    """As `json.loads`. msgspec is several times quicker, but refuses the lone surrogates that models write."""
    try:
        return msgspec.json.decode(data)
    except (msgspec.DecodeError, UnicodeError):
        return json.loads(data)


def write_json(value: object) -> bytes:
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:  # Only escapes can carry a lone surrogate.
        return json.dumps(msgspec.to_builtins(value), separators=(",", ":")).encode()


def digest(value: object) -> str:
    """128 bits of a JSON value, in hex, whatever the order of its keys."""
    return hashlib.sha256(_canonical(value).encode()).hexdigest()[:32]
