"""The fleet's processes, and the local servers."""

from typing import Annotated

import typer

from evalfleet.cli.options import AsJson, JsonLogs
from evalfleet.terminal import print_json, tell


def worker(
    concurrency: Annotated[
        int, typer.Option(min=1, help="The most slots that it works on at once.")
    ] = 10_000,
    json_logs: JsonLogs = False,
) -> None:
    """Fill the slots of every active run. SIGTERM drains it; a second signal abandons its calls."""
    from evalfleet import logs
    from evalfleet.connect import open_fleet
    from evalfleet.running.worker_process import leave, serve
    from evalfleet_workers.worker import Worker

    logs.configure(as_json=json_logs)
    with open_fleet() as fleet:
        serve(Worker(fleet.ledger, fleet.broker, capacity=concurrency))
    leave(0)


def reconcile(
    once: Annotated[
        bool, typer.Option("--once", help="Make one pass, say what it repaired, and exit.")
    ] = False,
    dead_letters: Annotated[
        bool,
        typer.Option("--dead-letters", help="Give dead letters of outages three more rounds, spaced out."),
    ] = False,
    as_json: AsJson = False,
    json_logs: JsonLogs = False,
) -> None:
    """Feed the queues of every active run, and recover lost tasks, slots and trace files."""
    from evalfleet import logs
    from evalfleet.connect import open_fleet
    from evalfleet.running import reconciling

    logs.configure(as_json=json_logs or (as_json and not once))
    with open_fleet(create=not once) as fleet:
        if not once:
            reconciling.serve(fleet, dead_letters=dead_letters)
            return
        repaired = reconciling.once(fleet, dead_letters=dead_letters)
    if as_json:
        print_json({"repaired": repaired})
    else:
        lines = [f"{kind.replace('_', ' ').capitalize()}: {count:,}" for kind, count in repaired.items()]
        print("\n".join(lines) or "Nothing needed repair.")


def migrate() -> None:
    """Create the ledger's tables, or upgrade them to this version's format."""
    from evalfleet.connect import ledger_on
    from evalfleet.local import open_servers
    from evalfleet_ledger.schema import REVISION

    with open_servers(broker=False) as servers, ledger_on(servers, upgrade=True) as ledger:
        tell(f"The ledger at {ledger} has format {REVISION}.")


def up() -> None:
    """Keep the local servers running, and print their URLs as shell exports."""
    import shlex

    from evalfleet import local
    from evalfleet.connect import ledger_on

    servers = local.up()
    with ledger_on(servers):
        for name, value in servers.env.items():
            print(f"export {name}={shlex.quote(value)}")
    tell("The local servers are running. `evalfleet down` stops them.")


def down() -> None:
    """Stop the local servers."""
    from evalfleet import local

    if local.down():
        tell("The local servers are stopped.")
