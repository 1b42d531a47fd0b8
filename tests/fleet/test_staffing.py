from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from evalfleet.running import staffing
from tests.support.ledger import PLAN, ROUTE


@pytest.mark.parametrize(
    ("routes", "slots", "workers"),
    [
        ([("a", 32)], 10**6, 1),
        ([("a", 1024)], 1000, 1),
        ([("a", 1024)], 20_000, 2),
        ([("a", 5000)], 10**6, 4),
        ([("a", 256), ("a", 256)], 10**6, 1),
        ([("a", 256), ("b", 256)], 10**6, 2),
    ],
)
def test_only_a_large_run_with_many_permits_gets_more_workers(monkeypatch, routes, slots, workers):
    monkeypatch.setattr(staffing, "UNASKED_WORKERS_MAX", 4)
    plans = [replace(PLAN, route=replace(ROUTE, model=model, concurrency=limit)) for model, limit in routes]
    runs = [SimpleNamespace(plan=plan, slots=slots, results=0, failed=0) for plan in plans]
    assert staffing.useful_workers(runs) == workers
