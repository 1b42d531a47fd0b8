"""The fleet's processes, and the local servers."""

import click

from evalfleet.cli import options
from evalfleet.cli.command import Command
from evalfleet.terminal import print_json, tell


@click.command(cls=Command)
@click.option(
    "--concurrency",
    type=click.IntRange(min=1),
    default=10_000,
    metavar="N",
    help="The most slots that it works on at once.",
)
@options.json_logs
def worker(concurrency: int, json_logs: bool) -> None:
    """Fill the slots of every active run. SIGTERM drains it; a second signal abandons its calls."""
    from evalfleet import logs
    from evalfleet.connect import open_fleet
    from evalfleet.running.worker_process import leave, serve
    from evalfleet_workers.worker import Worker

    logs.configure(as_json=json_logs)
    with open_fleet() as fleet:
        serve(Worker(fleet.ledger, fleet.broker, capacity=concurrency))
    leave(0)


@click.command(cls=Command)
@click.option("--once", is_flag=True, help="Make one pass, say what it repaired, and exit.")
@click.option(
    "--dead-letters", is_flag=True, help="Give dead letters of outages three more rounds, spaced out."
)
@options.as_json
@options.json_logs
def reconcile(once: bool, dead_letters: bool, as_json: bool, json_logs: bool) -> None:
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


@click.command(cls=Command)
def migrate() -> None:
    """Create the ledger's tables, or upgrade them to this version's format."""
    from evalfleet.connect import ledger_on
    from evalfleet.local import open_servers
    from evalfleet_ledger.schema import REVISION

    with open_servers(broker=False) as servers, ledger_on(servers, upgrade=True) as ledger:
        tell(f"The ledger at {ledger} has format {REVISION}.")


@click.command(cls=Command)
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


@click.command(cls=Command)
def down() -> None:
    """Stop the local servers."""
    from evalfleet import local

    if local.down():
        tell("The local servers are stopped.")
