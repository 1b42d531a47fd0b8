"""Providers with real limits, and what a provider's log shows of them. The fleet's tests use these too."""

import time
from bisect import bisect_left
from itertools import accumulate

from evalfleet.simulator import Reply


def tokens(record):
    return record.usage.input_tokens + record.usage.output_tokens


def busiest(log, span_s, weight=lambda _: 1):
    """The most that arrived in any `span_s`."""
    starts, sums = [each.start for each in log], [0, *accumulate(map(weight, log))]
    return max(sums[bisect_left(starts, start + span_s)] - sums[n] for n, start in enumerate(starts))


def rate_limited(per_s, delay_s, retry_after_s=None):
    """A provider with a token bucket that holds one second's worth."""
    level, at = per_s, time.monotonic()

    def respond(seen):
        nonlocal level, at
        now = time.monotonic()
        level, at = min(per_s, level + (now - at) * per_s), now
        if level < 1:
            return Reply.throttled(retry_after_s)
        level -= 1
        return Reply("42", delay_s=delay_s)

    return respond


def concurrency_limited(most, delay_s, retry_after_s=None):
    """A provider that refuses whatever finds all its places taken."""
    ends = []

    def respond(seen):
        now = time.monotonic()
        ends[:] = [end for end in ends if end > now]
        if len(ends) >= most:
            return Reply.throttled(retry_after_s)
        ends.append(now + delay_s)
        return Reply("42", delay_s=delay_s)

    return respond
