"""Checks a run's rows against each other. It trusts no constraint: a restore or an edit may have bypassed them."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack

from evalfleet_ledger.audit.findings import Findings, Violation
from evalfleet_ledger.audit.rows import check_rows
from evalfleet_ledger.database import Ledger
from evalfleet_ledger.reading.snapshot import Snapshot, snapshot_of


def audit(
    ledger: Ledger, run_id: int, also: Sequence[Callable[[Snapshot, Findings], None]] = ()
) -> list[Violation]:
    """What is wrong with a run at one moment. `evalfleet_workers.audit` adds the checks of replies and keys."""
    findings = Findings()
    with ExitStack() as stack:
        try:
            view = stack.enter_context(snapshot_of(ledger, run_id))
        except ValueError:
            findings.add("plan", [f"runs {run_id}"])
        else:
            # Statistics may know nothing of a new run, and a loop over a million rows for each would never end.
            view.tune(enable_nestloop="off")
            for check in (check_rows, *also):
                check(view, findings)
    return list(findings.by_check.values())
