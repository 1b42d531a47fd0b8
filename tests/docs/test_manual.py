"""The manual's examples run, and its links lead somewhere."""

import ast
import asyncio
import json
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import pytest
import yaml
from jsonschema import Draft7Validator

from evalfleet import cli
from evalfleet.evalfile import load

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


class Block(NamedTuple):
    language: str
    code: str
    file: str | None  # Named by "Save this as" in the text before it.


def blocks(page):
    text, end = page.read_text(), 0
    for found in FENCE.finditer(text):
        named = re.search(r"Save this as `(.+?)`", text[end : found.start()])
        end = found.end()
        yield Block(found[1], found[2], named and named[1])


def prose(page):
    return FENCE.sub("", page.read_text())


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page))):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert not broken


def test_every_page_and_command_is_listed():
    readme, commands = (ROOT / "README.md").read_text(), (ROOT / "docs/cli.md").read_text()
    assert [page.name for page in PAGES[2:] if f"](docs/{page.name}) |" not in readme] == []
    assert [name for name in cli.group.commands if not re.search(f"`{name}[ `]", commands)] == []


def test_every_whole_eval_file_is_valid(folder):
    schema = Draft7Validator(json.loads((ROOT / "docs/eval.schema.json").read_text()))
    whole = [
        block.code
        for page in PAGES
        for block in blocks(page)
        if block.language == "yaml" and {"dataset", "models"} <= set(re.findall(r"(?m)^(\w+):", block.code))
    ]
    assert len(whole) >= 6
    for code in whole:
        schema.validate(yaml.safe_load(code))
        for dataset in re.findall(r"[\w-]+\.(?:csv|jsonl)", code):
            (folder / dataset).touch()
        (folder / "eval.yaml").write_text(code)
        load("eval.yaml")


def test_the_tutorial(here, command):
    url, printed = None, ""
    with ExitStack() as stack:
        for language, code, file in blocks(ROOT / "docs/tutorial.md"):
            if file:
                Path(file).write_text(code.replace("http://127.0.0.1:8700/v1", url or ""))
            elif language == "text":
                lines = [line.split() for line in printed.splitlines()]
                assert [line for line in code.splitlines() if line.split() not in lines] == [], printed
            elif code.startswith("python "):
                arguments = [sys.executable, *shlex.split(code.replace("8700", "0"))[1:]]
                provider = stack.enter_context(subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True))
                stack.callback(provider.terminate)
                url = provider.stdout.readline().strip()
            elif code != "evalfleet view\n":  # It never returns; the viewer's own tests start it.
                printed = "".join(
                    command(*shlex.split(line, comments=True)[1:], code=3 if "exits 3" in line else 0).out
                    for line in code.splitlines()
                )
    for shared in ("report.html", "report.md", "results.csv"):
        assert "capitals/large@1" in Path(shared).read_text()


def test_the_python_page(here, monkeypatch):
    monkeypatch.syspath_prepend(here.folder)
    names = {}
    for _, code, file in blocks(ROOT / "docs/python.md"):
        if file:
            Path(file).write_text(code)
        elif pending := eval(compile(code, "python.md", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names):
            asyncio.run(pending)
    assert here.count("runs") == 3
    assert repr(names["evalfleet"].compare("sums")).startswith("A  sums/a@1  complete")
    assert "sums/b@1" in Path("report.html").read_text()
