"""Send through the real transport to a simulator."""

import uvloop
from msgspec import to_builtins

from evalfleet.simulator import Simulator, script
from evalfleet_ledger.plan import Route
from evalfleet_workers.providers import Call, Tool, adapter_for
from evalfleet_workers.providers.transport import Transport
from tests.support.waiting import wait_until

APIS = ["openai-chat", "openai-responses", "anthropic", "gemini"]
SCHEMA = {"type": "object", "properties": {"q": {"type": "string"}}}
TOOLS = (Tool("search", "Find pages.", SCHEMA), Tool("clock", "Tell the time.", {"type": "object"}))
PIXEL = "iVBORw0KGgo="
PICTURE_URL = "http://127.0.0.1:9/cat.png"  # Only named: nothing fetches it.
PICTURES = [
    {"type": "text", "text": "Which?"},
    {"type": "image", "url": f"data:image/png;base64,{PIXEL}"},
    {"type": "image", "url": PICTURE_URL},
]


def route_to(base_url, api="openai-chat", **options):
    needed = {"params": {"max_tokens": 99}} if api == "anthropic" else {}
    return Route(
        **{"api": api, "model": "alpha", "provider": "test", "base_url": base_url} | needed | options
    )


async def send(transport, route, prompt="Q", key=None, tools=()):
    """`prompt` is a text or a conversation."""
    messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
    encoded = adapter_for(route.api).encode(route, Call(messages, route.params, tools))
    return await transport.send(route, encoded, request_id="req-1", api_key=key)


def call(route, times=1, **options):
    async def main():
        async with Transport() as transport:
            return [await send(transport, route, **options) for _ in range(times)]

    return uvloop.run(main())


def exchanges(*replies, prompt="Q", key=None, **options):
    """One call for each reply. Checks that nothing was sent twice."""
    with Simulator(script(*replies)) as sim:
        found = call(route_to(sim.base_url, **options), len(replies), prompt=prompt, key=key)
    assert len(sim.log) == len(replies)
    return found


def exchange(reply, **options):
    return exchanges(reply, **options)[0]


def overdue(reply, timeout_s, **options):
    """A call that runs out of time. Its connection is open already, so it is sent however short that time is."""

    async def main(url):
        async with Transport() as transport:
            await send(transport, route_to(url, **options))
            return await send(transport, route_to(url, timeout_s=timeout_s, **options))

    with Simulator(script("A", reply)) as sim:
        got = uvloop.run(main(sim.base_url))
        wait_until(lambda: sim.requests >= 2)
    assert len(sim.log) == 2
    return got


def received(prompt="Q", *, tools=(), key=None, path="/v1", **options):
    """What the provider saw of one call, which it must accept."""
    seen = []
    with Simulator(lambda request: seen.append(request) or "ok") as sim:
        route = route_to(sim.base_url.removesuffix("/v1") + path, **options)
        [got] = call(route, prompt=prompt, tools=tools, key=key)
    assert got.status == 200, got.outcome
    return seen[0]


def after_tools(answer, *, native=True):
    """The turns that a tool loop adds. Every call but the first fails."""
    turn = {"role": "assistant", "content": answer.text, "tool_calls": list(to_builtins(answer.tool_calls))}
    return [turn | {"native": answer.native} if native else turn] + [
        {"role": "tool", "tool_call_id": each.id, "name": each.name, "content": f"r{n}", "is_error": n > 0}
        for n, each in enumerate(answer.tool_calls)
    ]
