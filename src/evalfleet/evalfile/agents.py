"""The user's own files that an eval names: its agent, the agent's skills, and graders' code."""

import os.path
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path

from evalfleet.evalfile.document import Document
from evalfleet.evalfile.schema import AgentEntry, EvalEntry
from evalfleet_ledger.errors import UsageError
from evalfleet_ledger.plan import AgentSpec, Source
from evalfleet_workers import sources


def user_files(files: sources.Files, paths: Sequence[str]) -> tuple[Source, ...]:
    for path in paths:
        if not Path(files.root, path).is_file():
            raise UsageError(f"{Path(files.root, path)} is not a file. Paths are relative to the eval file.")
    return files.scan(paths)


def build_agent(document: Document, entry: EvalEntry, files: sources.Files) -> AgentSpec | None:
    if entry.agent is None:
        if entry.helpers:
            raise document.error(("helpers",), "only an agent can call these. Add `agent`, or remove them.")
        return None
    from evalfleet_workers.agents import inputs
    from evalfleet_workers.agents.program import Program

    agent = AgentEntry(function=entry.agent) if isinstance(entry.agent, str) else entry.agent
    with document.at(("agent",)):
        path, name = sources.split_entry(agent.function)
        skills = {key: os.path.normpath(value) for key, value in sorted(agent.skills.items())}
        listed = [path, *skills.values(), *agent.files]
        named, variables = inputs.named_in(files, user_files(files, listed))
        named.discard(document.path.name)  # Its keys are compared one by one.
        spec = AgentSpec(
            entry=f"{path}:{name}",
            sources=(*variables, *user_files(files, [*listed, *named])),
            skills=skills,
            max_turns=agent.max_turns,
            max_tokens=agent.max_tokens,
            timeout_s=float(agent.timeout_s),
        )
        with redirect_stdout(sys.stderr):  # What its file prints is no part of a command's data.
            Program(files.root, spec)  # A mistake shows now, and not on a worker.
    return spec
