"""A slot's Celery task as it lies in Redis: task protocol 2 in kombu's envelope.

Written from a template, which is cheaper than kombu's producer and spares a planner importing Celery.
Tests hold it to what Celery itself writes and reads.
"""

import json
import os
from base64 import b64encode
from collections.abc import Iterable

import msgspec

TASK = "evalfleet.fill_slot"


class _Headers(msgspec.Struct, gc=False):
    task: str
    id: str


class _Envelope(msgspec.Struct, gc=False):
    body: bytes  # msgspec undoes the base64.
    headers: _Headers


_open_envelope = msgspec.json.Decoder(_Envelope).decode
_read_arguments = msgspec.json.Decoder(tuple[tuple[int], msgspec.Raw, msgspec.Raw]).decode


def tasks(queue: str, slot_ids: Iterable[int]) -> list[bytes]:
    task_id = f"%d-{os.urandom(6).hex()}"
    envelope = {
        "body": "%b",
        "content-encoding": "utf-8",
        "content-type": "application/json",
        "headers": {"task": TASK, "id": task_id, "argsrepr": "(%d,)"},
        "properties": {
            "delivery_info": {"exchange": "", "routing_key": queue},
            "body_encoding": "base64",
            "delivery_tag": task_id,
        },
    }
    template = json.dumps(envelope, separators=(",", ":")).encode()
    return [template % (b64encode(b"[[%d], {}, {}]" % slot), slot, slot, slot) for slot in slot_ids]


def read(raw: bytes) -> tuple[str, int] | None:
    """The task's id and its slot's, or None if the message is not one of our tasks."""
    try:
        envelope = _open_envelope(raw)
        [slot_id], _, _ = _read_arguments(envelope.body)
    except (msgspec.DecodeError, ValueError):
        return None
    return (envelope.headers.id, slot_id) if envelope.headers.task == TASK else None
