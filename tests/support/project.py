"""A user's folder, the real command, and a simulated provider."""

import json
import os
import signal
import subprocess
import sys
from collections import Counter
from contextlib import suppress
from functools import cached_property

import psutil
import psycopg
import yaml
from psycopg.rows import namedtuple_row

from evalfleet_ledger.database import Ledger
from tests.support import forking


def question(n):
    return f"What is {n} + {n}?"


def number_in(prompt):
    return int(prompt.split()[2])


def solve(seen):
    """Answer `question` correctly."""
    return f"The answer is {2 * number_in(seen.prompt)}."


def by_case(replies):
    """Give each of these case numbers its replies in turn, then the last for ever. Solve the others."""

    def respond(seen):
        turns = replies.get(number_in(seen.prompt), [solve])
        reply = turns[min(seen.repeat, len(turns)) - 1]
        return reply(seen) if callable(reply) else reply

    return respond


class Command:
    """A running `evalfleet` command."""

    def __init__(self, args, folder, env, log, *, forked):
        self._out, self._err = log.with_suffix(".out"), log.with_suffix(".err")
        with self._out.open("wb") as out, self._err.open("wb") as err:
            if forked and not any(name.startswith("PYTHON") for name, _ in env.items() - os.environ.items()):
                self.process = forking.start(list(map(str, args)), folder, env, self._out, self._err)
                return
            self.process = subprocess.Popen(
                [sys.executable, "-m", "evalfleet", *map(str, args)],
                cwd=folder,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
            )

    @property
    def stdout(self):
        return self._out.read_text()

    @property
    def stderr(self):
        return self._err.read_text()

    @property
    def json(self):
        return json.loads(self.stdout)

    @property
    def report(self):
        [run] = self.json["runs"]
        return run

    def wait(self, code=0, timeout_s=90):
        """Wait for the exit, which must have this code unless it is None."""
        self.code = self.process.wait(timeout_s)
        assert code in (None, self.code), f"exit {self.code}\n{self.stderr}\n{self.stdout[:3000]}"
        return self

    def workers(self):
        found = []
        with suppress(psutil.NoSuchProcess):
            command = psutil.Process(self.process.pid)
            for child in command.children():
                with suppress(psutil.Error, ProcessLookupError):
                    forked = child.cmdline() == command.cmdline() and os.getpgid(child.pid) == child.pid
                    if forked or "evalfleet.running.worker_process" in child.cmdline():
                        found.append(child)
        return found

    def signal(self, number):
        self.process.send_signal(number)

    def kill(self):
        """kill -9 the command and its workers."""
        if self.process.poll() is None:
            self.signal(signal.SIGSTOP)  # Or it might replace a worker.
            for worker in self.workers():
                with suppress(psutil.NoSuchProcess):
                    worker.kill()
            self.process.kill()
            self.process.wait()


class Project:
    def __init__(self, folder, servers, sim, *, forked=False):
        self._forked = forked
        self.folder, self.servers, self.sim = folder, servers, sim
        self.env = os.environ | servers.env | {"COLUMNS": "120"}
        self._commands = []

    def model(self, **keys):
        return {"name": "a", "model": "model-a", "base_url": self.sim.base_url} | keys

    def write(self, cases=4, *, file="eval.yaml", model=None, **keys):
        """Write an eval of `cases` sums, or of these rows. `model` adds keys to its one model."""
        if isinstance(cases, int):
            cases = [
                {"id": f"c{n}", "question": question(n), "answer": str(2 * n)} for n in range(1, cases + 1)
            ]
        data = f"{file.removesuffix('.yaml')}.jsonl"
        (self.folder / data).write_text("".join(json.dumps(row) + "\n" for row in cases))
        document = {
            "name": "sums",
            "dataset": {"path": data, "id": "id"},
            "prompt": "{{ question }}",
            "target": "{{ answer }}",
            "models": [self.model(**model or {})],
            "graders": [{"type": "number"}],
            "retry": {"backoff_s": 0.02},
        } | keys
        (self.folder / file).write_text(yaml.safe_dump({k: v for k, v in document.items() if v is not None}))

    def start(self, *args, env=None):
        logs = self.folder / ".logs"
        logs.mkdir(exist_ok=True)
        command = Command(
            args, self.folder, self.env | (env or {}), logs / str(len(self._commands)), forked=self._forked
        )
        self._commands.append(command)
        return command

    def cli(self, *args, code=0, env=None):
        return self.start(*args, env=env).wait(code)

    def run(self, *args, code=0, env=None):
        """Run eval.yaml to its end, and return the report of its one run."""
        return self.cli("run", "eval.yaml", "--json", *args, code=code, env=env).report

    def export(self, table="results", run="sums"):
        return [
            json.loads(line) for line in self.cli("export", run, "--table", table).stdout.split("\n") if line
        ]

    def calls(self, model=None):
        """How many requests the provider saw for each case number."""
        return Counter(number_in(each.prompt) for each in self.sim.log if model in (None, each.model))

    def sql(self, statement, *params):
        with psycopg.connect(self.servers.database_url, autocommit=True, row_factory=namedtuple_row) as db:
            cursor = db.execute(statement, params or None)
            return cursor.fetchall() if cursor.description else None

    def count(self, rows):
        """For instance `count("slots WHERE state = 'dead'")`. It is 0 until the tables exist."""
        with suppress(psycopg.errors.UndefinedTable):
            return self.sql(f"SELECT count(*) FROM {rows}")[0][0]
        return 0

    @cached_property
    def ledger(self):
        return Ledger(self.servers.database_url)

    def close(self):
        for command in self._commands:
            command.kill()
        self.ledger.disconnect()
