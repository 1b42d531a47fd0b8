"""The body of a worker process. As a script it is a `run` command's own worker: see `local_workers`."""

import asyncio
import gc
import io
import json
import logging
import os
import signal
import sys
from contextlib import suppress
from typing import NoReturn

import msgspec
import uvloop

from evalfleet import logs
from evalfleet_broker import pool
from evalfleet_broker.connection import Broker
from evalfleet_ledger.database import Ledger
from evalfleet_ledger.errors import UsageError
from evalfleet_ledger.plan import Plan
from evalfleet_workers import graders
from evalfleet_workers.prices import has_price
from evalfleet_workers.providers import adapter_for
from evalfleet_workers.worker import Worker


def serve(worker: Worker, *, parent: int | None = None) -> None:
    """Work until signalled, or until the pipe `parent` closes."""

    async def main() -> None:
        loop = asyncio.get_running_loop()
        for number in (signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(number, worker.signalled)
        if parent is not None:
            loop.add_reader(parent, orders, parent)
        await worker.run()

    def orders(pipe: int) -> None:
        received = os.read(pipe, 16)
        for _ in received:
            worker.signalled()
        if not received:
            asyncio.get_running_loop().remove_reader(pipe)
            worker.drain()

    # Tasks make few cycles, and the default thresholds spend a tenth of the time looking for them.
    gc.freeze()
    gc.set_threshold(50_000, 20, 20)
    gc.enable()
    uvloop.run(main())


def leave(code: int) -> NoReturn:
    """Exit without joining threads: one may be stuck in a grader, or waiting for Postgres."""
    logging.shutdown()
    sys.stdout.flush()
    os._exit(code)


def _import_for(plans: list[Plan]) -> None:
    for plan in plans:
        with suppress(UsageError):  # It is reported when the run is taken up.
            for spec in plan.graders:
                graders.grader_class(spec.type)
            for route in plan.routes:
                adapter_for(route.api)
                has_price(route)


def _serve_parent() -> None:
    pool.preload()
    for line in io.FileIO(0, closefd=False):  # Unbuffered: signals follow on the same pipe.
        if not line.endswith(b"\n"):
            return
        order = json.loads(line)
        if "plans" not in order:
            break
        _import_for(msgspec.convert(order["plans"], list[Plan]))
    else:
        return
    logs.configure(logging.WARNING)
    ledger = Ledger(order["database_url"])
    serve(Worker(ledger, Broker(order["broker_url"], order["ledger_id"]), only=order["runs"]), parent=0)


if __name__ == "__main__":
    try:
        _serve_parent()
    except Exception:
        logging.exception("A worker crashed")
        leave(1)
    leave(0)
