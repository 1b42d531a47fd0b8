"""The keys of an eval file."""

import re
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from evalfleet_ledger.errors import UsageError
from evalfleet_ledger.plan import Treatment
from evalfleet_ledger.slot_ids import REPETITIONS_MAX

Name = Annotated[str, Meta(min_length=1, max_length=200)]
Text = Annotated[str, Meta(min_length=1)]
Templates = Text | tuple[Text, ...] | None
Size = Annotated[int, Meta(ge=1, le=10**12)]
Positive = Annotated[float, Meta(gt=0)]
Usd = Annotated[float, Meta(ge=0)]
Seconds = Annotated[float, Meta(ge=0, le=30 * 86400)]

_UNITS_S = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_DURATION_PART = r"(\d{1,9}(?:\.\d+)?) *([smhdw]) *"


def parse_duration(text: str) -> float:
    """Seconds in `90s`, `48h` or `1h30m`."""
    lowered = text.strip().lower()
    if not re.fullmatch(f"(?:{_DURATION_PART})+", lowered):
        raise UsageError(f"{text!r} is not a duration. Write a number and a unit: 90s, 30m, 48h, 7d or 2w.")
    return sum(float(count) * _UNITS_S[unit] for count, unit in re.findall(_DURATION_PART, lowered))


def _about(description: str) -> Meta:
    return Meta(description=description)


class Section(Struct, frozen=True, forbid_unknown_fields=True):
    pass


class SourceEntry(Section, frozen=True, kw_only=True):
    path: Annotated[Text | None, _about("A file, relative to the eval file; or hf://datasets/...")] = None
    rows: Annotated[tuple[Any, ...] | None, _about("The rows themselves, instead of path.")] = None
    columns: Annotated[tuple[Text, ...], _about("Column names, for a table with no header.")] = ()
    encoding: Annotated[Text, _about("The file's text encoding.")] = "utf-8"
    sheet: Annotated[Text | None, _about("The sheet of a workbook. Default: the one that fits.")] = None
    key: Annotated[Text | None, _about("The key of a JSON file's rows. Default: the one that fits.")] = None


class DatasetEntry(SourceEntry, frozen=True, kw_only=True):
    id: Annotated[Text | None, _about("The column of case ids. Default: a digest of the row.")] = None
    limit: Annotated[Size | None, _about("Use only this many rows, from the top.")] = None
    sample: Annotated[Size | None, _about("Use only this many rows, picked by the seed.")] = None
    seed: Annotated[int | None, _about("Picks the sample. Default: 0.")] = None
    ids: Annotated[tuple[Text, ...] | None, _about("Use only the cases with these ids.")] = None


class OutputsEntry(SourceEntry, frozen=True, kw_only=True):
    """With no path, the outputs are a column of the dataset."""

    column: Annotated[Text, _about("The column of outputs.")] = "output"
    id: Annotated[Text | None, _about("The column of case ids. Default: case_id, else the dataset's.")] = None


class FewShotEntry(Section, frozen=True, kw_only=True):
    count: Annotated[int, Meta(ge=0, le=10_000), _about("Examples before each case.")]
    dataset: Annotated[
        SourceEntry | Text | None, _about("Where the examples come from. Default: the eval's own dataset.")
    ] = None
    seed: Annotated[int | None, _about("Picks the examples. Default: the first ones.")] = None
    match: Annotated[Text | None, _about("A column in which an example must equal the case.")] = None
    answer: Annotated[Text | None, _about("A template for an example's answer. Default: target.")] = None
    format: Annotated[Literal["turns", "text"], _about("As chat turns, or inside the prompt.")] = "turns"


class MessageEntry(Section, frozen=True, kw_only=True):
    role: Annotated[Literal["system", "user", "assistant"], _about("Who speaks.")]
    content: Annotated[Text, _about("A template for the message.")]
    images: Annotated[Templates, _about("Templates for the images of a user message.")] = None


class PriceEntry(Section, frozen=True, kw_only=True):
    input: Annotated[Usd, _about("USD per million input tokens.")]
    output: Annotated[Usd, _about("USD per million output tokens, reasoning included.")]
    cached_input: Annotated[Usd | None, _about("For tokens read from a cache. Default: input.")] = None
    cache_write: Annotated[Usd | None, _about("For tokens written to a cache. Default: input.")] = None


class RouteEntry(Section, frozen=True, kw_only=True):
    """An endpoint and a model. As a fallback, it inherits the keys that it does not set."""

    model: Annotated[Name | None, _about("The model's name, as the provider knows it.")] = None
    api: Annotated[Name, _about("The protocol.")] = "openai-chat"
    params: Annotated[dict[str, Any], _about("Sent as given. A seed is offset by the repetition.")] = {}
    provider: Annotated[
        Text | None, _about("Names the endpoint in identity and limits. Default: base_url.")
    ] = None
    base_url: Annotated[Text | None, _about("The endpoint. Default: the protocol's own provider.")] = None
    api_key_env: Annotated[
        Text | None,
        _about("The variable that holds the API key. Default: the usual one, on the provider's own host."),
    ] = None
    concurrency: Annotated[int, Meta(ge=1, le=100_000), _about("Most calls in flight, fleet-wide.")] = 32
    rpm: Annotated[Positive | None, _about("Most requests a minute, fleet-wide.")] = None
    tpm: Annotated[Positive | None, _about("Most tokens a minute, fleet-wide.")] = None
    timeout_s: Annotated[float, Meta(gt=0, le=86400), _about("The total deadline of one request.")] = 600
    stream: Annotated[
        bool | None, _about("Ask for the reply as a stream. Default: only where a long reply needs it.")
    ] = None
    pinned: Annotated[bool, _about("This name always means the same weights.")] = False
    serves: Annotated[tuple[Name, ...], _about("Other served names that count as this model.")] = ()
    price: Annotated[PriceEntry | None, _about("Default: the listed price of this exact name.")] = None


class ModelEntry(RouteEntry, frozen=True, kw_only=True):
    model: Annotated[Name, _about("The model's name, as the provider knows it.")]
    name: Annotated[Name | None, _about("The label in run names. Default: model.")] = None
    fallbacks: Annotated[tuple[RouteEntry, ...], _about("Routes to try when this one fails.")] = ()
    outputs: Annotated[OutputsEntry | Text | None, _about("Grade these outputs, and call no model.")] = None


class AgentEntry(Section, frozen=True, kw_only=True):
    function: Annotated[Text, _about("file.py:name, relative to the eval file.")]
    skills: Annotated[
        dict[str, Text], _about("Instruction files by name, for ctx.generate(skills=...).")
    ] = {}
    files: Annotated[tuple[Text, ...], _about("Other files whose content decides the agent's answers.")] = ()
    max_turns: Annotated[int, Meta(ge=1, le=10_000), _about("Most replies in one attempt.")] = 50
    max_tokens: Annotated[
        Annotated[int, Meta(ge=1)] | None, _about("Most tokens in one attempt, input and output.")
    ] = None
    timeout_s: Annotated[
        float,
        Meta(gt=0, le=7 * 86400),
        _about("Most seconds of one attempt, not counting waits for a route."),
    ] = 3600


class GraderEntry(Struct, frozen=True, kw_only=True):
    """Every other key is an option of the grader's type."""

    type: Annotated[Name, _about("The kind of grader.")]
    name: Annotated[Name | None, _about("The score's name in reports and gates. Default: type.")] = None
    model: Annotated[RouteEntry | None, _about("The model of a judge.")] = None


class OutcomesEntry(Section, frozen=True, kw_only=True):
    truncated: Annotated[Treatment, _about("What to do with a reply cut off at the token cap.")] = "grade"
    refused: Annotated[Treatment, _about("What to do with a refusal or a filtered reply.")] = "grade"
    limited: Annotated[Treatment, _about("What to do when an agent reaches one of its limits.")] = "grade"
    ungraded: Annotated[Literal["gap", "fail"], _about("What a grader's failure counts as.")] = "gap"


class RetryEntry(Section, frozen=True, kw_only=True):
    max_attempts: Annotated[int, Meta(ge=1, le=1000), _about("Tries before a slot is a dead letter.")] = 4
    backoff_s: Annotated[Seconds, _about("The first wait between tries.")] = 1
    backoff_max_s: Annotated[Seconds, _about("The longest wait between tries.")] = 60
    give_up_after_s: Annotated[Seconds, _about("Pause after this long with no success on a route.")] = 900


class ResumeEntry(Section, frozen=True, kw_only=True):
    assume_unchanged_within: Annotated[
        Text | None, _about("Keep an unpinned model's results that are younger than this, such as 48h.")
    ] = None


class EvalEntry(Section, frozen=True, kw_only=True):
    """An eval file."""

    name: Annotated[Name | None, _about("The eval's name, without / or @. Default: the file's.")] = None
    dataset: Annotated[DatasetEntry | Text, _about("Where the cases come from; or just the path.")]
    system: Annotated[str | None, _about("A template for the system message.")] = None
    prompt: Annotated[Text | None, _about("A template for the user message.")] = None
    images: Annotated[Templates, _about("Templates for the images that go with prompt.")] = None
    messages: Annotated[
        tuple[MessageEntry | Text, ...] | Text, _about("A conversation, or its column, instead of prompt.")
    ] = ()
    target: Annotated[Templates, _about("A template for the right answer, or several: any is right.")] = None
    few_shot: Annotated[FewShotEntry | None, _about("Worked examples to put before each case.")] = None
    shuffle_seed: Annotated[int | None, _about("Shuffles each case's lettered options.")] = None
    repetitions: Annotated[
        int, Meta(ge=1, le=REPETITIONS_MAX), _about("Answers to collect for each case.")
    ] = 1
    models: Annotated[tuple[ModelEntry, ...], _about("Each one makes a run.")]
    agent: Annotated[
        AgentEntry | Text | None, _about("A function that answers each case, as file.py:name.")
    ] = None
    helpers: Annotated[dict[str, RouteEntry], _about("Models for an agent's children, by name.")] = {}
    graders: Annotated[tuple[GraderEntry, ...], _about("Each one gives a score from 0 to 1.")] = ()
    outcomes: Annotated[OutcomesEntry, _about("How unusual replies count.")] = field(
        default_factory=OutcomesEntry
    )
    retry: Annotated[RetryEntry, _about("How failed calls are tried again.")] = field(
        default_factory=RetryEntry
    )
    budget_usd: Annotated[Positive | None, _about("Pause at this cost, over all the file's runs.")] = None
    resume: Annotated[ResumeEntry, _about("Which earlier results may stand.")] = field(
        default_factory=ResumeEntry
    )
    on_drift: Annotated[Literal["pause", "continue"], _about("What to do when the model changes.")] = "pause"
    gate: Annotated[
        dict[str, Annotated[float, Meta(ge=0, le=1)]], _about("The lowest passing mean, by grader name.")
    ] = {}
    traces: Annotated[Text | None, _about("A folder or URL for one trace artifact per result.")] = None
