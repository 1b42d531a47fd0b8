"""A large run is read in windows of cases, on two connections. These runs are small, and so are their windows."""

import json
from random import Random

import msgspec
import pytest
from msgspec import structs

from evalfleet.reports import scores, summarize
from evalfleet.reports.comparison import compare
from evalfleet_ledger.errors import UsageError
from evalfleet_ledger.plan import GraderSpec
from evalfleet_ledger.reading import snapshot
from tests.support.ledger import GRADER, Bench, Said, answer, case, filled

OUTCOMES = [
    *(Said(1, "4"), Said(1, "4.0"), Said(0, "5"), Said(0, "6"), Said(0.3, "7"), Said(0, no_answer=True)),
    *(Said(1, "4", ungraded=True), Said(1, "4", served="model-b"), Said(None, finish="refused"), None),
]


def rounded(figures):
    return json.loads(msgspec.json.encode(figures), parse_float=lambda text: round(float(text), 10))


@pytest.mark.parametrize("reps", [1, 4])
def test_figures_do_not_depend_on_the_windows(ledger, monkeypatch, reps):
    rng = Random(1)
    cases = [structs.replace(case(n), fields={"level": n // 2 % 5}) for n in range(23)]
    graders = (GRADER, GraderSpec(type="number", name="number"))
    a, b = (
        filled(ledger, [rng.choices(OUTCOMES, k=reps) for _ in cases], cases, label=label, graders=graders)
        for label in "ab"
    )

    def figures():
        return rounded([summarize(ledger, a, k=2, by=["level"]), compare(ledger, a, b, page=2, page_size=2)])

    whole = figures()
    assert len(whole[1]["scores"]["exact"]["flips"]) == 2
    for size in (3, 5):  # An even number of windows, and an odd one.
        monkeypatch.setattr(snapshot, "_WINDOW_SLOTS", size * reps)
        assert figures() == whole
    monkeypatch.setattr(scores, "GROUPS_MAX", 4)  # More than any one window has.
    with pytest.raises(UsageError, match="over 4 values"):
        scores.scores_by(ledger, a, "level")


def test_every_window_is_of_the_snapshots_moment(ledger, monkeypatch):
    monkeypatch.setattr(snapshot, "_WINDOW_SLOTS", 1)
    bench = Bench(ledger, 2)

    def results(view):
        return [n for [n] in view.by_window(lambda _: "SELECT count(*) FROM results WHERE run_id = :run")]

    with snapshot.snapshot_of(ledger, bench.run_id) as view:
        bench.commit(*(answer(claim, bench.open(claim)) for claim in bench.claim()))
        assert results(view) == [0, 0]
    with snapshot.snapshot_of(ledger, bench.run_id) as view:
        assert results(view) == [2, 2]
