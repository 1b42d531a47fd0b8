"""What every command shares: `.env`, exit codes, and examples in its help."""

import os
import sys
from typing import Any

import click

from evalfleet import api
from evalfleet.cli.examples import epilog
from evalfleet.environment import load_env
from evalfleet.terminal import harmless, tell
from evalfleet_ledger.errors import LedgerUnavailable, UsageError


class Command(click.Command):
    def __init__(self, name: str, **settings: Any) -> None:
        super().__init__(name, epilog=epilog(name), **settings)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            # It can repeat a file's name.
            raise click.UsageError(harmless(error.format_message()), ctx) from None

    def invoke(self, ctx: click.Context) -> None:
        api.in_command = True
        # A terminal that is not UTF-8 must not turn a finished run into a traceback.
        sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
        try:
            try:
                load_env()
                super().invoke(ctx)
            finally:
                sys.stdout.flush()
        except (UsageError, LedgerUnavailable) as error:
            tell(f"Error: {error}")
            sys.exit(2)
        except KeyboardInterrupt:
            sys.exit(130)
        except BrokenPipeError:
            # Python flushes stdout again as it exits. 141 is what a shell reports for SIGPIPE.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            sys.exit(141)
