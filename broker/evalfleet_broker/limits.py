"""Fleet-wide limits. Every request needs a permit from its route's gate; `take.lua` decides."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Protocol

import msgspec
import redis
import redis.asyncio

from evalfleet_broker.connection import Broker, end_if_cancelled
from evalfleet_broker.spacing import Spacing

log = logging.getLogger(__name__)

_SCRIPT = (Path(__file__).parent / "take.lua").read_text()
_POLL_MAX_S = 0.2
_NO_ROOM_S = 0.03  # How long good news may wait while this worker could start nothing.
_REPORT_EVERY_S = 0.5
_STALE_S = 0.5


class Limits(NamedTuple):
    concurrency: int
    rpm: float | None = None
    tpm: float | None = None


class Ask(msgspec.Struct):
    """What a worker tells `take.lua`."""

    # What happened since the last call.
    successes: int = 0
    first_failures: int = 0  # Since the last success.
    refusals: int = 0  # Throttles since the last success.
    throttles: int = 0
    timeouts: int = 0
    unspent: int = 0  # Permits that came back with no request made.
    tokens_owed: float = 0  # Used, less what permits were charged for.
    # How things stand.
    worker: str = ""
    presence: str = ""  # With a worker's id added, its channel.
    seen: bool = False  # The route's state was there a moment ago.
    concurrency: int = 0
    rpm: float = 0
    tpm: float = 0
    tokens_each: float = 0
    held: int = 0
    hold_ms: float = 0
    resumes: int = 0  # As of its last call.
    untried: bool = False
    # What it wants.
    waiting: int = 0
    room: int = 0
    retry_queues: int = 0


class Intake(Protocol):
    """Where a gate delivers messages."""

    def reserve(self, gate: "Gate") -> int:
        """Set room aside, and return for how many tasks."""

    def deliver(self, gate: "Gate", reserved: int, messages: Sequence[tuple[bytes, "Permit"]]) -> None: ...


class Permit:
    """Leave to make one request. It is held until the answer is stored, so a crash loses no more than the limit."""

    __slots__ = ("_granted_at", "_released", "_spent", "gate", "prompt_tokens", "tokens")

    def __init__(self, gate: "Gate", tokens: float) -> None:
        self.gate = gate
        self.tokens = tokens  # What the route has been charged for it.
        self.prompt_tokens = 0.0
        self._granted_at = time.monotonic()
        self._released = self._spent = False

    def spend(self, prompt_tokens: float = 0, output_tokens: float = 0) -> bool:
        """Call just before sending a request of about this size. If False, release this permit and get another."""
        now, gate = time.monotonic(), self.gate
        if now < gate.hold_until:
            return False
        # Requests that were held up together would go as a burst.
        if (gate.limits.rpm or gate.limits.tpm) and now - self._granted_at > _STALE_S:
            return False
        if gate.limits.tpm and not gate.charge(self, prompt_tokens, output_tokens):
            return False
        self._spent = True
        return True

    def release(self) -> None:
        if not self._released:
            self._released = True
            self.gate.give_back(self, spent=self._spent)


class Gate:
    """This worker's door to one route. Messages come with their permits, so nothing is prefetched."""

    def __init__(
        self, broker: Broker, client: redis.asyncio.Redis, key: str, worker_id: str, intake: Intake
    ) -> None:
        self.key = key
        self.limits = Limits(1)
        self.retry_queues: list[str] = []
        self.untried_queues: list[str] = []
        self.untried = False  # Some run on this route has slots that an outage would burn.
        self.tokens_each = 1.0  # A permit's price, which is paid before its request's size is known.
        self.held = 0
        self.spacing = Spacing()
        self.hold_until = 0.0
        self.outage = False
        self.stalled_s = 0.0  # For how long the route has been throttled or down with no success.
        self._keys = [broker.key("route", key), broker.key("route", key, "holders")]
        self._script = client.register_script(_SCRIPT)
        self._worker_id, self._presence = worker_id, broker.key("worker", "")
        self._answers = 0
        self._tokens_beyond = 0.0  # The recent mean of an answer's usage, less the guess at its prompt.
        self._intake = intake
        self._news = Ask()
        self._first_tries: deque[asyncio.Future[Permit | None]] = deque()
        self._retries: deque[asyncio.Future[Permit | None]] = deque()
        self._woken = asyncio.Event()
        self._turn = self._resumes = 0
        self._reported_at = float("-inf")
        self._reported_held = 0

    @property
    def reported_idle(self) -> bool:
        return not self.held and self._news == Ask()

    def wake(self) -> None:
        self._woken.set()

    def request(self, *, first_try: bool) -> asyncio.Future[Permit | None]:
        """Join the line for a permit. Resolving the future with None leaves the line."""
        waiter: asyncio.Future[Permit | None] = asyncio.get_running_loop().create_future()
        (self._first_tries if first_try else self._retries).append(waiter)
        self.wake()
        return waiter

    def charge(self, permit: Permit, prompt_tokens: float, output_tokens: float) -> bool:
        """Correct a permit's price to its request's size. False if that is over twice what was paid.

        Half a second's worth of tokens can be saved up, so twice that keeps a burst within one second's worth.
        """
        tokens = max(1, prompt_tokens + (self._tokens_beyond if self._answers else output_tokens))
        # Up at once and down slowly: a price that is too high is only lent for a moment.
        self.tokens_each = max(tokens, self.tokens_each + (tokens - self.tokens_each) / 8)
        if tokens > 2 * permit.tokens:
            return False
        self._news.tokens_owed += tokens - permit.tokens
        permit.tokens, permit.prompt_tokens = tokens, prompt_tokens
        self.wake()
        return True

    def give_back(self, permit: Permit, *, spent: bool) -> None:
        self.held -= 1
        if not spent:
            self._news.unspent += 1
            self._news.tokens_owed -= permit.tokens
        self.wake()

    def succeeded(self, permit: Permit, tokens: int | None) -> None:
        news = self._news
        news.successes += 1
        news.first_failures = news.refusals = 0
        if tokens is not None and self.limits.tpm:
            news.tokens_owed += tokens - permit.tokens
            self._answers += 1
            beyond = tokens - permit.prompt_tokens
            self._tokens_beyond += (beyond - self._tokens_beyond) / min(self._answers, 32)

    def failed(self, retry_after_s: float | None, *, first_try: bool, timed_out: bool) -> None:
        self._hold(retry_after_s)
        self._news.first_failures += first_try
        self._news.timeouts += timed_out

    def throttled(self, retry_after_s: float | None) -> None:
        self._news.throttles += 1
        self._news.refusals += 1
        self._hold(retry_after_s)

    def _hold(self, seconds: float | None) -> None:
        if seconds:
            self.hold_until = max(self.hold_until, time.monotonic() + seconds)
            self.wake()

    async def run(self) -> None:
        busy_at = time.monotonic()
        while True:
            end_if_cancelled()
            self._woken.clear()
            try:
                granted, wait_s = await self.exchange()
            except (redis.RedisError, OSError) as error:
                log.debug("Waiting for Redis: %s", error)
                await asyncio.sleep(0.2)
                continue
            if granted:
                busy_at = time.monotonic()
                continue
            if self.untried_queues or self._first_tries or self._retries:
                # Look again soon while work is flowing, and less often as it dries up.
                wait_s = wait_s or min(_POLL_MAX_S, 0.005 + (time.monotonic() - busy_at) / 20)
            with suppress(TimeoutError):
                async with asyncio.timeout(min(wait_s or _REPORT_EVERY_S, _REPORT_EVERY_S)):
                    await self._woken.wait()

    async def exchange(self, *, leaving: bool = False) -> tuple[int, float]:
        """One call of the script. Returns how many permits came, and how long a limit says to wait."""
        now, news = time.monotonic(), self._news
        room = self._intake.reserve(self) if self.retry_queues or self.untried_queues else 0
        urgent = (
            self._first_tries
            or self._retries
            or news.throttles
            or news.first_failures
            or self.hold_until > now
        )
        if self.untried_queues and not (room or urgent or leaving):
            changed = self.held != self._reported_held
            if now - self._reported_at < (_NO_ROOM_S if changed else _REPORT_EVERY_S):
                return 0, 0
        ask, self._news = news, Ask()
        ask.worker, ask.presence, ask.seen = self._worker_id, self._presence, now - self._reported_at < 30
        ask.concurrency, ask.rpm, ask.tpm = (
            self.limits.concurrency,
            self.limits.rpm or 0,
            self.limits.tpm or 0,
        )
        ask.tokens_each = self.tokens_each
        ask.held, ask.hold_ms = self.held, max(0, self.hold_until - now) * 1000
        ask.resumes = self._resumes
        for line in (self._first_tries, self._retries):
            while line and line[0].done():
                line.popleft()
        ask.untried = self.untried or bool(self._first_tries)
        ask.waiting = len(self._first_tries) + len(self._retries)
        ask.retry_queues = len(self.retry_queues)
        queues = [*_rotated(self.retry_queues, self._turn), *_rotated(self.untried_queues, self._turn)]
        ask.room = room
        messages: list[tuple[bytes, Permit]] = []
        try:
            permits, popped, wait_ms, outage, stalled_ms, self._resumes = await self._script(
                keys=self._keys + queues, args=[msgspec.json.encode(ask)]
            )
            self._reported_at, self.outage, self.stalled_s = now, bool(outage), stalled_ms / 1000
            if self._resumes > ask.resumes:
                self.hold_until = 0
            self.held += len(popped)
            # Counting empty calls too could fall into step with the runs, and give one of them every turn.
            self._turn += bool(popped)
            messages = [(raw, Permit(self, ask.tokens_each)) for raw in popped]
            self._serve_line(permits, ask.tokens_each)
            self._reported_held = self.held
            return permits + len(popped), wait_ms / 1000
        finally:
            self._intake.deliver(self, ask.room, messages)

    def _serve_line(self, permits: int, tokens: float) -> None:
        # An outage is probed with first tries, which have their whole allowance left.
        lines = (self._first_tries, self._retries) if self.outage else (self._retries, self._first_tries)
        for line in lines:
            while permits and line:
                if not (waiter := line.popleft()).done():
                    waiter.set_result(Permit(self, tokens))
                    self.held += 1
                    permits -= 1


def _rotated(items: list[str], turn: int) -> list[str]:
    start = turn % len(items) if items else 0
    return items[start:] + items[:start]


def forget_trouble(broker: Broker, route_key: str) -> None:
    """Give a route a clean start, since its user may have mended whatever held up an earlier command."""
    key = broker.key("route", route_key)
    with broker.client() as client, client.pipeline() as pipe:
        pipe.hdel(key, "window", "refusals", "rounds", "hold_until", "streak", "failing_since")
        pipe.hincrby(key, "resumes").expire(key, 60).execute()
