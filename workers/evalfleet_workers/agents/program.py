"""An agent's code and skills, loaded for a run."""

import inspect
import time
from pathlib import Path

from evalfleet_ledger.compatibility import compare_sources
from evalfleet_ledger.errors import UsageError
from evalfleet_ledger.identity import Verdict
from evalfleet_ledger.plan import AgentSpec
from evalfleet_workers import loading, sources

RECHECK_S = 2


class Program:
    def __init__(self, root: str, spec: AgentSpec, *, allow_changed: bool = False) -> None:
        """Raises UsageError. It runs the user's imports, so it may block."""
        self.spec = spec
        self.skills = {name: _skill(root, path) for name, path in spec.skills.items()}
        self.solve = loading.load(root, spec.entry, spec.sources, allow_changed=allow_changed)
        try:
            inspect.signature(self.solve, follow_wrapped=False).bind("case", "ctx")
            if not loading.is_async(self.solve):
                raise TypeError
        except TypeError:
            name = sources.split_entry(spec.entry)[1]
            raise UsageError(f"Define {spec.entry} as `async def {name}(case, ctx)`.") from None
        self.crashes = 0  # In a row, on this worker.
        self._root = root
        self._read_later = [
            source
            for source in spec.sources
            if source.digest and not (source.path.endswith(".py") or source.path in spec.skills.values())
        ]
        self._recheck_at = time.monotonic() + RECHECK_S

    @property
    def due_for_recheck(self) -> bool:
        return bool(self._read_later) and time.monotonic() > self._recheck_at

    def recheck(self) -> str | None:
        """Code and skills are held in memory, but the agent opens its other files itself, and they may change."""
        found = compare_sources(self._read_later, sources.current(self._root, self._read_later))
        if found.verdict is Verdict.MISMATCH:
            return found.reasons[0]
        self._recheck_at = time.monotonic() + RECHECK_S
        return None


def _skill(root: str, path: str) -> str:
    try:
        return Path(root, path).read_text("utf-8-sig").strip()
    except OSError as error:
        raise UsageError(f"{Path(root, path)} cannot be read: {error.strerror}") from None
    except UnicodeError:
        raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
