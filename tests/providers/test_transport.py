import asyncio
import gzip
import json
import socket
import threading
from urllib.parse import quote

import pytest
import uvloop

from evalfleet.simulator import Reply, Simulator, script
from evalfleet_ledger.outcomes import Answer, Reason
from evalfleet_workers.providers.network import proxy_for
from evalfleet_workers.providers.transport import REPLY_MAX_BYTES, Transport
from tests.providers.calls import call, exchange, exchanges, overdue, route_to, send

KEY = "sk-test-Ab3/dEf9+GhIjKlMn0pQrStUv7wXyZ"


def test_what_is_sent():
    seen = []
    with Simulator(lambda s: seen.append(s) or Reply(headers={"Set-Cookie": "a=b"})) as sim:
        url = sim.base_url.replace("127.0.0.1", "localhost") + "/?api-version=1"
        call(route_to(url, params={"top_p": 0.5}), 2, prompt="a\0b\ud83e", key=KEY + "\n")
        call(route_to(sim.base_url))
    messages = [{"role": "user", "content": "a\0b\ud83e"}]
    assert seen[1].body == {"model": "alpha", "top_p": 0.5, "messages": messages}
    assert (seen[1].path, seen[1].request_id) == ("/v1/chat/completions?api-version=1", "req-1")
    assert seen[1].headers["api-key"] == KEY
    assert "cookie" not in seen[1].headers
    assert "authorization" not in seen[2].headers


def test_a_dropped_connection_is_not_sent_again_even_when_it_was_reused():
    _, dropped, cut, last = exchanges("A", Reply.drop(), Reply.cut(), "B")
    assert dropped.outcome.reason is cut.outcome.reason is Reason.CONNECTION
    assert last.outcome == Answer("B")


@pytest.mark.parametrize("status", [301, 307])
def test_a_redirect_is_not_followed(status):
    outcome = exchange(Reply.raw("", status, headers={"Location": "/v2/chat/completions"})).outcome
    assert outcome.reason is Reason.BAD_REQUEST
    assert "Set base_url" in outcome.detail


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("reply", [Reply.hang(), Reply.drip(0.01)])
def test_the_deadline_is_total(reply, stream):
    got = overdue(reply, timeout_s=0.3, stream=stream)
    assert (got.outcome.reason, got.usage) == (Reason.TIMEOUT, None)
    assert got.latency_ms >= 290


def test_a_closed_port_is_unreachable_and_its_password_is_not_shown():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        [got] = call(route_to(f"http://me:hunter2@127.0.0.1:{unused.getsockname()[1]}/v1"))
    assert got.outcome.reason is Reason.UNREACHABLE
    assert "hunter2" not in repr(got)


@pytest.mark.parametrize("url", ["ftp://127.0.0.1/v1", "http://127.0.0.1:port/v1", "/v1"])
def test_a_malformed_url_pauses(url):
    assert call(route_to(url))[0].outcome.reason is Reason.BAD_REQUEST


def test_an_unsendable_key_or_parameter_costs_no_request():
    with Simulator() as sim:
        [bad_key] = call(route_to(sim.base_url), key="top\r\nsecret")
        [bad_param] = call(route_to(sim.base_url, params={"top_p": object()}))
    assert (bad_key.outcome.reason, bad_param.outcome.reason) == (Reason.AUTH, Reason.BAD_REQUEST)
    assert "secret" not in repr(bad_key)
    assert sim.log == []


def test_size_is_capped_after_decompression():
    answer = b'{"choices":[{"message":{"content":"A"},"finish_reason":"stop"}]}'
    bodies = [b" " * REPLY_MAX_BYTES + answer, answer]
    big, small = exchanges(
        *(Reply.raw(gzip.compress(b, 1), headers={"Content-Encoding": "gzip"}) for b in bodies)
    )
    assert (big.outcome.reason, big.raw) == (Reason.BAD_REPLY, None)
    assert small.outcome == Answer("A")


def test_connections_are_not_limited_and_cancelling_closes_them():
    async def main(sim):
        async with Transport() as transport:
            tasks = [asyncio.create_task(send(transport, route_to(sim.base_url))) for _ in range(300)]
            while sim.in_flight < 300:
                await asyncio.sleep(0.01)
            for task in tasks[:100]:
                task.cancel()
            while sim.in_flight > 200:
                await asyncio.sleep(0.01)
            release.set()
            return await asyncio.gather(*tasks, return_exceptions=True)

    release = threading.Event()
    with Simulator(script(Reply("A", hold=release))) as sim:
        found = uvloop.run(main(sim))
    assert all(isinstance(got, asyncio.CancelledError) for got in found[:100])
    assert [got.outcome for got in found[100:]] == [Answer("A")] * 200


@pytest.mark.parametrize(
    "echo",
    [
        KEY,
        KEY.replace("/", "\\/"),
        KEY.replace("/", "\\\\\\/"),
        KEY.replace("+", "\\u002B"),
        quote(KEY, safe=""),
        "sk-test-****************wXyZ",
        "sk-...wXyZ",
        KEY[:20],
        "z" * 470 + KEY,
    ],
)
def test_an_echoed_key_is_removed(echo):
    body = f'{{"error": {{"message": "Bad key:\\n{echo}. Try again."}}, "model": "{KEY}"}}'
    got = exchange(Reply.raw(body, 401, headers={"x-request-id": KEY}), key=KEY)
    assert got.outcome.reason is Reason.AUTH
    assert not any(part in repr(got) for part in ["sk-test", "Ab3", "wXyZ", "GhIj"])
    assert b"Try again." in got.raw


@pytest.mark.parametrize("stream", [False, True])
def test_a_key_in_an_answer_is_removed(stream):
    got = exchange(Reply(f"It is {KEY}.", reasoning=KEY), key=KEY, stream=stream)
    assert got.outcome == Answer("It is [redacted].", reasoning="[redacted]")
    assert "GhIj" not in repr(got)


@pytest.mark.parametrize("key", ["x", "EMPTY", "1234", "not-needed", KEY])
def test_a_key_does_not_corrupt_an_answer(key):
    text = "x is EMPTY, 1234 is not-needed; sk-test-... **wXyZ** \x01"
    got = exchange(Reply(text), key=key)
    assert got.outcome.text == json.loads(got.raw)["choices"][0]["message"]["content"] == text


def test_a_short_key_is_still_removed_from_an_error():
    assert "swordfish" not in repr(exchange(Reply.error(401, None, "Bad key swordfish."), key="swordfish"))


def test_proxy_variables_apply_except_to_loopback(monkeypatch):
    with Simulator() as proxy, Simulator() as sim:
        address = f"127.0.0.1:{proxy.port}"
        monkeypatch.setenv("http_proxy", address)
        monkeypatch.setenv("no_proxy", "direct.invalid")
        assert proxy_for("http://model.invalid/v1") == f"http://{address}"
        assert proxy_for("http://direct.invalid:8000/v1") is None
        call(route_to(sim.base_url))
        assert (len(proxy.log), len(sim.log)) == (0, 1)
        monkeypatch.setattr("evalfleet_workers.providers.network._is_local", lambda host: False)
        call(route_to(sim.base_url))
        assert (len(proxy.log), len(sim.log)) == (1, 1)


def test_a_missing_ca_file_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "absent.pem"))
    with Simulator() as sim:
        [got] = call(route_to(sim.base_url.replace("http", "https")))
    assert got.outcome.reason is Reason.BAD_REQUEST
    assert "SSL_CERT_FILE" in got.outcome.detail
