"""Prometheus metrics of the ledger and the queues. docs/monitoring.md lists them."""

import asyncio
import logging
from concurrent.futures import wait
from functools import partial

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.core import Metric
from tornado.web import Application, RedirectHandler, RequestHandler

from evalfleet.monitoring.scans import Scan
from evalfleet_broker import presence
from evalfleet_broker.connection import Broker, BrokerUnavailable
from evalfleet_broker.queues import Queues
from evalfleet_ledger import leases
from evalfleet_ledger.database import Ledger
from evalfleet_ledger.errors import LedgerUnavailable
from evalfleet_ledger.reading import metrics
from evalfleet_ledger.reading.totals import TOKEN_KINDS

log = logging.getLogger(__name__)

SCAN_WAIT_S = 0.5
SILENT_S = 5

# Names that end in _total are counters.
_HELP = {
    "up": "Whether the server answered this scrape.",
    "reconciler_up": "Whether a reconciler service is running.",
    "workers": "Workers that hold a lease.",
    "oldest_lease_seconds": "The longest time since a worker renewed its lease.",
    "run_status": "1 for the run's status.",
    "oldest_running_seconds": "For how long the run's oldest running slot has been running.",
    "queue_depth": "Tasks of an active run in Redis.",
    "slots": "Slots by state.",
    "dead_letters": "Dead letters by reason.",
    "requests_total": "Requests that have ended.",
    "requests_unknown": "Ended requests whose usage or cost is unknown.",
    "tokens_total": "Tokens, where known.",
    "cost_usd_total": "Cost, where known.",
    "scan_age_seconds": "How old the figures from a scan of the ledger are.",
}


class _Page:
    def __init__(self) -> None:
        self._families: dict[str, Metric] = {}

    def add(self, name: str, value: float, /, **labels: str) -> None:
        full = f"evalfleet_{name}"
        if name not in self._families:
            kind = "counter" if name.endswith("_total") else "gauge"
            self._families[name] = Metric(full.removesuffix("_total"), _HELP[name], kind)
        self._families[name].add_sample(full, labels, value)

    def collect(self) -> list[Metric]:
        return list(self._families.values())


class Scraper:
    """A server that is down leaves its metrics out: a zero would read as a fact."""

    def __init__(self, ledger: Ledger, broker: Broker) -> None:
        self._ledger, self._broker = ledger, broker
        self._slots = Scan(partial(metrics.slot_counts, ledger))
        self._usage = Scan(partial(metrics.usage, ledger))
        self._runs: list[metrics.Heading] = []

    def scrape(self) -> bytes:
        page = _Page()
        for server, read in (("postgres", self._read_ledger), ("redis", self._read_broker)):
            try:
                read(page)
                page.add("up", 1, server=server)
            except (LedgerUnavailable, BrokerUnavailable) as error:
                log.warning("%s", error)
                page.add("up", 0, server=server)
        return generate_latest(page)

    def _read_ledger(self, page: _Page) -> None:
        self._runs = metrics.headings(self._ledger)
        beats = leases.heartbeats(self._ledger)
        scans = [self._slots.refresh(self._runs), self._usage.refresh(self._runs)]
        for ended in wait(scans, SCAN_WAIT_S).done:
            ended.result()  # Raises what the scan raised.
        page.add("scan_age_seconds", self._slots.age_s, scan="slots")
        page.add("scan_age_seconds", self._usage.age_s, scan="usage")
        states = ["silent" if b.silent_s > SILENT_S else "draining" if b.draining else "ready" for b in beats]
        for state in ("ready", "draining", "silent"):
            page.add("workers", states.count(state), state=state)
        page.add("oldest_lease_seconds", max([0, *(beat.silent_s for beat in beats)]))
        for run in self._runs:
            self._add_run(page, run)

    def _add_run(self, page: _Page, run: metrics.Heading) -> None:
        add = partial(page.add, run=run.name)
        add("run_status", 1, status=run.status)
        add("oldest_running_seconds", run.oldest_running_s or 0)
        if slots := self._slots.values.get(run.id):
            for state, count in slots.by_state.items():
                add("slots", count, state=state)
            for reason, count in slots.dead_letters.items():
                add("dead_letters", count, reason=reason)
        if usage := self._usage.values.get(run.id):
            add("requests_total", usage.requests)
            add("requests_unknown", usage.usage_unknown, what="usage")
            add("requests_unknown", usage.cost_unknown, what="cost")
            for kind, count in zip(TOKEN_KINDS, usage.tokens, strict=True):
                add("tokens_total", count, kind=kind)
        if run.cost_usd or (usage and usage.priced):
            add("cost_usd_total", run.cost_usd)

    def _read_broker(self, page: _Page) -> None:
        page.add("reconciler_up", presence.is_running(self._broker, "reconciler"))
        for run in self._runs:
            if run.status == "active":
                for lane, depth in Queues(self._broker).depths(run.id).items():
                    page.add("queue_depth", depth, run=run.name, lane=lane.value)


async def application(ledger: Ledger, broker: Broker) -> Application:
    scraper, turn = Scraper(ledger, broker), asyncio.Lock()

    class Metrics(RequestHandler):
        async def get(self) -> None:
            self.set_header("Content-Type", CONTENT_TYPE_PLAIN_0_0_4)
            async with turn:
                self.write(await asyncio.to_thread(scraper.scrape))

    class Health(RequestHandler):
        def get(self) -> None:
            self.write("OK")

    return Application(
        [("/metrics", Metrics), ("/healthcheck", Health), ("/", RedirectHandler, {"url": "metrics"})]
    )
