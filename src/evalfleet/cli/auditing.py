"""The `audit` command."""

import sys

import click

from evalfleet.cli import options
from evalfleet.cli.command import Command
from evalfleet.terminal import print_json


@click.command(cls=Command)
@options.run
@options.as_json
def audit(run: str, as_json: bool) -> None:
    """Check a run's invariants, and name the rows that break one."""
    from evalfleet.connect import open_ledger
    from evalfleet.reports.layout import counted, heading, line, styled
    from evalfleet_ledger import runs
    from evalfleet_workers import audit as auditor
    from evalfleet_workers.providers.redact import secrets_of

    with open_ledger() as ledger:
        found = [(each, auditor.audit(ledger, each.id)) for each in runs.named(ledger, run)]
    if as_json:
        reports = [
            {
                "run": each.name,
                "clean": not violations,
                "slots": each.slots,
                "keys_searched": list(secrets_of(each.plan)),
                "violations": violations,
            }
            for each, violations in found
        ]
        print_json({"runs": reports})
    else:
        for each, violations in found:
            keys = ", ".join(secrets_of(each.plan)) or "none"
            verdict = "FAILED" if violations else "clean"
            heading(each.name, verdict, f"{counted(each.slots, 'slot')}; keys searched for: {keys}")
            for broken in violations:
                line(
                    "  ", styled(broken.check, "red"), f" ({counted(broken.count, 'row')}): {broken.problem}"
                )
                for example in broken.examples:
                    line("    ", example)
                if more := broken.count - len(broken.examples):
                    line(f"    and {more:,} more")
    sys.exit(int(any(violations for _, violations in found)))
