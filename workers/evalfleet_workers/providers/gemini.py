"""Gemini's generateContent."""

import mimetypes
import re
from collections.abc import Iterator
from itertools import groupby
from typing import Any
from urllib.parse import quote

from evalfleet_ledger.outcomes import Answer, Failure, Finish, Reason, Usage
from evalfleet_ledger.plan import Message, Route
from evalfleet_workers.providers.adapter import Adapter, Call, Decoded, Encoded, Refusal, join_url
from evalfleet_workers.providers.conversation import (
    arguments_object,
    inline_image,
    parts_of,
    split_instructions,
)
from evalfleet_workers.providers.reading import (
    BROKEN_STREAM,
    Json,
    added,
    checked_usage,
    error_in,
    join_pieces,
    object_at,
    objects_at,
    parse_object,
    text_at,
    tool_call,
    unfinished,
    unless_silent,
)

_CONFIG = "generationConfig"
_VERSIONED = re.compile(r"/(v\d\w*|publishers/\w+)(\?|$)")
_UNSIGNED = "skip_thought_signature_validator"  # Google's signature for a call that another model made.
# The model's doing: asking again would pick its best try.
_MALFORMED = ("MALFORMED_FUNCTION_CALL", "UNEXPECTED_TOOL_CALL", "NO_IMAGE")
_FILTERS = (
    *("SAFETY", "RECITATION", "LANGUAGE", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "ESCALATION"),
    *("MODEL_ARMOR", "IMAGE_SAFETY", "IMAGE_PROHIBITED_CONTENT", "IMAGE_RECITATION"),
)
_FINISHES = {
    **dict.fromkeys(("STOP", *_MALFORMED), Finish.ANSWERED),
    **dict.fromkeys(("MAX_TOKENS", "TOO_MANY_TOOL_CALLS"), Finish.TRUNCATED),
    **dict.fromkeys(_FILTERS, Finish.REFUSED),
}
_FATAL = {"MISSING_THOUGHT_SIGNATURE": Reason.BAD_REQUEST, "PUP_LIMITED_DISABLED": Reason.AUTH}
_SETTINGS = {
    "maxOutputTokens": ("max_tokens", "max_completion_tokens", "max_output_tokens"),
    "temperature": (),
    "seed": (),
    "topP": ("top_p",),
    "topK": ("top_k",),
    "stopSequences": ("stop", "stop_sequences"),
    "thinkingConfig": ("thinking_config", "thinking", "reasoning", "reasoning_effort"),
    "responseMimeType": ("response_mime_type",),
    "responseJsonSchema": ("response_json_schema", "response_format"),
}
_FOREIGN = {
    name: f"{_CONFIG}: {{{own}: ...}}" for own, others in _SETTINGS.items() for name in (own, *others)
} | {"n": None}


class Gemini(Adapter):
    name = "gemini"
    default_base_url = "https://generativelanguage.googleapis.com/v1"
    usual_key_env = "GEMINI_API_KEY"
    reserved_params = frozenset({"model", "contents", "systemInstruction", "stream", "tools"})
    limit_names = ("maxOutputTokens",)
    nested_params = (_CONFIG,)
    foreign_params = _FOREIGN

    def encode(self, route: Route, call: Call) -> Encoded:
        system, turns = split_instructions(call.messages)
        body = {**call.params, "contents": list(_contents(turns))}
        if system:
            body["systemInstruction"] = {"parts": [{"text": text} for text in system]}
        if call.tools:
            # `parameters` would take only a subset of JSON Schema.
            declared = [
                {"name": tool.name, "description": tool.description, "parametersJsonSchema": tool.parameters}
                for tool in call.tools
            ]
            body["tools"] = [{"functionDeclarations": declared}]
        # Google's own clients take a base URL without the version.
        model = f"{'' if _VERSIONED.search(route.base_url) else '/v1'}/models/{quote(route.model, safe='@')}"
        if route.stream:
            return Encoded(join_url(route.base_url, f"{model}:streamGenerateContent", "alt=sse"), body, True)
        return Encoded(join_url(route.base_url, f"{model}:generateContent"), body)

    def headers(self, api_key: str | None, url: str) -> dict[str, str]:
        return {"x-goog-api-key": api_key} if api_key else {}

    def instructions(self, body: Json) -> list[Any]:
        return [part["text"] for part in objects_at(object_at(body, "systemInstruction"), "parts")]

    def output_limit(self, params: Json) -> int | None:
        return super().output_limit(object_at(params, _CONFIG))

    def limit_params(self, tokens: int, like: Json | None = None) -> Json:
        return {_CONFIG: super().limit_params(tokens)}

    def for_rep(self, params: Json, rep: int) -> Json:
        config = object_at(params, _CONFIG)
        return params | {_CONFIG: super().for_rep(config, rep)} if config else params

    def refusals(self, route: Route) -> Iterator[Refusal]:
        yield from super().refusals(route)
        if route.model.startswith("models/"):
            yield ("model",), "remove models/ from the start: the protocol adds it."
        config = object_at(route.params, _CONFIG)
        # Google takes snake_case too, in which a seed would not be offset nor a limit seen.
        for place in [*((name,) for name in route.params), *((_CONFIG, name) for name in config)]:
            if "_" in place[-1]:
                camel = re.sub("_(.)", lambda found: found[1].upper(), place[-1])
                yield ("params", *place), f"write it as {camel}."
        if config.get("candidateCount", 1) != 1:
            yield ("params", _CONFIG, "candidateCount"), "only one reply is graded. Use repetitions."

    def decode(self, body: Json) -> Decoded:
        return _decoded(body, _parts(body), _usage(body))

    def decode_stream(self, events: Iterator[bytes]) -> Decoded:
        parts: list[Json] = []
        names: Json = {}
        ending = usage = None
        for chunk in map(parse_object, events):
            if chunk is None:
                break
            names |= {key: name for key in ("modelVersion", "responseId") if (name := text_at(chunk, key))}
            if error_in(chunk):
                return _decoded(chunk | names, [], _usage(chunk) or usage)
            parts += _parts(chunk)
            if _candidate(chunk).get("finishReason") or _is_blocked(chunk):
                ending = chunk
            if ending:  # An earlier count is a running total, less than the bill.
                usage = _usage(chunk) or usage
        if ending:
            return _decoded(ending | names, parts, usage)
        return Decoded(BROKEN_STREAM, None, names.get("modelVersion"), names.get("responseId"))


def _contents(turns: list[Message]) -> Iterator[Json]:
    ids: list[Any] = []
    for are_results, group in groupby(turns, lambda turn: turn["role"] == "tool"):
        if are_results:  # All the results of one turn have to be in one content.
            yield {"role": "user", "parts": [_result(turn, ids) for turn in group]}
            continue
        for turn in group:
            parts = turn.get("native") or _own_parts(turn)
            ids = [object_at(part, "functionCall").get("id") for part in parts]
            if turn["role"] == "user":
                yield {"role": "user", "parts": parts or [{"text": ""}]}
            elif parts:  # A model may say nothing, but that is refused as history.
                yield {"role": "model", "parts": parts}


def _result(turn: Message, ids: list[Any]) -> Json:
    result = {
        "name": turn["name"],
        "response": {"error" if turn.get("is_error") else "output": turn["content"]},
    }
    if turn["tool_call_id"] in ids:  # Older models give no ids, and expect none back.
        result["id"] = turn["tool_call_id"]
    return {"functionResponse": result}


def _own_parts(turn: Message) -> list[Json]:
    parts: list[Json] = []
    for part in parts_of(turn):
        if part["type"] == "text":
            parts += [{"text": part["text"]}] if part["text"] else []
        elif inline := inline_image(part["url"]):
            parts.append({"inlineData": {"mimeType": inline[0], "data": inline[1]}})
        else:
            kind = mimetypes.guess_type(part["url"].partition("?")[0])[0]
            parts.append({"fileData": {"fileUri": part["url"]} | ({"mimeType": kind} if kind else {})})
    for position, call in enumerate(turn.get("tool_calls") or ()):
        sent = {"id": call["id"], "name": call["name"], "args": arguments_object(call["arguments"])}
        parts.append(
            {"functionCall": sent} if position else {"functionCall": sent, "thoughtSignature": _UNSIGNED}
        )
    return parts


def _candidate(body: Json) -> Json:
    return next(iter(objects_at(body, "candidates")), {})


def _parts(body: Json) -> list[Json]:
    return objects_at(object_at(_candidate(body), "content"), "parts")


def _is_blocked(body: Json) -> bool:
    return not _candidate(body) and bool(text_at(object_at(body, "promptFeedback"), "blockReason"))


def _usage(body: Json) -> Usage | None:
    usage = object_at(body, "usageMetadata")
    thoughts = usage.get("thoughtsTokenCount")
    sent = added(usage.get("promptTokenCount"), usage.get("toolUsePromptTokenCount"))
    written = added(usage.get("candidatesTokenCount", 0), thoughts)  # A count of zero is left out.
    return checked_usage(sent, written, usage.get("cachedContentTokenCount"), 0, thoughts)


def _decoded(body: Json, parts: list[Json], usage: Usage | None) -> Decoded:
    if usage and not usage.output_tokens and any(p.get("text") or p.get("functionCall") for p in parts):
        usage = None  # The count is missing, not zero.
    outcome = error_in(body) or _outcome(body, parts, usage)
    return Decoded(outcome, usage, text_at(body, "modelVersion"), text_at(body, "responseId"))


def _outcome(body: Json, parts: list[Json], usage: Usage | None) -> Answer | Failure:
    if _is_blocked(body):
        return Answer("", Finish.REFUSED)
    reason = text_at(_candidate(body), "finishReason") or ""
    finish = _FINISHES.get(reason)
    if finish is None:
        return Failure(_FATAL.get(reason, Reason.BAD_REPLY), unfinished(reason).detail)
    text = join_pieces([text_at(part, "text") or "" for part in parts if not part.get("thought")])
    reasoning = join_pieces([text_at(part, "text") or "" for part in parts if part.get("thought")]) or None
    if reason in _MALFORMED:
        return Answer(text, finish, reasoning)
    asked = [call for part in parts if (call := object_at(part, "functionCall"))]
    if not asked or finish is not Finish.ANSWERED:
        return unless_silent(Answer(text, finish, reasoning), usage)
    calls = []
    for position, call in enumerate(asked):
        calls.append(tool_call(position, text_at(call, "id"), text_at(call, "name"), call.get("args")))
        if "args" in call:
            call["args"] = arguments_object(calls[-1].arguments)
    # A stream may end on an empty part, which is refused when it is sent back unless it is signed.
    return Answer(text, finish, reasoning, tuple(calls), [part for part in parts if part != {"text": ""}])
