"""Behaviour fingerprints, tool contracts and the user's source, before any request."""

import asyncio
from functools import partial
from typing import Annotated, Literal

import pytest
import yaml

from evalfleet import Case, Context, evalfile
from evalfleet_ledger.errors import UsageError
from evalfleet_ledger.outcomes import Answer
from evalfleet_ledger.plan import Route
from evalfleet_workers import loading, sources
from evalfleet_workers.agents.tools import call, contract_of
from evalfleet_workers.job import Endpoint
from evalfleet_workers.providers import Call


def search(
    query: Annotated[str, "Words to find."], kind: Literal["web", "news"] = "web", top: int = 3
) -> list:
    """Search."""
    return [query, kind, top]


def fetch(url: str) -> str:
    return url


def fingerprint(prompt="Why?", api="openai-chat", skill="Be careful.", **changes):
    endpoint = Endpoint(Route(api=api, model="m", provider="p", base_url="http://127.0.0.1:1"))
    found = []

    async def ask(turn):
        body = endpoint.adapter.encode(endpoint.route, Call(turn.messages, turn.params, turn.tools)).body
        found.append(endpoint.fingerprint(body)[0])
        return Answer("")

    context = Context(ask, Case("1", [], [], {}), {"care": skill}, slot_key="", attempt_id="", rep=1)
    options = {"system": "Solve.", "skills": ["care"], "tools": [search, fetch], "params": {"max_tokens": 16}}
    asyncio.run(context.generate(prompt, **options | changes))
    return found[0]


def test_the_question_and_the_history_are_not_behaviour():
    history = [
        {"role": "user", "content": "A"},
        {"role": "assistant", "content": "B"},
        {"role": "user", "content": "C"},
    ]
    assert fingerprint() == fingerprint("How?") == fingerprint(history)


@pytest.mark.parametrize(
    "change",
    [
        {"system": "Guess."},
        {"skill": "Be quick."},
        {"tools": [fetch, search]},
        {"params": {"max_tokens": 16, "reasoning_effort": "high"}},
        {"params": {"max_tokens": 32}},
        {"api": "anthropic"},
    ],
)
def test_what_controls_a_request_is_behaviour(change):
    assert fingerprint(**change) != fingerprint()


def test_a_tool_s_contract_comes_from_its_signature():
    tool = contract_of(search).tool
    assert (tool.name, tool.description, tool.parameters["required"]) == ("search", "Search.", ["query"])
    assert tool.parameters["properties"] == {
        "query": {"type": "string", "description": "Words to find."},
        "kind": {"enum": ["news", "web"], "default": "web"},
        "top": {"type": "integer", "default": 3},
    }
    assert list(contract_of(partial(search, top=1)).tool.parameters["properties"]) == ["query", "kind"]
    assert asyncio.run(call(search, '{"query": "é", "top": "5"}')) == '["é", "web", 5]'

    def untyped(query): ...

    with pytest.raises(TypeError, match="needs a name and a type for query"):
        contract_of(untyped)


def test_two_versions_of_one_module_stay_apart(tmp_path, write):
    loaded = []
    for version in ("one", "two"):
        write(f"{version}/tools/__init__.py", "from .inner import WORD")
        write(f"{version}/tools/inner.py", f"WORD = {version!r}")
        write(f"{version}/unused.py", "")
        write(
            f"{version}/my-agent.py",
            """
            from __future__ import annotations
            import dataclasses

            @dataclasses.dataclass
            class Said:
                word: str

            def word():
                import tools.inner
                return Said(tools.WORD).word
            """,
        )
        root = str(tmp_path / version)
        found = sources.Files(root).scan(["my-agent.py"])
        assert [each.path for each in found] == ["my-agent.py", "tools/__init__.py", "tools/inner.py"]
        loaded.append(loading.load(root, "my-agent.py:word", found))
        write(f"{version}/tools/inner.py", "raise SystemExit")
        with pytest.raises(sources.Changed, match=r"tools/inner\.py changed"):
            loading.load(root, "my-agent.py:word", found)
    assert [word() for word in loaded] == ["one", "two"]


def test_line_endings_are_no_change():
    assert sources.digest(b"a\nb\n") == sources.digest(b"\xef\xbb\xbfa\r\nb\r\n") != sources.digest(b"a\nc\n")


@pytest.mark.parametrize(
    ("source", "agent", "problem"),
    [
        ("", "agent.py", "file.py:name"),
        ("", "missing.py:solve", "missing.py is not a file"),
        ("async def solve(case, ctx): ...", "agent.py:slove", "Did you mean 'solve'"),
        ("def solve(case, ctx): ...", "agent.py:solve", "async def solve(case, ctx)"),
        ("async def solve(case): ...", "agent.py:solve", "async def solve(case, ctx)"),
        ("def (", "agent.py:solve", "not valid Python"),
        ("import no_such_library", "agent.py:solve", "No module named 'no_such_library'"),
        ("", {"function": "agent.py:solve", "skills": {"a": "a.md"}}, "a.md is not a file"),
    ],
)
def test_a_bad_agent_is_refused_when_the_file_loads(tmp_path, write, source, agent, problem):
    write("agent.py", source)
    write("rows.jsonl", '{"q": "Why?"}')
    models = [{"model": "m", "base_url": "http://127.0.0.1:1"}]
    write(
        "eval.yaml",
        yaml.safe_dump({"dataset": "rows.jsonl", "prompt": "{{ q }}", "models": models, "agent": agent}),
    )
    with pytest.raises(UsageError, match=r"eval\.yaml.*agent") as raised:
        evalfile.load(tmp_path / "eval.yaml")
    assert problem in str(raised.value)
