"""The caller's functions, as the `file.py:name` by which workers import them."""

import inspect
import os.path
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType
from typing import TYPE_CHECKING

from evalfleet_ledger.errors import UsageError
from evalfleet_workers.loading import PACKAGE_PREFIX

if TYPE_CHECKING:
    from evalfleet_ledger.plan import AgentSpec

_TOP_LEVEL = "Workers import it by name, so define it with `def` at the top level of a .py file"
_IMPORT_AGENT = """
import os, pickle, sys
from evalfleet_workers.agents.program import Program
try:
    Program(*pickle.load(sys.stdin.buffer))
except Exception as error:
    print(error, file=sys.stderr, flush=True)
    os._exit(1)
os._exit(0)
"""
_importing = threading.Lock()


def entry_of(function: Callable[..., object], folder: Path, place: str) -> str:
    inner = inspect.unwrap(function)
    if not inspect.isfunction(inner):
        raise UsageError(f"{place}: a {type(function).__name__} is not a plain function. {_TOP_LEVEL}.")
    name, file = inner.__name__, Path(inner.__code__.co_filename)
    if name == "<lambda>":
        raise UsageError(f"{place}: a lambda has no name. {_TOP_LEVEL}.")
    if inner.__qualname__ != name:
        raise UsageError(f"{place}: {name} is defined inside a function or a class. {_TOP_LEVEL}.")
    if not file.is_file() or Path(inner.__globals__.get("__file__") or "").resolve() != file.resolve():
        raise UsageError(
            f"{place}: {name} is defined in a notebook cell or at a prompt. {_TOP_LEVEL}. "
            f'Begin the cell with `%%writefile mine.py`, and pass "mine.py:{name}".'
        )
    if inner.__globals__.get(name) is not function:
        raise UsageError(
            f"{place}: in {file.name}, {name} is another object than this one, which was wrapped or "
            f"replaced. {_TOP_LEVEL}."
        )
    return f"{os.path.relpath(file.resolve(), folder)}:{name}"


def being_imported() -> str | None:
    """The user's file whose top level called us, if evalfleet is importing it to get at a function."""
    frame: FrameType | None = sys._getframe()
    while frame:
        if frame.f_code.co_name == "<module>" and frame.f_globals.get("__name__", "").startswith(
            PACKAGE_PREFIX
        ):
            return Path(frame.f_code.co_filename).name
        frame = frame.f_back
    return None


def refuse_reentry() -> None:
    """Or each worker that imports a script would start the eval again, with workers of its own."""
    if file := being_imported():
        raise UsageError(
            f"Workers import {file} for its functions, so it cannot use evalfleet as it is imported. "
            'Put this call under `if __name__ == "__main__":`, or move the functions to a file of their own.'
        )


def check_as_worker(root: str, agent: "AgentSpec") -> None:
    """A worker lacks the caller's import path, and a run that no worker can import would wait for ever."""
    done = subprocess.run(
        [sys.executable, "-P", "-c", _IMPORT_AGENT], input=pickle.dumps((root, agent)), capture_output=True
    )
    if done.returncode:
        raise UsageError(
            f"agent: a worker could not load it. {done.stderr.decode(errors='replace').strip()}\n"
            "Workers find installed packages, and the modules in the agent's own folder. "
            "Install yours with `pip install -e`, or import it relative to that folder."
        )


@contextmanager
def leaving_no_trace() -> Iterator[None]:
    """Checking an agent imports its file. Undo what that does to the caller's process."""
    with _importing:
        handlers = {number: signal.getsignal(number) for number in signal.valid_signals()}
        path, modules = list(sys.path), dict(sys.modules)
        finders = list(sys.meta_path)
        try:
            yield
        finally:
            sys.path[:] = path
            sys.modules.update(modules)
            # Libraries stay: few can be imported twice.
            for name in set(sys.modules) - set(modules):
                if name.startswith(PACKAGE_PREFIX):
                    del sys.modules[name]
            for finder in list(sys.meta_path):
                if finder not in finders and str(getattr(finder, "name", "")).startswith(PACKAGE_PREFIX):
                    sys.meta_path.remove(finder)
            if threading.current_thread() is threading.main_thread():
                for number, handler in handlers.items():
                    if handler is not None and signal.getsignal(number) is not handler:
                        signal.signal(number, handler)
