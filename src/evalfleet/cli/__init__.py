"""The `evalfleet` command. Commands import what they need when they run, so that start-up stays quick."""

import gc

import click

from evalfleet.cli import (
    auditing,
    comparing,
    fleet,
    managing,
    monitoring,
    reading,
    running,
    starting,
    viewing,
)
from evalfleet.cli.command import Command
from evalfleet.cli.examples import epilog

# In the order of `--help`.
COMMANDS: list[Command] = [
    starting.init,
    starting.demo,
    running.plan,
    running.run,
    running.requeue,
    reading.status,
    reading.report,
    reading.gaps,
    reading.show,
    comparing.compare,
    viewing.view,
    reading.export,
    auditing.audit,
    managing.pause,
    managing.cancel,
    managing.delete,
    fleet.worker,
    fleet.reconcile,
    monitoring.flower,
    monitoring.metrics,
    monitoring.health,
    fleet.migrate,
    fleet.up,
    fleet.down,
    starting.schema,
]


class _InOrder(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@click.group(
    cls=_InOrder,
    commands=COMMANDS,
    epilog=epilog(""),
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120, "show_default": True},
)
@click.version_option(package_name="evalfleet", message="%(prog)s %(version)s", help="Print the version.")
def group() -> None:
    """LLM evaluations with every answer recorded once and every request on the bill.

    Exit codes: 0 complete, 1 gate not passed, 2 bad input, 3 gaps remain or paused, 130 interrupted.
    """


def main() -> None:
    # Imports and rows make little garbage, and looking for it takes a tenth of the time.
    gc.set_threshold(50_000)
    try:
        group(prog_name="evalfleet")
    finally:
        gc.freeze()  # Or Python searches every module for garbage as it exits.
