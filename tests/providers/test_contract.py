"""What holds for every protocol, streamed and not."""

import json

import pytest

from evalfleet.simulator import Reply
from evalfleet_ledger.outcomes import Answer, Finish, Reason, ToolCall, Usage
from evalfleet_ledger.plan import Price
from evalfleet_workers.prices import cost_usd
from evalfleet_workers.providers import Call, adapter_for
from tests.providers.calls import (
    APIS,
    PICTURES,
    TOOLS,
    after_tools,
    exchange,
    exchanges,
    overdue,
    received,
    route_to,
)

KEY = "sk-test-Ab3dEf9GhIjKlMn0pQrStUv7wXyZ"
ASK = [{"role": "user", "content": "Q"}]
CALLS = Reply.calls(
    ("search", {"q": "é😀 " * 9}), ("clock", {}), text="Looking.", reasoning="Two things. " * 3
)
# 2,000 in, of which 1,500 cached; 400 out, of which 300 reasoning. Spelled out, so the simulator cannot agree by error.
COUNTS = {
    "openai-chat": {
        "prompt_tokens": 2000,
        "prompt_tokens_details": {"cached_tokens": 1500},
        "completion_tokens": 400,
        "completion_tokens_details": {"reasoning_tokens": 300},
    },
    "openai-responses": {
        "input_tokens": 2000,
        "input_tokens_details": {"cached_tokens": 1500},
        "output_tokens": 400,
        "output_tokens_details": {"reasoning_tokens": 300},
    },
    "anthropic": {
        "input_tokens": 500,
        "cache_read_input_tokens": 1500,
        "cache_creation_input_tokens": None,
        "output_tokens": 400,
        "output_tokens_details": {"thinking_tokens": 300},
    },
    "gemini": {
        "promptTokenCount": 1900,
        "toolUsePromptTokenCount": 100,
        "cachedContentTokenCount": 1500,
        "candidatesTokenCount": 100,
        "thoughtsTokenCount": 300,
    },
}


@pytest.fixture(params=APIS)
def api(request):
    return request.param


@pytest.fixture(params=[False, True], ids=["plain", "streamed"])
def way(request, api):
    return {"api": api, "stream": request.param}


def endings(found):
    return [got.outcome if isinstance(got.outcome, Answer) else got.outcome.reason for got in found]


def test_an_answer_is_billed_alike_in_every_way_of_counting(way, api):
    usage = Usage(2000, 400, cached_tokens=1500, reasoning_tokens=300)
    route = route_to("", price=Price(input=2, cached_input=0.5, output=8))
    replies = [
        Reply("4 " * 50, usage=counts, model="beta", reasoning="Hm.") for counts in (COUNTS[api], usage)
    ]
    for got in exchanges(*replies, **way):
        assert got.outcome == Answer("4 " * 50, Finish.ANSWERED, "Hm.")
        assert (got.usage, got.served_model) == (usage, "beta")
        assert got.usage.input_tokens + got.usage.output_tokens == 2400
        assert cost_usd(route, got.usage, "beta") == pytest.approx(0.00495)
        assert got.raw.startswith(b"{") is not way["stream"]
        stored = adapter_for(api).read(got.raw)  # As the audit does.
        assert (stored.outcome, stored.usage, stored.served_model) == (got.outcome, usage, "beta")


def test_unknown_usage_and_model_stay_unknown(way, api):
    absurd = {name: -1 if isinstance(count, int) else count for name, count in COUNTS[api].items()}
    replies = [Reply("A", usage=usage, model=None) for usage in (None, Usage(0, 0), Usage(2**31, 1), absurd)]
    for got in exchanges(*replies, **way):
        assert (got.outcome, got.usage, got.served_model) == (Answer("A"), None, None)


def test_a_200_without_an_answer_is_a_failure(way):
    bodies = [
        '{"choices":[]}',
        '{"error":{"code":502}}',
        "<html>busy</html>",
        "",
        "{}",
        "[" * 100_000,
        "null",
    ]
    found = endings(exchanges(*map(Reply.raw, bodies), "A", **way))
    assert found == ["bad_reply", "server_error", *["bad_reply"] * 5, Answer("A")]


def test_how_a_reply_ends(way):
    table = [
        (Reply.truncated(usage=Usage(9, 256)), Answer("", Finish.TRUNCATED)),
        (Reply.calls(("clock", {}), text="So", finish="length"), Answer("So", Finish.TRUNCATED)),
        (Reply.filtered(), Answer("", Finish.REFUSED)),
        (Reply(None, finish="content_filter"), Answer("", Finish.REFUSED)),
        (Reply("I", finish="content_filter"), Answer("I", Finish.REFUSED)),
        (Reply("", usage=Usage(9, 1)), Answer("")),
        (Reply(None, reasoning="Hm."), Answer("", reasoning="Hm.")),
        (Reply("", usage=Usage(9, 0)), "bad_reply"),
        (Reply("", usage=None), "bad_reply"),
        (Reply("Half", finish=None), "bad_reply"),
        (Reply("Half", finish="unheard_of"), "bad_reply"),
        (Reply.error(500), "server_error"),
        (Reply.error(401), "auth"),
        (Reply.error(404), "unknown_model"),
        (Reply.error(400, "context_length_exceeded"), "too_long"),
        (Reply.error(429, "insufficient_quota"), "quota"),
        (Reply.drop(), "connection"),
        (Reply.throttled(4), "throttled"),
    ]
    found = exchanges(*(reply for reply, _ in table), **way)
    assert endings(found) == [expected for _, expected in table]
    assert (found[0].usage, found[-1].outcome.retry_after_s) == (Usage(9, 256), 4)


def test_a_failure_is_billed_if_it_says_so(way):
    usage = Usage(50, 20)
    for got in exchanges(Reply.error(500, usage=usage, model="b"), Reply("x", "abort", usage, "b"), **way):
        assert (got.outcome.reason in ("server_error", "bad_reply"), got.usage, got.served_model) == (
            True,
            usage,
            "b",
        )


def test_a_reply_that_stops_short_has_unknown_usage(way):
    cut = exchange(Reply.cut(usage=Usage(50, 20)), **way)
    assert (cut.outcome.reason, cut.usage) == ("bad_reply" if way["stream"] else "connection", None)
    endless = overdue(Reply.drip(0.01), timeout_s=0.05, **way)
    assert (endless.outcome.reason, endless.usage) == (Reason.TIMEOUT, None)


def test_odd_text_arrives_exactly(way):
    texts = ["ok\0go", "x\ud83ey", "a\u2028b\x85c\r\n\ndata: [DONE]", " é😀 "]
    assert [got.outcome.text for got in exchanges(*texts, **way)] == texts
    assert received("".join(texts), **way).prompt == "".join(texts)
    body = json.dumps({"error": {"message": "".join(texts)}, "k\0": 1}).encode()
    failed = exchange(Reply.raw(body, 500), **way)
    assert (failed.raw, failed.outcome.detail.isprintable()) == (body, True)


def test_the_key_is_sent_once_and_never_comes_back(way, api):
    seen = received(key=KEY, **way)
    header = "x-goog-api-key" if api == "gemini" else "authorization"
    assert [name for name, value in seen.headers.items() if KEY in value] == [header]
    assert (KEY in seen.path, seen.request_id) == (False, "req-1")
    replies = [
        Reply.error(401, None, f"Bad key {KEY}"),
        Reply(KEY, reasoning=KEY),
        Reply.calls(("search", {"q": KEY})),
    ]
    found = exchanges(*replies, key=KEY, **way)
    assert "GhIj" not in repr(found)
    assert json.loads(found[2].outcome.tool_calls[0].arguments) == {"q": "[redacted]"}


def test_the_provider_sees_the_conversation(way, api):
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "system", "content": "Be right."},
        {"role": "user", "content": "1 + 1?"},
        {"role": "assistant", "content": "2"},
        {"role": "user", "content": PICTURES},
    ]
    seen = received(messages, tools=TOOLS, model="org/alpha:1", **way)
    assert (seen.api, seen.model, seen.stream) == (api, "org/alpha:1", way["stream"])
    assert (seen.messages, seen.prompt) == (messages, "Which?")
    assert (seen.system, seen.tools) == ("Be brief.\n\nBe right.", ["search", "clock"])


def test_a_tool_loop_returns_signed_reasoning(way, api):
    answer = exchange(CALLS, **way).outcome
    assert (answer.text, answer.finish, answer.reasoning) == (CALLS.text, Finish.ANSWERED, CALLS.reasoning)
    assert tuple((each.name, json.loads(each.arguments)) for each in answer.tool_calls) == CALLS.tool_calls

    history = json.loads(json.dumps(ASK + after_tools(answer)))
    seen = received(history, tools=TOOLS, **way)  # The simulator refuses a signature that does not fit.
    _, turn, found, failed = seen.messages
    assert turn == {key: value for key, value in history[1].items() if key != "native"}
    assert found == history[2]
    assert failed == history[3] | {"is_error": api in ("anthropic", "gemini")}
    sent = json.dumps(seen.body)
    kept = {
        "openai-chat": "reasoning_content",
        "openai-responses": "encrypted_content",
        "anthropic": "signature",
    }
    assert f'"{kept.get(api, "thoughtSignature")}"' in sent
    assert "Two things" in sent
    assert "native" not in sent
    assert "skip_thought" not in sent


def test_arguments_that_do_not_parse_reach_the_agent_and_the_loop_goes_on(way):
    answer = exchange(Reply.calls(("search", '{"q": '), ("search", '{"q": NaN}')), **way).outcome
    assert [each.arguments for each in answer.tool_calls] == ['{"q": ', '{"q": NaN}']
    for native in True, False:
        assert received(ASK + after_tools(answer, native=native), **way).messages[-1]["content"] == "r1"


def test_a_conversation_begun_on_another_route_goes_on(way):
    ids = [["functions.search:0", "x" * 90], ["call_0", "call_0"], ["call_0", "ok"]]
    history = list(ASK)
    for turn in ids:
        calls = tuple(ToolCall(each, tool.name, '{"q": "a"}') for each, tool in zip(turn, TOOLS, strict=True))
        history += after_tools(Answer("", tool_calls=calls), native=False)
    messages = received(history, tools=TOOLS, **way).messages
    asked = [each["id"] for message in messages for each in message.get("tool_calls", ())]
    results = [message for message in messages if message["role"] == "tool"]
    assert [each["tool_call_id"] for each in results] == asked
    assert [(each["name"], each["content"]) for each in results] == [("search", "r0"), ("clock", "r1")] * 3
    assert (len(set(asked)), max(map(len, asked)) <= 40, asked[-1]) == (6, True, "ok")


def test_an_empty_answer_can_be_history(way):
    assert received([*ASK, {"role": "assistant", "content": ""}, *ASK], **way).prompt == "Q"


def test_behaviour_is_all_but_the_case(api):
    adapter = adapter_for(api)
    params = adapter.limit_params(50)

    def behaviour(history=ASK, system="S", tools=TOOLS, params=params, **route):
        call = Call([{"role": "system", "content": system}, *history], params, tools)
        return adapter.behaviour(adapter.encode(route_to("", api, **route), call).body)

    usual = behaviour()
    assert (usual.api, usual.instructions, usual.output_limit) == (api, ["S"], 50)
    longer = [{"role": "user", "content": PICTURES}, *after_tools(exchange(CALLS, api=api).outcome)]
    assert behaviour(longer, stream=True, model="beta") == usual
    others = [
        behaviour(system="T"),
        behaviour(tools=TOOLS[::-1]),
        behaviour(tools=()),
        behaviour(params=adapter.limit_params(51)),
        behaviour(params=params | {"effort": "low"}),
    ]
    assert len({each.stored()[0] for each in [usual, *others]}) == 6


def test_a_calls_limit_replaces_the_routes(api):
    adapter = adapter_for(api)
    base = adapter.limit_params(500)
    assert adapter.with_params(base, adapter.limit_params(16)) == adapter.limit_params(16)
    assert [adapter.output_limit(params) for params in (base, adapter.with_params(base, {}), {})] == [
        500,
        500,
        None,
    ]
    assert adapter.for_rep(base, 3) == base
