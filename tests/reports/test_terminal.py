import subprocess
import sys
import unicodedata
from importlib.metadata import version

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evalfleet.reports.layout import command, dollars, percent
from evalfleet.terminal import harmless

WITH_COMMAND = """
import sys
from evalfleet import cli
from evalfleet.cli.command import Command
from evalfleet.cli.examples import EXAMPLES
from evalfleet.terminal import console
from evalfleet_ledger.errors import LedgerUnavailable, UsageError

EXAMPLES["trial"] = {{"trial": "try it"}}

@cli.group.command(cls=Command)
def trial():
    key = "sk-" + "local"
    {}

sys.argv = ["evalfleet", "trial"]
cli.main()
"""


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True)


def test_version():
    assert python("-m", "evalfleet", "--version").stdout == f"evalfleet {version('evalfleet')}\n"


def test_help_imports_nothing_heavy():
    done = python("-X", "importtime", "-m", "evalfleet", "--help")
    assert "report" in done.stdout
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"sqlalchemy", "psycopg", "celery", "aiohttp", "jinja2", "rich.console", "redis"}


@pytest.mark.parametrize(
    ("statement", "code", "stderr"),
    [
        (r"raise UsageError('No [red]file\x1b[2J.\nAdd it.')", 2, "Error: No [red]file\\x1b[2J.\nAdd it.\n"),
        ("raise LedgerUnavailable('Down.')", 2, "Error: Down.\n"),
        ("raise KeyboardInterrupt", 130, ""),
    ],
)
def test_expected_endings_have_no_traceback(statement, code, stderr):
    done = python("-c", WITH_COMMAND.format(statement))
    assert (done.returncode, done.stdout, done.stderr) == (code, "", stderr)


def test_a_crash_shows_no_local_variable():
    done = python("-c", WITH_COMMAND.format("1 / 0"))
    assert "ZeroDivisionError" in done.stderr
    assert "sk-local" not in done.stderr


@pytest.mark.parametrize("write", ["print", "console().print"])
def test_a_closed_pipe_is_quiet(write):
    source = WITH_COMMAND.format(f"while True: {write}('row')")
    with subprocess.Popen([sys.executable, "-c", source], stdout=-1, stderr=-1) as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


@given(st.text(st.characters(categories=["Cc", "Cs", "Zl", "Zp", "Ll"])))
def test_harmless_text_has_no_controls(text):
    shown = harmless(text).replace("\n", "").replace("\t", "")
    assert {unicodedata.category(char) for char in shown} <= {"Ll", "Po", "Nd"}


def test_harmless_keeps_ordinary_text():
    assert harmless("é 中 👩‍🔬 [b]\r\n\tx") == "é 中 👩‍🔬 [b]\n\tx"
    assert harmless("one\ntwo three", line_chars=8) == "one two…"


def test_rounding_never_claims_all_or_nothing():
    assert [percent(x) for x in (0, 1e-6, 0.999999, 1)] == ["0.0%", "<0.1%", ">99.9%", "100.0%"]
    assert [dollars(x) for x in (None, 0, 1e-7, 1234.5)] == ["unknown", "$0.00", "<$0.0001", "$1,234.50"]


def test_suggested_commands_can_be_pasted():
    assert command("show", "e/a b@1", "-$x") == "evalfleet show -- 'e/a b@1' '-$x'"
