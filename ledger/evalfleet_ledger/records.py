"""What a worker reads from and writes to the ledger. Strings in the writes are already `pack`ed.

`Ticket`, `Opening`, `Closing`, `Step` and `GradeRow` mirror the types in `sql/attempts.sql`, field for field.
"""

import itertools
import os
import time
from functools import lru_cache
from typing import Annotated, Literal, NamedTuple

from msgspec import Meta, Struct

from evalfleet_ledger.outcomes import Answer, Finish, Grade, Reason
from evalfleet_ledger.plan import Case

Uuid = Annotated[str, Meta(title="uuid")]
BigInt = Annotated[int, Meta(title="int8")]
Role = Literal["main", "child", "judge"]
Purpose = Literal["entry", "execution"]

_process = os.urandom(6).hex()
_counter = itertools.count(int.from_bytes(os.urandom(2)))


def new_id() -> str:
    """A version 7 UUID. Ids that rise with time keep index inserts on a few hot pages."""
    count = next(_counter)
    return f"{_id_start(time.time_ns() // 1_000_000, count >> 12)}{count & 0xFFF:03x}-{_process}"


@lru_cache(maxsize=1)
def _id_start(now_ms: int, count: int) -> str:
    return f"{now_ms >> 16:08x}-{now_ms & 0xFFFF:04x}-7{count & 0xFFF:03x}-8"


class Ticket(Struct, gc=False):
    """A claim to be made."""

    slot_id: BigInt
    claim_id: Uuid


class Claim(Struct, frozen=True):
    """The right to work on a slot, until a newer claim."""

    id: str
    slot_id: int
    attempt_id: str
    tries: int
    case: Case
    case_digest: str
    answer: Answer | None  # The stored output, when only grading is left.
    grades: dict[str, Grade]  # Those that it has already, by grader digest.


class Opening(Struct, kw_only=True, gc=False):
    """A request about to be sent."""

    id: Uuid
    claim_id: Uuid
    slot_id: BigInt
    role: Role
    purpose: Purpose
    name: str | None = None
    api: str
    provider: str
    model: str
    fallback: bool
    behaviour: Uuid
    estimate_usd: float | None = None
    messages: str | None = None
    under_way: bool = False  # Its attempt holds paid replies, so it may finish after its command has left.


class Closing(Struct, kw_only=True, gc=False):
    """How a request ended."""

    id: Uuid
    attempt_id: Uuid
    outcome: str
    status: int | None = None
    latency_ms: int | None = None
    served_model: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None
    cost_usd: float | None = None
    charge_usd: float  # Against a budget.
    provider_request_id: str | None = None
    detail: str | None = None
    reply: bytes | None = None


class Step(Struct, kw_only=True, gc=False):
    """A slot's next state, and the end of its attempt if that comes with it."""

    slot_id: BigInt
    claim_id: Uuid
    attempt_id: Uuid
    # running: the output is stored, and grading goes on.
    state: Literal["running", "waiting", "dead", "done"]
    tries: int
    delay_s: float
    reason: Reason | None = None
    detail: str | None = None
    outcome: str | None = None  # Of the attempt. None if it ended in an earlier step.
    evidence: str | None = None
    output: str | None = None
    reasoning: str | None = None
    scores: list[float | None] | None = None
    no_answer: list[bool] | None = None
    snapshot: str | None = None
    pause: str | None = None


class Output(NamedTuple):
    """One that was made elsewhere."""

    line: int
    case_id: str
    rep: int | None  # None: a case's outputs count from 1, in the file's order.
    text: str | None  # None: a gap.
    finish: Finish = Finish.ANSWERED


class Note(Struct):
    """News of a run that cannot wait for an attempt's end."""

    run_id: int
    entry_limit: int | None = None
    pause: str | None = None


class GradeRow(Struct, kw_only=True, gc=False):
    slot_id: BigInt
    claim_id: Uuid
    grader_digest: Uuid
    case_digest: Uuid
    score: float | None
    no_answer: bool
    extracted: str | None = None
    why: str | None = None


class Commit(Struct):
    """All that one claim has to store at one moment. It lands whole or not at all."""

    slot_id: int
    closings: list[Closing] = []
    step: Step | None = None
    grades: list[GradeRow] = []
