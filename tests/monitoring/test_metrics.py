import pytest
from prometheus_client.parser import text_string_to_metric_families

from evalfleet.monitoring import metrics, scans
from evalfleet.monitoring.metrics import Scraper
from evalfleet.monitoring.scans import KEEP_S, Scan
from evalfleet_broker.connection import Broker
from evalfleet_broker.queues import Lane, Queues
from evalfleet_ledger import schema
from evalfleet_ledger.database import Ledger
from evalfleet_ledger.reading.metrics import Heading
from tests.support.ledger import COST_USD, Bench, answer, failure
from tests.support.waiting import wait_until


@pytest.fixture
def fleet(servers):
    with Ledger(servers.database_url) as ledger:
        schema.prepare(ledger, upgrade=True)
        with Broker(servers.broker_url, ledger.id) as broker:
            yield ledger, broker


def scrape(scraper):
    """Values by the metric's short name and its labels' values, without the run's."""
    return {
        " ".join(
            [s.name.removeprefix("evalfleet_"), *(v for k, v in s.labels.items() if k != "run")]
        ): s.value
        for family in text_string_to_metric_families(scraper.scrape().decode())
        for s in family.samples
    }


def test_metrics_agree_with_the_ledger_and_the_queues(fleet, monkeypatch):
    # A slow scan would otherwise run on into the writes below, and its figures be kept.
    monkeypatch.setattr(metrics, "SCAN_WAIT_S", 60)
    monkeypatch.setattr(scans, "REST_FACTOR", 0)
    ledger, broker = fleet
    bench, scraper = Bench(ledger, 10), Scraper(ledger, broker)
    untouched = wait_until(lambda: "slots untried" in (found := scrape(scraper)) and found)
    assert untouched["slots untried"] == 10
    assert "cost_usd_total" not in untouched
    queued = bench.queue()
    first, second, dead, waiting, _ = bench.claim(queued[:5])
    bench.open(dead)
    bench.commit(*(answer(claim, bench.open(claim)) for claim in (first, second)))
    bench.commit(failure(dead, state="dead"), failure(waiting, "timeout"))
    Queues(broker).publish(bench.run_id, [(slot_id, Lane.UNTRIED) for slot_id in queued[5:]])
    ledger.rows("UPDATE workers SET seen_at = now() - interval '100 s'")
    ledger.rows("UPDATE slots SET due_at = now() - interval '200 s' WHERE state = 'running'")

    expected = {
        "up postgres": 1,
        "up redis": 1,
        "reconciler_up": 0,
        "slots untried": 0,
        "slots queued": 5,
        "slots running": 1,
        "slots waiting": 1,
        "slots dead": 1,
        "slots done": 2,
        "dead_letters worker_lost": 1,
        "queue_depth untried": 5,
        "workers silent": 1,
        "workers ready": 0,
        "requests_total": 3,
        "requests_unknown usage": 1,
        "tokens_total input": 20,
        "tokens_total output": 10,
        "cost_usd_total": 2 * COST_USD,
    }
    found = wait_until(
        lambda: (found := scrape(scraper)).get("requests_total") and found["slots done"] and found
    )
    assert {key: found[key] for key in expected} == expected
    assert 100 <= found["oldest_lease_seconds"] < 200 <= found["oldest_running_seconds"]


def test_a_server_that_is_down_gives_no_figures(fleet, tmp_path):
    ledger, broker = fleet
    Bench(ledger)
    with Ledger(f"postgresql://a@/b?host={tmp_path}") as gone:
        assert scrape(Scraper(gone, broker)) == {"up postgres": 0, "up redis": 1, "reconciler_up": 0}
    with Broker(f"redis+socket://{tmp_path}/gone", ledger.id) as gone:
        found = scrape(Scraper(ledger, gone))
    assert (found["up postgres"], found["up redis"]) == (1, 0)
    assert "queue_depth untried" not in found


def test_runs_at_rest_are_read_once_and_slow_scans_are_spaced():
    now, reads = [0], []

    def read(run_id):
        now[0] += 1
        reads.append(run_id)
        return len(reads)

    def read_at(time, *runs):
        now[0] = time
        reads.clear()
        scan.refresh(runs).result()
        return sorted(reads)

    scan = Scan(read, lambda: now[0])
    settled, active = Heading(1, "a", "settled", 0, None, "v1"), Heading(2, "b", "active", 0, None, "v1")
    assert read_at(0, settled, active) == [1, 2]
    assert read_at(39, settled, active) == []
    assert read_at(40, settled, active) == [2]
    resumed = settled._replace(version="v2")
    assert read_at(100, resumed) == [1]
    assert scan.values.keys() == {1}
    assert read_at(200, resumed) == []
    assert read_at(100 + KEEP_S, resumed) == [1]
