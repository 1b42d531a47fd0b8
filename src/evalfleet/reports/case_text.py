"""One case, for the terminal."""

from collections.abc import Iterator, Sequence
from itertools import count

from msgspec import to_builtins

from evalfleet.reports import layout
from evalfleet.reports.conversation import Turn, party, turns
from evalfleet.reports.layout import dollars, line, styled
from evalfleet.terminal import harmless
from evalfleet_ledger.plan import Message
from evalfleet_ledger.reading.records import Record


def print_cases(cases: Sequence[Record]) -> None:
    for i, case in enumerate(cases):
        if i:
            line()
        line(styled(case["run"], "bold"), "  case ", styled(case["case_id"], "bold"))
        for message in case["messages"]:
            _block(f"Prompt ({message['role']})", _said(message))
        if case["targets"]:
            _block("Target" if len(case["targets"]) == 1 else "Targets", "\n".join(case["targets"]))
        for slot in case["slots"]:
            _print_slot(slot, case["messages"])


def _block(title: str, text: str) -> None:
    """The bar keeps a model's text from passing for part of the report."""
    line()
    line(styled(title, "bold"))
    for part in harmless(text).split("\n"):
        line(styled("│ ", "dim"), part)


def _said(message: Message) -> str:
    content = message["content"] or ""
    parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
    lines = [part["text"] if part["type"] == "text" else _image(part["url"]) for part in parts]
    lines += [f"[calls {call['name']} with {call['arguments']}]" for call in message.get("tool_calls", ())]
    return "\n".join(filter(None, lines))


def _image(url: str) -> str:
    if url[:5].lower() != "data:":
        return f"[image: {harmless(url, line_chars=200)}]"
    head, _, data = url[5:].partition(",")
    return f"[image: {head.partition(';')[0][:40]}, {len(data.rstrip('=')) * 3 // 4:,} bytes]"


def _speaker(message: Message) -> str:
    if message["role"] != "tool":
        return str(message["role"])
    return f"{'error' if message.get('is_error') else 'result'} of {harmless(message['name'], line_chars=80)}"


def _print_turn(number: int, turn: Turn) -> None:
    title = f"Request {number}, {party(turn.request)}"
    for message in turn.sent:
        _block(f"{title} ({_speaker(message)})", _said(message))
    if answer := turn.answer:
        if answer.reasoning:
            _block(f"{title} (reasoning)", answer.reasoning)
        reply = {"content": answer.text, "tool_calls": to_builtins(answer.tool_calls)}
        _block(f"{title} (reply)", _said(reply))


def _print_slot(slot: Record, prompt: list[Message]) -> None:
    line()
    if slot["gap_reason"]:
        state = styled(f"{'dead letter' if slot['dead_letter'] else 'gap'}: {slot['gap_reason']}", "yellow")
    else:
        state = styled(slot["finish"], "green")
    line(styled(f"Repetition {slot['rep']}", "bold"), "  ", state)
    layout.facts(_facts(slot))
    taken = list(enumerate((turn for each in slot["attempts"] for turn in turns(each, prompt)), 1))
    for number, turn in taken:
        if turn.request["role"] != "judge":
            _print_turn(number, turn)
    if slot["reasoning"]:
        _block("Reasoning", slot["reasoning"])
    if slot["output"] is not None:
        _block("Output", slot["output"])
    for number, turn in taken:
        if turn.request["role"] == "judge":
            _print_turn(number, turn)
    if names := dict.fromkeys([*slot["grades"], *slot["scores"]]):
        line()
        layout.table((_grade(slot, name) for name in names), headers=["Grader", "Score", "Extracted", "Why"])


def _facts(slot: Record) -> Iterator[tuple[str, str]]:
    if slot["gap_detail"]:
        yield "Why", slot["gap_detail"]
    if slot["attribution"]:
        served = f"{slot['served_model'] or 'no name given'}: {slot['attribution']}"
        yield "Served by", "; ".join([served, *slot["attribution_reasons"]])
    if slot["excluded"]:
        yield "Excluded", "not in the planned model's score"
    if slot["reused"]:
        yield "Reused", "from an earlier run, which was billed for it"
    numbers = count(1)
    for attempt in slot["attempts"]:
        yield f"Attempt {attempt['number']}", f"{attempt['outcome'] or 'running'}  {attempt['attempt_id']}"
        if attempt["detail"]:
            yield "", attempt["detail"]
        for request in attempt["requests"]:
            yield (
                f"  Request {next(numbers)}",
                f"{request['outcome'] or 'in flight'}  {request['request_id']}",
            )
            yield "", _request(request)


def _request(request: Record) -> str:
    parts = [f"{party(request)} to {request['model']}{' (fallback)' if request['fallback'] else ''}"]
    if request["status"]:
        parts.append(f"HTTP {request['status']}")
    if request["latency_ms"] is not None:
        parts.append(f"{request['latency_ms']:,} ms")
    if request["input_tokens"] is None:
        parts.append("usage unknown")
    else:
        parts.append(f"{request['input_tokens']:,} tokens in, {request['output_tokens']:,} out")
        parts.append("cost unknown" if request["cost_usd"] is None else dollars(request["cost_usd"]))
    return ", ".join(parts)


def _grade(slot: Record, name: str) -> list[str]:
    grade = slot["grades"].get(name, {"no_answer": False, "extracted": None, "why": "By the outcome policy."})
    score = slot["scores"].get(name)
    return [
        name,
        "none" if score is None else f"{score:g}",
        "(no answer)" if grade["no_answer"] else harmless(grade["extracted"] or "", line_chars=200),
        grade["why"] or "",
    ]
