"""What a request or a grader can come to. A failure has no text to grade by mistake."""

from collections.abc import Iterable
from enum import StrEnum
from typing import Any

from msgspec import Struct


class Finish(StrEnum):
    """How an answer ended. Each is a result, and none is tried again."""

    ANSWERED = "answered"
    TRUNCATED = "truncated"
    REFUSED = "refused"
    LIMITED = "limited"  # An agent reached its limit of turns, tokens or time.


class Reason(StrEnum):
    """Why a request or an attempt gave no result."""

    # Infrastructure: a new attempt may work.
    TIMEOUT = "timeout"
    UNREACHABLE = "unreachable"  # No connection was made, so nothing was sent.
    CONNECTION = "connection"
    SERVER_ERROR = "server_error"
    BAD_REPLY = "bad_reply"
    WORKER_LOST = "worker_lost"
    UNGRADED = "ungraded"
    # Nobody's fault: these use up no attempt allowance.
    THROTTLED = "throttled"
    INTERRUPTED = "interrupted"
    NOT_CALLED = "not_called"  # A gap that a regrading run took over, and left alone.
    # This case can never work.
    TOO_LONG = "too_long"
    BAD_CASE = "bad_case"
    CRASH = "crash"
    NO_OUTPUT = "no_output"  # An imported file lacks it, so there is nothing to requeue.
    # No case can work: the run pauses.
    AUTH = "auth"
    QUOTA = "quota"
    UNKNOWN_MODEL = "unknown_model"
    BAD_REQUEST = "bad_request"


def listed(words: Iterable[str]) -> str:
    """Outcomes as SQL, to follow `IN`."""
    return "(" + ", ".join(f"'{word}'" for word in words) + ")"


ANSWERS = listed(Finish)
INFRASTRUCTURE = frozenset(
    {
        Reason.TIMEOUT,
        Reason.UNREACHABLE,
        Reason.CONNECTION,
        Reason.SERVER_ERROR,
        Reason.BAD_REPLY,
        Reason.WORKER_LOST,
        Reason.UNGRADED,
    }
)
RETRYABLE = INFRASTRUCTURE | {Reason.NOT_CALLED}  # The dead letters that any resume takes up.
CASE_FATAL = frozenset({Reason.TOO_LONG, Reason.BAD_CASE, Reason.CRASH})
RUN_FATAL = frozenset({Reason.AUTH, Reason.QUOTA, Reason.UNKNOWN_MODEL, Reason.BAD_REQUEST})


class Usage(Struct, frozen=True):
    """Tokens of one request. Input includes cached and cache-write tokens; output includes reasoning."""

    input_tokens: int
    output_tokens: int
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0


class ToolCall(Struct, frozen=True):
    id: str
    name: str
    arguments: str  # JSON as the model wrote it, which may not parse.


class Answer(Struct, frozen=True):
    text: str
    finish: Finish = Finish.ANSWERED
    reasoning: str | None = None
    tool_calls: tuple[ToolCall, ...] = ()
    # With tool calls: JSON that the same route needs back unchanged, such as signed reasoning.
    native: Any = None


class Failure(Struct, frozen=True):
    reason: Reason
    detail: str  # One line for a person, with no secret in it.
    retry_after_s: float | None = None


class Exchange(Struct, frozen=True, kw_only=True):
    """One HTTP call, as it ended. None means that the provider did not say."""

    outcome: Answer | Failure
    usage: Usage | None = None
    served_model: str | None = None
    status: int | None = None
    provider_request_id: str | None = None
    latency_ms: int = 0
    raw: bytes | None = None  # The body as received, but for the API key.
    sent: bool = True


class Grade(Struct, frozen=True):
    score: float  # From 0 to 1.
    extracted: str | None = None
    why: str | None = None
    no_answer: bool = False  # Scores 0, and is counted apart from wrong answers.


class GraderFailure(Struct, frozen=True):
    """Neither a pass nor a fail."""

    detail: str
