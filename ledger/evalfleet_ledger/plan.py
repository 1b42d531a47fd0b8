"""A plan: an eval file frozen for one model."""

from typing import Any, Literal

from msgspec import Struct, field, to_builtins

from evalfleet_ledger.text import digest

DIGEST_VERSION = 1
# The `api` of a route whose outputs come from a file. Its `provider` holds their digest.
IMPORTED = "imported"
VARIABLE = "$"  # A source with this before its name is an environment variable, and has no digest.
_IMAGE_BYTES = 6000  # Of text that costs about as much as an image.

Treatment = Literal["grade", "fail", "exclude"]

# One form for every protocol:
#   {"role": "system" | "user" | "assistant", "content": text}
#   {"role": "user", "content": [{"type": "text", "text": text}, {"type": "image", "url": a data: or http(s) URL}]}
#   {"role": "assistant", "content": text, "tool_calls": [{"id", "name", "arguments"}], "native": see `Answer`}
#   {"role": "tool", "tool_call_id": id, "name": name, "content": text, "is_error": bool}
Message = dict[str, Any]


def text_of(message: Message) -> str:
    """A message without its images."""
    content = message["content"]
    if isinstance(content, str):
        return content
    return "\n".join(part["text"] for part in content if part["type"] == "text")


def size_of(messages: list[Message]) -> int:
    """Bytes of text that would cost about as much."""
    size = 0
    for message in messages:
        size += len(text_of(message).encode(errors="replace"))
        if isinstance(parts := message["content"], list):
            size += _IMAGE_BYTES * sum(part["type"] == "image" for part in parts)
    return size


class Case(Struct, frozen=True):
    """One dataset row, rendered."""

    id: str
    messages: list[Message]
    targets: list[str]  # Any one of them is right. Empty: the eval file has no target.
    fields: dict[str, Any]  # The row, by column name.

    @property
    def prompt(self) -> str:
        """The text of the last user message."""
        return next((text_of(m) for m in reversed(self.messages) if m["role"] == "user"), "")

    @property
    def target(self) -> str | None:
        return self.targets[0] if self.targets else None


class Price(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """USD per million tokens. Cached and cache-write tokens cost `input` unless they have a price."""

    input: float
    output: float
    cached_input: float | None = None
    cache_write: float | None = None


class Route(Struct, frozen=True, kw_only=True):
    """An endpoint and a model, with every default filled in."""

    api: str
    model: str
    params: dict[str, Any] = {}
    provider: str  # Names the endpoint in identity and limits: the base URL, unless the file says.

    # Operational: outside the plan's digest, and free to change on resume.
    base_url: str
    adapter_version: int = 1  # Of the planner. A worker with another has drifted.
    api_key_env: str | None = None  # None: send no key.
    concurrency: int = 32
    rpm: float | None = None
    tpm: float | None = None
    timeout_s: float = 600
    stream: bool | None = None  # None: only where the protocol needs it for a long reply.
    pinned: bool = False
    serves: tuple[str, ...] = ()
    price: Price | None = None  # None: the listed price of this exact model name, if there is one.

    @property
    def identity(self) -> dict[str, Any]:
        return {"api": self.api, "model": self.model, "params": self.params, "provider": self.provider}

    @property
    def key(self) -> str:
        """What limits, backoff and outages belong to."""
        return digest([self.provider, self.model])[:16]


class Source(Struct, frozen=True):
    """A user's file that decides outputs or grades."""

    path: str  # Relative to `Plan.root`.
    digest: str | None  # None: it could not be read, or is too large.


class AgentSpec(Struct, frozen=True, kw_only=True):
    entry: str  # "agent.py:solve"
    sources: tuple[Source, ...] = ()  # Sorted by path. Its skills' files are among them.
    skills: dict[str, str] = {}  # Name to path.
    max_turns: int = 50
    max_tokens: int | None = None
    timeout_s: float = 3600
    # An agent can read the whole row, so the row is its input, but for the id and the target's own columns.
    not_input: tuple[str, ...] = ()


class GraderSpec(Struct, frozen=True, kw_only=True):
    type: str
    name: str
    options: dict[str, Any] = {}
    version: int = 1  # Of the grader's rules: a new version grades stored outputs again.
    route: Route | None = None  # A judge's.
    sources: tuple[Source, ...] = ()

    @property
    def identity(self) -> dict[str, Any]:
        parts = {"route": self.route and self.route.identity, "sources": to_builtins(self.sources)}
        return {"type": self.type, "options": self.options, "version": self.version} | _present(parts)

    @property
    def digest(self) -> str:
        return digest(self.identity)


class OutcomePolicy(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    truncated: Treatment = "grade"
    refused: Treatment = "grade"
    limited: Treatment = "grade"
    ungraded: Literal["gap", "fail"] = "gap"

    def of(self, finish: str | None) -> Treatment:
        """What becomes of an answer that ended this way."""
        by_finish = {"truncated": self.truncated, "refused": self.refused, "limited": self.limited}
        return by_finish.get(finish or "", "grade")


class RetryPolicy(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    max_attempts: int = 4
    backoff_s: float = 1
    backoff_max_s: float = 60
    give_up_after_s: float = 900


class Plan(Struct, frozen=True, kw_only=True):
    eval: str
    label: str  # The model's name in the eval file: runs are called `eval/label@number`.
    route: Route
    fallbacks: tuple[Route, ...] = ()
    agent: AgentSpec | None = None
    helpers: dict[str, Route] = {}
    repetitions: int = 1
    graders: tuple[GraderSpec, ...] = ()  # A run keeps the order that it began with.
    outcomes: OutcomePolicy = field(default_factory=OutcomePolicy)

    # Operational.
    root: str = ""  # The eval file's folder, where it was planned.
    retry: RetryPolicy = field(default_factory=RetryPolicy)
    budget_usd: float | None = None
    assume_unchanged_within_s: float | None = None
    on_drift: Literal["pause", "continue"] = "pause"
    gate: dict[str, float] = {}
    traces: str | None = None  # An absolute folder, or an object store URL.

    @property
    def imported(self) -> bool:
        return self.route.api == IMPORTED

    @property
    def main_routes(self) -> tuple[Route, ...]:
        return () if self.imported else (self.route, *self.fallbacks)

    @property
    def routes(self) -> tuple[Route, ...]:
        """Every route that a slot of this plan may call."""
        judges = (grader.route for grader in self.graders if grader.route)
        return (*self.main_routes, *self.helpers.values(), *judges)

    @property
    def generation(self) -> dict[str, Any]:
        """What decides the outputs, besides the cases."""
        agent = self.agent and {
            key: value for key, value in to_builtins(self.agent).items() if key != "not_input"
        }
        helpers = {name: route.identity for name, route in self.helpers.items()}
        return {
            "route": self.route.identity,
            "fallbacks": [route.identity for route in self.fallbacks],
            "repetitions": self.repetitions,
            **_present({"agent": agent, "helpers": helpers}),
        }

    @property
    def identity(self) -> dict[str, Any]:
        """What the plan's digest covers, besides its cases."""
        graders = {grader.name: grader.identity for grader in self.graders}
        return self.generation | {"graders": graders, "outcomes": to_builtins(self.outcomes)}

    def digest(self, cases_digest: str) -> str:
        return f"v{DIGEST_VERSION}:{digest([self.identity, cases_digest])}"


def _present(parts: dict[str, Any]) -> dict[str, Any]:
    """An unused feature stays out of a digest, so that adding features leaves old digests alone."""
    return {key: value for key, value in parts.items() if value}
