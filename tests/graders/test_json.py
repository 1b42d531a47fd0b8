import json

import pytest

from evalfleet_ledger.errors import UsageError
from evalfleet_workers import sources
from tests.graders.support import grade, grader

ADA = '{"name": "Ada", "age": 36}'
PERSON = {
    "type": "object",
    "required": ["name"],
    "properties": {"age": {"$ref": "#/$defs/age"}},
    "$defs": {"age": {"type": "integer"}},
}


@pytest.mark.parametrize(
    "reply",
    [
        '{"age": 36.0,\n "name": "Ada"}',
        f"Here:\n```json\n{ADA}\n```\nUse {{}} for none.",
        f"```\r\n{ADA}\r\n```",
        f"```JSON\n{ADA}",
        f"```json {ADA} ```",
        f'```json\n{{"name": "Bob"}}\n```\nNo:\n```json\n{ADA}\n```\n```python\nx = {{"a": 1}}\n```',
        f"For x in [0, 1) and {{x}}, it's {ADA}. See [1].",
        f'Not {{"name": "}}"}} but {ADA}',
        f'<think>{{"name": "Bob"}}</think>{ADA}',
    ],
)
def test_json_is_found(reply):
    result = grade(grader("json"), ADA, reply)
    assert (result.score, json.loads(result.extracted)) == (1, json.loads(ADA))


@pytest.mark.parametrize(
    "reply",
    [
        "Ada is 36.",
        f'{{"people": [{ADA}, ',
        f'{{"person": {ADA},}}',
        f"{{person: {ADA}}}",
        "{'name': 'Ada', 'age': 36}",
        '{"name": "Ada", "age": NaN}',
        "[" * 100_000,
    ],
    ids=lambda reply: reply[:30],
)
def test_what_is_not_json_is_no_answer(reply):
    assert grade(grader("json"), ADA, reply).no_answer


@pytest.mark.parametrize(
    ("options", "target", "reply", "score", "why"),
    [
        ({}, ADA, '{"name": "Ada", "age": "36"}', 0, "at age"),
        ({}, ADA, '{"name": "Ada", "age": 36, "x": 1}', 0, "at x"),
        ({}, '{"a": [1]}', '{"a": [true]}', 0, "at a"),
        ({}, '{"a": null}', "{}", 0, "at a"),
        ({}, "[1, 2]", "They are [2, 1].", 0, "differs"),
        ({}, "0.10000000000000000001", "0.1", 0, "differs"),
        ({}, '{"a": "<think>"}', '{"a": "<think>"}', 1, "matches"),
        ({}, ["[1]", "[2]"], "[2]", 1, "matches"),
        ({"ignore_case": True}, ADA, ADA.replace("Ada", "ADA"), 1, "matches"),
        ({"partial": True}, ADA, '{"name": "Ada"}', 0.5, "at age"),
        ({"fields": ["name"]}, ADA, '{"name": "Ada", "x": 1}', 1, "matches"),
        ({"fields": ["a.1.b"]}, '{"a": [0, {"b": 2}]}', '{"a": [9, {"b": 2, "c": 3}]}', 1, "matches"),
        ({"fields": ["a.1.b"]}, '{"a": [0, {"b": 2}]}', '{"a": "text"}', 0, "at a.1.b"),
        ({"schema": PERSON}, [], '{"name": "Bob"}', 1, "fits"),
        ({"schema": PERSON}, [], '{"name": "Bob", "age": "old"}', 0, "schema at $.age"),
        ({"schema": PERSON, "fields": "all"}, ADA, '{"name": "Bob", "age": 36}', 0, "at name"),
    ],
)
def test_schema_and_fields(options, target, reply, score, why):
    built = grader("json", **options)
    result = grade(built, target, reply)
    assert (result.score, result.no_answer, built.needs_target) == (score, False, bool(target))
    assert why in result.why


def test_a_schema_file(tmp_path):
    (tmp_path / "person.json").write_text(json.dumps(PERSON), encoding="utf-8-sig")
    built = grader("json", schema="person.json")
    planned = sources.Files(str(tmp_path)).scan(built.files)
    built.prepare(str(tmp_path), planned)
    assert [grade(built, [], reply).score for reply in (ADA, "{}")] == [1, 0]
    (tmp_path / "person.json").write_text("{}")
    with pytest.raises(sources.Changed):
        built.prepare(str(tmp_path), planned)


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ({"type": "objekt"}, r"not valid at \$\.type"),
        ({"pattern": "("}, r"not valid at \$\.pattern"),
        ({"items": {"$ref": "#/$defs/absent"}}, "not inside it"),
        ({"items": {"$ref": "other.json"}}, "nothing is fetched"),
    ],
)
def test_a_bad_schema_is_refused(schema, message):
    with pytest.raises(UsageError, match=message):
        grader("json", schema=schema)


def test_a_reference_is_never_followed_out_of_the_schema(tmp_path):
    (tmp_path / "real.json").write_text("{}")
    with pytest.raises(UsageError, match="nothing is fetched"):
        grader("json", schema={"$ref": (tmp_path / "real.json").as_uri()})


def test_a_bad_target_is_named_with_its_remedy():
    assert "tojson" in grader("json").check_target("{'a': 1}")
    assert "no field 'b'" in grader("json", fields=["b"]).check_target('{"a": 1}')
