import math

import pytest
from msgspec.structs import replace

from evalfleet_ledger import case_sets
from evalfleet_ledger.errors import UsageError
from evalfleet_ledger.text import unpack, unpack_json
from tests.support.ledger import GRADER, PLAN, ROUTE, case, store

CASES = [case(name) for name in "abc"]


def stored(ledger, cases, **options):
    with ledger.transaction() as tx:
        return store(tx, cases, **options)


def test_order_does_not_matter(ledger):
    assert stored(ledger, CASES) == stored(ledger, CASES[::-1])
    assert ledger.value("SELECT count(*) FROM cases") == 3


def test_digests_follow_what_changed(ledger):
    before = stored(ledger, CASES)
    for change in ({"id": "z"}, {"targets": ["5"]}, {"fields": {"k": 1}}, {"messages": case("z").messages}):
        after = stored(ledger, [replace(CASES[0], **change), *CASES[1:]])
        assert after.digest != before.digest
        assert (after.inputs_digest != before.inputs_digest) == ("messages" in change)


class Text(str):
    pass


class Number(float):
    pass


def test_fields_are_stored_exactly_and_told_apart(ledger):
    values = [None, "null", math.nan, math.inf, 1, 1.0, True, 2**70, 2**70 + 1, 1e-7]
    values += ["\ud800", "\udc00", "\ufdd0d800", "\0", "é\t\n\\.\n"]
    cases = [replace(CASES[0], id=f"{n}{value}", fields={"k": value}) for n, value in enumerate(values)]
    stored(ledger, cases)
    rows = ledger.rows("SELECT case_id, fields, digest FROM cases ORDER BY case_no")
    assert [(unpack(row.case_id), repr(unpack_json(row.fields))) for row in rows] == [
        (each.id, repr(each.fields)) for each in cases
    ]
    assert len({row.digest for row in rows}) == len(values)


@pytest.mark.parametrize("other", ["x", None, "\ud800"])
def test_neither_key_order_nor_subclass_changes_a_digest(ledger, other):
    one = {"a": {"x": 1e-7, "y": "t"}, "b": other}
    same = {"b": other, "a": {"y": Text("t"), "x": Number(1e-7)}}
    assert len({stored(ledger, [replace(CASES[0], fields=fields)]) for fields in (one, same)}) == 1


def test_plan_digest_is_stable(ledger):
    """If this changes, no stored run can be resumed: raise DIGEST_VERSION."""
    assert PLAN.digest(stored(ledger, CASES).digest) == "v1:ca2633829b49a2b2c6188bde5511499e"


def test_plan_digest_covers_identity_and_no_operational_key():
    route = replace(ROUTE, base_url="http://127.0.0.1:8/v1", concurrency=1, rpm=5, serves=("x",), pinned=True)
    assert replace(PLAN, route=route, budget_usd=1, gate={"exact": 1}).digest("c") == PLAN.digest("c")
    routes = [{"model": "b"}, {"provider": "b"}, {"api": "b"}, {"params": {"seed": 1}}]
    changes = [
        {},
        {"repetitions": 2},
        {"fallbacks": (ROUTE,)},
        {"graders": (replace(GRADER, version=2),)},
        {"outcomes": replace(PLAN.outcomes, refused="fail")},
        *({"route": replace(ROUTE, **change)} for change in routes),
    ]
    assert len({replace(PLAN, **change).digest("c") for change in changes}) == len(changes)


@pytest.mark.parametrize(
    ("cases", "message"),
    [
        ([*CASES, case("b", "Another")], r"a\.jsonl, lines 2 and 4: both have the id 'b'"),
        ([], "has no rows"),
    ],
)
def test_bad_cases_are_named_and_leave_nothing(ledger, cases, message):
    with pytest.raises(UsageError, match=message):
        stored(ledger, cases)
    assert ledger.value("SELECT count(*) FROM cases") == 0


def test_identical_rows_stay_separate_cases(ledger):
    found = stored(ledger, map(case, "abaa"), has_ids=False)
    rows = ledger.rows("SELECT case_id, occurrence FROM cases ORDER BY case_no")
    assert rows == [("a", 1), ("b", 1), ("a-2", 2), ("a-3", 3)]
    assert found.digest != stored(ledger, map(case, "abbb"), has_ids=False).digest


def test_a_source_is_known_once_stored(ledger):
    with ledger.transaction() as tx:
        assert case_sets.known(tx, "file") is None
        found = case_sets.store(tx, enumerate(CASES), source_digest="file", label="a.jsonl", has_ids=True)
        assert case_sets.known(tx, "file") == found
