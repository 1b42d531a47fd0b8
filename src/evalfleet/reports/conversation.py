"""An attempt's requests as a conversation, for `show` and the viewer alike."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from evalfleet.terminal import harmless
from evalfleet_ledger.errors import UsageError
from evalfleet_ledger.outcomes import Answer, Finish
from evalfleet_ledger.plan import Message
from evalfleet_ledger.reading.records import Record
from evalfleet_workers.providers import adapter_for


def party(request: Record) -> str:
    """Who asked. A judge's name is `judge` unless it is given another."""
    name = "" if request["name"] == request["role"] else harmless(request["name"] or "", line_chars=80)
    return " ".join(filter(None, [request["role"], name, "entry" * (request["purpose"] == "entry")]))


class Turn(NamedTuple):
    request: Record
    sent: list[Message]  # What it added to its conversation.
    answer: Answer | None  # None: it failed, or it is the slot's output.


def turns(attempt: Record, prompt: list[Message]) -> list[Turn]:
    found: list[Turn] = []
    last: dict[tuple[str, str | None], Answer] = {}
    for request, sent in _added_messages(attempt["requests"], prompt):
        whose = (request["role"], request["name"])
        # A reply is shown where it came, and not again where it is sent back.
        if (
            sent
            and sent[0]["role"] == "assistant"
            and whose in last
            and last[whose].text == (sent[0]["content"] or "")
        ):
            sent = sent[1:]
        if answer := _answer(request):
            last[whose] = answer
        found.append(Turn(request, sent, answer))
    final = next((i for i in reversed(range(len(found))) if found[i].request["role"] == "main"), None)
    if final is not None and (answer := found[final].answer) and not answer.tool_calls:
        same = (answer.text, answer.reasoning or None) == (attempt["output"], attempt["reasoning"] or None)
        found[final] = found[final]._replace(answer=None if same else answer)
    return found


def _added_messages(
    requests: Sequence[Record], prompt: list[Message]
) -> Iterator[tuple[Record, list[Message]]]:
    """Each turn sends the whole conversation again. This is what each request adds to it."""
    last: dict[tuple[str, str | None], list[Message]] = {}
    for request in requests:
        whose = (request["role"], request["name"])
        messages = request["messages"] or prompt
        known = max(
            (len(seen) for seen in (last.get(whose, []), prompt) if messages[: len(seen)] == seen), default=0
        )
        last[whose] = messages
        yield request, messages[known:]


def _answer(request: Record) -> Answer | None:
    if request["reply"] is None or request["outcome"] not in tuple(Finish):
        return None
    try:
        outcome = (
            adapter_for(request["api"]).read(request["reply"].encode(), request["status"] or 200).outcome
        )
    except UsageError:  # A protocol from a package that this machine lacks. The raw reply is still there.
        return None
    return outcome if isinstance(outcome, Answer) else None
