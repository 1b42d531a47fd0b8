import json
import shlex
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft7Validator

from evalfleet import cli
from evalfleet.cli.examples import EXAMPLES

ROOT = Path(__file__).parents[2]
COMMITTED = ROOT / "docs/eval.schema.json"


def test_every_command_has_examples_that_parse(command):
    for name, each in cli.group.commands.items():
        assert f"evalfleet {next(iter(EXAMPLES[name]))} " in command(name, "--help").out
        for example in EXAMPLES[name]:
            first, *arguments = shlex.split(example.partition(">")[0])
            assert first == name
            each.make_context(name, arguments)


def test_the_committed_schema_is_current(command):
    assert command("schema").out == COMMITTED.read_text(), "Run: evalfleet schema > docs/eval.schema.json"


def test_init_points_editors_at_a_schema_that_accepts_every_example(folder, command):
    command("init", "new")
    text = (folder / "new/eval.yaml").read_text()
    schema = json.loads((folder / "new" / text.splitlines()[0].partition("$schema=")[2]).read_text())
    Draft7Validator.check_schema(schema)
    files = [folder / "new/eval.yaml", *ROOT.glob("examples/**/*.yaml")]
    assert len(files) > 5
    for file in files:
        Draft7Validator(schema).validate(yaml.safe_load(file.read_text()))


@pytest.mark.parametrize(
    ("keys", "valid"),
    [
        ({"dataset": {"path": "x.csv", "ids": [1, 2]}}, True),
        ({"graders": [{"type": "number", "tolerance": 0.1}, {"type": "from-a-plugin", "any": 1}]}, True),
        ({"repetition": 2}, False),
        ({"models": [{"model": "a", "base_ulr": "x"}]}, False),
        ({"graders": [{"type": "number", "tolerence": 0.1}]}, False),
        ({"graders": [{"type": "regex"}]}, False),
        ({"graders": [{"type": "judge", "rubric": "Good?"}]}, False),
    ],
)
def test_the_schema_refuses_misspelt_and_missing_keys(keys, valid):
    document = {"dataset": "x.csv", "models": [{"model": "a"}]} | keys
    assert Draft7Validator(json.loads(COMMITTED.read_text())).is_valid(document) is valid
