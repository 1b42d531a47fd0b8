from datetime import UTC, datetime

import pytest
from msgspec.structs import replace

from evalfleet_ledger.compatibility import compare_plans, compare_sources, compatibility, window
from evalfleet_ledger.identity import Observation, Verdict, is_dated
from evalfleet_ledger.plan import AgentSpec, Source
from tests.support.ledger import PLAN

PINNED = replace(PLAN, route=replace(PLAN.route, pinned=True, params={"temperature": 0}))
MODEL = PLAN.route.model
SEEN = Observation(MODEL, MODEL, False)


def with_route(**keys):
    return replace(PINNED, route=replace(PINNED.route, **keys))


@pytest.mark.parametrize(
    ("now", "reason"),
    [
        (with_route(params={"temperature": 1}), "temperature was 0, now 1"),
        (with_route(params={}), "temperature was 0, now not set"),
        (with_route(params={"temperature": 0, "stop": None}), "stop changed"),
        (with_route(model="other"), f"model was {MODEL}, now other"),
        (with_route(api="anthropic"), "protocol was openai-chat, now anthropic"),
        (with_route(adapter_version=2), "adapter version was 1, now 2"),
        (replace(PINNED, agent=AgentSpec(entry="a.py:f")), "agent was not set, now a.py:f"),
    ],
)
def test_a_difference_is_named(now, reason):
    assert compare_plans(PINNED, now) == (Verdict.MISMATCH, (reason,))


def test_operational_keys_and_fallbacks_are_no_difference():
    now = replace(with_route(concurrency=1, timeout_s=5, stream=True), fallbacks=(PLAN.route,), repetitions=3)
    assert compare_plans(PINNED, now).verdict is Verdict.MATCH


@pytest.mark.parametrize(
    ("now", "verdict"),
    [
        ({"a.py": "1", "b.py": "2"}, Verdict.MATCH),
        ({"a.py": "1", "b.py": "3"}, Verdict.MISMATCH),
        ({"a.py": "1"}, Verdict.MISMATCH),
        ({"a.py": "1", "b.py": None}, Verdict.UNKNOWN),
        ({"a.py": None}, Verdict.UNKNOWN),
        ({"a.py": None, "b.py": "3"}, Verdict.MISMATCH),
    ],
)
def test_unreadable_source_is_unknown_and_hides_no_change(now, verdict):
    then = [Source("a.py", "1"), Source("b.py", "2")]
    assert compare_sources(then, [Source(*item) for item in now.items()]).verdict is verdict


@pytest.mark.parametrize(
    ("now", "seen", "was_assumed", "verdict"),
    [
        (PINNED, SEEN, False, Verdict.MATCH),
        (PINNED, SEEN, True, Verdict.UNKNOWN),
        (with_route(pinned=False), SEEN, False, Verdict.UNKNOWN),
        (PINNED, SEEN._replace(served=None), False, Verdict.UNKNOWN),
        (PINNED, SEEN._replace(unverified="a.py could not be read"), False, Verdict.UNKNOWN),
        (with_route(pinned=False), SEEN._replace(served="other"), True, Verdict.MISMATCH),
    ],
)
def test_a_match_needs_everything_and_a_mismatch_one_thing(now, seen, was_assumed, verdict):
    assert compatibility(PINNED, now, None, [seen], was_assumed=was_assumed).verdict is verdict


def test_only_a_date_pins_a_name():
    assert all(
        map(is_dated, ["gpt-4o-2024-08-06", "claude-3-haiku-20240307", "gpt-4-0613", "claude@20240620"])
    )
    assert not any(map(is_dated, ["gpt-4o", "llama-3-8b-8192", "mistral-latest", "embed-1024x", "bert-1024"]))


@pytest.mark.parametrize("suffix", ["1106", "1212", "0528", "0128", "2024-10-24", "20241024-v1:0"])
def test_a_date_that_cannot_be_a_size_pins(suffix):
    assert is_dated(f"model-{suffix}")


@pytest.mark.parametrize("suffix", ["1000", "1008", "1024", "1024-v1:0", "1120", "1200", "1216", "0139"])
def test_what_may_be_a_size_or_is_no_day_pins_nothing(suffix):
    assert not is_dated(f"model-{suffix}")


def test_no_window_admits_nothing():
    assert window(datetime.now(UTC), None) == (None, None)
