"""Attempts of many requests, as agents and judges make them."""

import json

from msgspec import structs

from evalfleet.reports import print_report, summarize
from evalfleet.reports.case import read_case
from evalfleet.reports.case_text import print_cases
from evalfleet_ledger import work
from evalfleet_ledger.records import Closing
from evalfleet_ledger.text import pack_json
from tests.support.ledger import Bench, answer, case, opening

PICTURE = {"type": "image", "url": "data:image/png;base64," + "QUJD" * 500}
PROMPT = [{"role": "user", "content": [{"type": "text", "text": "What is this?"}, PICTURE]}]
CALL = {
    "role": "assistant",
    "content": "",
    "tool_calls": [{"id": "1", "name": "zoom", "arguments": '{"x": 2}'}],
}
RESULT = {"role": "tool", "tool_call_id": "1", "name": "zoom", "content": "Too far\x1b", "is_error": True}


def test_roles_are_billed_apart_and_each_message_is_shown_once(ledger, printed):
    bench = Bench(ledger, [structs.replace(case("c"), messages=PROMPT)])
    [claim] = bench.claim()
    closings = []
    for role, name, served, cost, messages in [
        ("main", None, "model-a", 0.5, None),
        ("child", "research", "model-c", None, [{"role": "user", "content": "Look it up."}]),
        ("main", None, "model-a", 0.5, [*PROMPT, CALL, RESULT]),
        ("judge", "fair", "judge-1", 2, [{"role": "user", "content": "Is it right?"}]),
        ("main", None, "model-a", None, [*PROMPT, CALL, RESULT, {"role": "user", "content": "Go on."}]),
    ]:
        request, parts = opening(claim)
        request.role, request.name, request.messages = role, name, messages and pack_json(messages)
        work.open_requests(ledger, [(request, parts)])
        bill = {"input_tokens": 100, "output_tokens": 7, "cost_usd": cost, "charge_usd": 0}
        closings.append(
            Closing(
                id=request.id,
                attempt_id=claim.attempt_id,
                outcome="answered",
                served_model=served,
                latency_ms=9,
                **bill,
            )
        )
    commit = answer(claim, request.id)
    commit.closings, commit.step.outcome = closings, "limited"
    commit.grades[0].extracted, commit.grades[0].why = "four", "the last line"
    bench.commit(commit)

    summary = summarize(ledger, bench.run_id)
    assert (summary.limited, summary.attribution.match) == (1, 1)
    print_report([summary])
    shown = printed()
    assert "1 stopped at an agent's limit" in shown
    assert "child 1 100 7 unknown 9 ms judge 1 100 7 $2.00 9 ms main 3 300 21 ≥ $1.00 9 ms" in shown
    assert "no listed price for model-a, model-c; set `price`" in shown
    assert "judge-1 1 100 7 $2.00 9 ms model-a 3 300 21" in shown

    print_cases([read_case(ledger, bench.run_id, "c")])
    shown = printed()
    assert "QUJD" not in shown
    for once in (
        "What is this? │ [image: image/png, 1,500 bytes]",
        "Request 2, child research (user) │ Look it up.",
        'Request 3, main (assistant) │ [calls zoom with {"x": 2}]',
        "(error of zoom) │ Too far\\x1b",
        "Request 4, judge fair (user) │ Is it right?",
        "Request 5, main (user) │ Go on.",
        "exact 1 four the last line",
    ):
        assert shown.count(once) == 1, once


def test_replies_are_shown_once_and_the_judge_follows_the_output(ledger, printed):
    bench = Bench(ledger, [case("c")])
    [claim] = bench.claim()
    zoom = {"id": "1", "type": "function", "function": {"name": "zoom", "arguments": '{"x": 2}'}}
    closings = []
    for role, name, messages, reply in [
        ("main", None, None, {"content": "", "tool_calls": [zoom]}),
        ("child", "research", [{"role": "user", "content": "Look."}], {"content": "Found\x1b it."}),
        ("main", None, [*case("c").messages, CALL, RESULT], {"content": "Four."}),
        ("judge", "judge", [{"role": "user", "content": "Is it right?"}], {"content": "Quite right."}),
    ]:
        request, parts = opening(claim)
        request.role, request.name, request.messages = role, name, messages and pack_json(messages)
        work.open_requests(ledger, [(request, parts)])
        body = json.dumps({"choices": [{"message": reply, "finish_reason": "stop"}]}).encode()
        closings.append(
            Closing(
                id=request.id,
                attempt_id=claim.attempt_id,
                outcome="answered",
                status=200,
                charge_usd=0,
                reply=body,
            )
        )
    commit = answer(claim, request.id, "Four.")
    commit.closings = closings
    bench.commit(commit)

    print_cases([read_case(ledger, bench.run_id, "c")])
    shown = printed()
    assert 'Request 1, main (reply) │ [calls zoom with {"x": 2}]' in shown
    assert "Request 2, child research (reply) │ Found\\x1b it." in shown
    assert "│ Four. Request 4, judge (user) │ Is it right? Request 4, judge (reply) │ Quite right." in shown
    assert (shown.count("calls zoom"), shown.count("Four.")) == (1, 1)
