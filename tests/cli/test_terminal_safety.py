import logging
import re
import subprocess
import sys

import pytest

from evalfleet import logs
from evalfleet.running.progress import Progress
from evalfleet.simulator import Reply
from evalfleet.terminal import console
from evalfleet_ledger import runs
from tests.support.project import by_case, question

NASTY = "\x1b]0;title\x07\x1b[2J\x9b31m\r\x08\u202eEND"
CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202e]")


def complete(command, monkeypatch, line):
    with monkeypatch.context() as patch:
        patch.setenv("_EVALFLEET_COMPLETE", "bash_complete")
        patch.setenv("COMP_WORDS", line)
        patch.setenv("COMP_CWORD", str(line.count(" ")))
        return command().out.split()


def test_completion_with_no_ledger_is_silent_and_makes_none(folder, command, monkeypatch):
    assert complete(command, monkeypatch, "evalfleet report ") == []
    assert complete(command, monkeypatch, "evalfleet req") == ["plain,requeue"]
    assert complete(command, monkeypatch, "evalfleet run ev") == ["file,ev"]  # So the shell offers files.
    assert not list(folder.iterdir())


@pytest.mark.parametrize("arguments", [[NASTY], ["--junit", f"{__file__}/{NASTY}"]])
def test_a_refused_argument_is_spelt_out(folder, command, arguments):
    printed = command("run", "eval.yaml", *arguments, code=2).err
    assert "\\x1b[2J" in printed
    assert not CONTROLS.search(printed)


def test_logging_does_not_import_the_command_line():
    """Every worker would start later for it."""
    code = "import sys, evalfleet.logs; sys.exit('evalfleet.cli' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_no_command_passes_on_control_characters(here, command, monkeypatch, capfd):
    rows = [
        {"id": f"c{n}", "question": f"{question(n)} {NASTY}", "answer": 2 * n, "kind": NASTY}
        for n in (1, 2, 3)
    ]
    models = [here.model(concurrency=1), here.model(name="b $(x)", model="model-b", concurrency=1)]
    here.write(rows, models=models, retry={"max_attempts": 1}, graders=[{"type": "exact"}])
    by_number = by_case(
        {
            1: [lambda seen: Reply(NASTY, reasoning=NASTY) if seen.model == "model-a" else "2"],
            2: [Reply.error(500, NASTY, NASTY)],
            3: [
                lambda seen: Reply.error(401, NASTY, NASTY) if seen.model == "model-a" else Reply(model=NASTY)
            ],
        }
    )
    here.sim.respond = by_number
    for code, *arguments in (
        (0, "plan", "eval.yaml"),
        (3, "run", "eval.yaml"),
        (3, "report", "sums", "--by", "kind"),
        (0, "status"),
        (0, "gaps", "sums"),
        (0, "show", "sums", "c1"),
        (0, "show", "sums", "c2"),
        (0, "show", "sums", "c3", "--json"),
        (0, "export", "sums", "--table", "requests"),
    ):
        printed = "".join(command(*arguments, code=code))
        assert not CONTROLS.search(printed), arguments
        assert "END" in printed or arguments == ["status"], arguments
    for arguments in (("compare", "sums"), ("audit", "sums"), ("requeue", "sums", "--dry-run")):
        assert not CONTROLS.search("".join(command(*arguments))), arguments

    assert complete(command, monkeypatch, "evalfleet compare su") == ["plain,sums", "plain,sums/a@1"]
    assert complete(command, monkeypatch, "evalfleet report sums/") == ["plain,sums/a@1"]

    def on_a_terminal(no_color):
        with monkeypatch.context() as patch:
            patch.setattr(sys.stderr, "isatty", lambda: True)
            patch.setenv("TERM", "xterm-256color")
            patch.setenv("NO_COLOR", no_color)
            console.cache_clear()
            with Progress() as progress:
                progress(runs.every(here.ledger), NASTY)
        console.cache_clear()
        return capfd.readouterr().err

    coloured, plain = on_a_terminal(""), on_a_terminal("1")
    assert "\\x1b]0;title" in coloured
    assert "\x1b]" not in coloured
    colour = re.compile(r"\x1b\[(\d+;)*3\d")
    assert colour.search(coloured)
    assert not colour.search(plain)


@pytest.mark.parametrize("formatter", [logs._Text, logs._Json])
def test_logs_spell_out_control_characters(formatter):
    line = formatter().format(logging.makeLogRecord({"msg": NASTY, "run": NASTY}))
    assert "END" in line
    assert not CONTROLS.search(line)
