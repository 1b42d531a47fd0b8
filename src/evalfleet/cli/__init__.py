"""The `evalfleet` command. Commands import what they need when they run, so that start-up stays quick."""

import gc
import os
import sys
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

import typer

from evalfleet import api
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
from evalfleet.cli.examples import epilog
from evalfleet.environment import load_env
from evalfleet.terminal import tell
from evalfleet_ledger.errors import LedgerUnavailable, UsageError

# In the order of `--help`. A command's docstring is its help, and it sets an exit code with `typer.Exit`.
COMMANDS: dict[str, Callable[..., None]] = {
    "init": starting.init,
    "demo": starting.demo,
    "plan": running.plan,
    "run": running.run,
    "requeue": running.requeue,
    "status": reading.status,
    "report": reading.report,
    "gaps": reading.gaps,
    "show": reading.show,
    "compare": comparing.compare,
    "view": viewing.view,
    "export": reading.export,
    "audit": auditing.audit,
    "pause": managing.pause,
    "cancel": managing.cancel,
    "delete": managing.delete,
    "worker": fleet.worker,
    "reconcile": fleet.reconcile,
    "flower": monitoring.flower,
    "metrics": monitoring.metrics,
    "health": monitoring.health,
    "migrate": fleet.migrate,
    "up": fleet.up,
    "down": fleet.down,
    "schema": starting.schema,
}


def main() -> None:
    # Imports and rows make little garbage, and looking for it takes a tenth of the time.
    gc.set_threshold(50_000)
    try:
        build()(prog_name="evalfleet")
    finally:
        gc.freeze()  # Or Python searches every module for garbage as it exits.


def build() -> Any:
    # Typer's own tracebacks can print local variables, which hold API keys.
    app = typer.Typer(
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    app.callback(epilog=epilog(""))(_options)
    for name, command in COMMANDS.items():
        app.command(name, epilog=epilog(name))(_with_exit_codes(command))
    return typer.main.get_command(app)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"evalfleet {version('evalfleet')}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """LLM evaluations with every answer recorded once and every request on the bill.

    Exit codes: 0 complete, 1 gate not passed, 2 bad input, 3 gaps remain or paused, 130 interrupted.
    """


def _with_exit_codes(command: Callable[..., None]) -> Callable[..., None]:
    @wraps(command)
    def guarded(**arguments: Any) -> None:
        api.in_command = True
        # A terminal that is not UTF-8 must not turn a finished run into a traceback.
        sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
        try:
            try:
                load_env()
                command(**arguments)
            finally:
                sys.stdout.flush()
        except (UsageError, LedgerUnavailable) as error:
            tell(f"Error: {error}")
            raise typer.Exit(2) from None
        except KeyboardInterrupt:
            raise typer.Exit(130) from None
        except BrokenPipeError:
            # Python flushes stdout again as it exits. 141 is what a shell reports for SIGPIPE.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            raise typer.Exit(141) from None

    return guarded
