"""The `json` grader."""

import json
import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, Literal, NoReturn

from msgspec import Meta

from evalfleet_ledger.errors import UsageError
from evalfleet_ledger.outcomes import Answer, Grade
from evalfleet_ledger.plan import Case, Source
from evalfleet_workers import sources as user_files
from evalfleet_workers.graders.base import (
    Grader,
    IgnoreCase,
    IsolatedGrader,
    no_answer,
    shortened,
    verdict,
)
from evalfleet_workers.graders.reasoning import NOTHING_SAID, outside_reasoning
from evalfleet_workers.graders.text import comparable

if TYPE_CHECKING:
    from jsonschema.protocols import Validator

_MISSING: Any = object()
_FENCE = re.compile(r"^[ \t]*+```+[ \t]*+(\w*+)[ \t\r]*+$", re.MULTILINE)
# Not every bracket: prose has [0, 1) and {x}.
_OPENING = re.compile(r"""\{\s*+(?:["'}]|//|\w++:)|\[(?:[-+\d\s,.eE]|true|false|null)*+[\[\]{"]""")
_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*+"?|[\[\]{}]', re.DOTALL)
_NOTE = re.compile(r"\[[\d\s,]*\]")  # A citation or a tick box, unless there is nothing else.


class Json(IsolatedGrader):
    class Options(Grader.Options, frozen=True, kw_only=True):
        schema: Annotated[
            dict[str, Any] | str | None,
            Meta(description="A JSON Schema, or the path of a JSON file with one."),
        ] = None
        fields: Annotated[
            Annotated[list[str], Meta(min_length=1)] | Literal["all"] | None,
            Meta(description="Paths such as items.0.name that must equal the target's, or all."),
        ] = None
        partial: Annotated[bool, Meta(description="Score the share of the fields that are right.")] = False
        ignore_case: IgnoreCase = False

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self._schema, self._fields = options.schema, options.fields
        self._partial, self._ignore_case = options.partial, options.ignore_case
        self.needs_target = options.schema is None or options.fields is not None
        if isinstance(self._schema, dict):
            _validator(self._schema)

    @property
    def files(self) -> tuple[str, ...]:
        return (self._schema,) if isinstance(self._schema, str) else ()

    def prepare(self, root: str, sources: Sequence[Source]) -> None:
        if not isinstance(path := self._schema, str):
            return
        content = user_files.read(root, path)
        if content is None:
            raise UsageError(f"The schema {path} cannot be read. Give its path from the eval file's folder.")
        if any(source.digest not in (None, user_files.digest(content)) for source in sources):
            raise user_files.Changed(f"{path} changed")
        try:
            schema = json.loads(content)
        except (ValueError, RecursionError) as error:
            raise UsageError(f"The schema {path} is not valid JSON: {error}.") from None
        _validator(schema)
        self._loaded_schema = schema

    @cached_property
    def _check(self) -> "Validator":
        return _validator(self._loaded_schema if self.files else self._schema)

    def load(self) -> None:
        if self._schema is not None:
            self._check.is_valid(None)

    def check_target(self, target: str) -> str | None:
        if not self.needs_target:
            return None
        if (wanted := _parse(target, Decimal)) is _MISSING:
            return (
                f"The target {target[:60]!r} is not JSON. "
                'If the column holds a value and not JSON text, write target: "{{ answer | tojson }}".'
            )
        for path in self._fields if isinstance(self._fields, list) else ():
            if _at(wanted, path) is _MISSING:
                return f"The target has no field {path!r}. Add it to the row, or take it out of `fields`."
        return None

    def quick(self, case: Case, answer: Answer) -> Grade | None:
        # A schema's patterns can backtrack for ever, and nothing interrupts them.
        return Grader.quick(self, case, answer) if self._schema is None else None

    def grade(self, case: Case, answer: Answer, limit_s: float) -> Grade:
        text, where = answer.text.strip(), "the whole reply"
        if (value := _parse(text)) is _MISSING:  # Tried first, as a string in it may hold a <think>.
            if not (said := outside_reasoning(text)):
                return no_answer(NOTHING_SAID)
            text, where = _find(said)
            if (value := _parse(text)) is _MISSING:
                return no_answer(f"{where} is not valid JSON")
        if self._schema is not None:
            from jsonschema.exceptions import best_match

            if error := best_match(self._check.iter_errors(value)):
                problem = f"breaks the schema at {error.json_path:.200}: {shortened(error.message)}"
                return verdict(0, text, f"{where} {problem}")
            if not self.needs_target:
                return verdict(1, text, f"{where} fits the schema")
        got = _parse(text, Decimal)  # Floats would make long numbers that differ equal.
        score, why = max(self._compare(got, _parse(target, Decimal)) for target in case.targets)
        return verdict(score, text, f"{where} {why}")

    def _compare(self, got: Any, wanted: Any) -> tuple[float, str]:
        if isinstance(self._fields, list):
            same = {path: self._equal(_at(got, path), _at(wanted, path)) for path in self._fields}
        elif isinstance(got, dict) and isinstance(wanted, dict):
            same = {
                key: self._equal(got.get(key, _MISSING), wanted.get(key, _MISSING)) for key in wanted | got
            }
        else:
            same = {"the top": self._equal(got, wanted)}
        wrong = [path for path in same if not same[path]]
        if not wrong:
            return 1, "matches the target"
        share = (len(same) - len(wrong)) / len(same)
        return share if self._partial else 0, f"differs from the target at {shortened(', '.join(wrong))}"

    def _equal(self, got: Any, wanted: Any) -> bool:
        pairs = [(got, wanted)]
        while pairs:
            match pairs.pop():
                case dict(a), dict(b) if a.keys() == b.keys():
                    pairs += ((a[key], b[key]) for key in a)
                case list(a), list(b) if len(a) == len(b):
                    pairs += zip(a, b, strict=True)
                case str(a), str(b):
                    if comparable(a, self._ignore_case) != comparable(b, self._ignore_case):
                        return False
                case a, b:
                    if a is _MISSING or isinstance(a, bool) != isinstance(b, bool) or a != b:
                        return False
        return True


def _parse(text: str, real: type = float) -> Any:
    def refuse(name: str) -> NoReturn:
        raise ValueError(name)

    try:
        return json.loads(text, parse_constant=refuse, parse_float=real)
    except (ValueError, ArithmeticError, RecursionError):
        return _MISSING


def _at(value: Any, path: str) -> Any:
    if isinstance(value, dict) and path in value:
        return value[path]
    for step in path.split("."):
        if isinstance(value, list) and step.isdecimal() and int(step) < len(value):
            value = value[int(step)]
        elif isinstance(value, dict) and step in value:
            value = value[step]
        else:
            return _MISSING
    return value


def _find(said: str) -> tuple[str, str]:
    """The text that the reply gives as JSON, valid or not, and where it is."""
    if _parse(said) is not _MISSING:
        return said, "the whole reply"
    fences = list(_FENCE.finditer(said))
    ends = [*(fence.start() for fence in fences[1::2]), len(said)]
    for fence, end in reversed(list(zip(fences[::2], ends, strict=False))):
        block = said[fence.end() : end].strip().removesuffix("```").rstrip()
        if fence[1].lower() == "json" or (not fence[1] and _OPENING.match(block)):
            return block, "the last fenced block"
    spans = list(_bracketed(said))
    objects = [span for span in spans if "{" in span]
    likeliest = objects or [span for span in spans if not _NOTE.fullmatch(span)] or spans
    return (likeliest[-1], "the last bracketed text") if likeliest else (said, "the reply")


def _bracketed(said: str) -> Iterator[str]:
    """Outermost brackets only: a sound part of a broken or unfinished value is not the answer."""
    end = 0
    while opening := _OPENING.search(said, end):
        depth, end = 0, len(said)
        for token in _TOKEN.finditer(said, opening.start()):
            depth += (token[0] in "[{") - (token[0] in "]}")
            if not depth:
                end = token.end()
                break
        yield said[opening.start() : end]


def _validator(schema: Any) -> "Validator":
    from jsonschema import Draft202012Validator, SchemaError
    from jsonschema.validators import validator_for
    from referencing import Registry, Resource
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012

    if not isinstance(schema, dict) or not isinstance(schema.get("$schema", ""), str):
        raise UsageError("The schema is not a JSON Schema object.")
    cls = validator_for(schema, Draft202012Validator)
    try:
        cls.check_schema(schema)
    except SchemaError as error:
        raise UsageError(f"The schema is not valid at {error.json_path}: {error.message:.300}.") from None
    registry: Registry[Any] = Registry()  # It retrieves nothing; the default one fetches URLs.
    root = Resource.from_contents(schema, DRAFT202012)
    left = [(root, registry.resolver_with_root(root))]
    while left:
        part, resolver = left.pop()
        if isinstance(part.contents, dict) and (ref := part.contents.get("$ref")):
            try:
                resolver.lookup(ref)
            except Unresolvable:
                raise UsageError(
                    f"The schema's $ref {ref!r} is not inside it, and nothing is fetched. Put it under $defs."
                ) from None
        left += ((each, resolver.in_subresource(each)) for each in part.subresources())
    validator: Validator = cls(schema, registry=registry)
    return validator
