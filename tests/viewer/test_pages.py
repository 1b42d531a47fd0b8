"""The pages over HTTP, on ledgers that are built by hand."""

import re
from urllib.parse import quote

import pytest

from evalfleet.monitoring.serving import Door
from evalfleet.reports import summarize
from evalfleet.reports.documents import write_report
from evalfleet.viewer import case_pages, compare_pages, plots
from evalfleet_ledger.errors import UsageError
from evalfleet_ledger.plan import Case, GraderSpec
from evalfleet_ledger.reading import finding
from evalfleet_ledger.reading.timeline import Interval
from tests.support.ledger import Bench, Said, answer, case, filled
from tests.support.waiting import wait_until

MIXED = [
    *(1, 0, 0.5, None),
    *(
        Said(0, finish="truncated"),
        Said(1, finish="refused"),
        Said(0, served="other"),
        Said(1, served="other"),
    ),
]


def test_a_run_shows_the_figures_of_its_report(project, viewer):
    cases = [Case(str(n), case(n).messages, ["4"], {"topic": f"t{n % 2}", "n": n}) for n in range(8)]
    filled(project.ledger, MIXED, cases)
    listed, page = viewer.get("/").text, viewer.get("/runs/1").text
    assert "incomplete 7 of 8 exact 50.0%" in listed
    assert "2 mismatched $1.75" in listed
    assert re.search("exact 50.0% [^ ]+ to [^ ]+ 5 of 8 31.2% to 68.8%", page)
    assert re.search("Scores by topic .* t0 exact 50.0% .* 3 of 4 .* t1 exact 50.0% .* 2 of 4", page)
    for said in (
        "other 2 results, not in the score above",
        "evalfleet requeue sums/a@1 --reason worker_lost",
        "Throughput: 7 answers",
        "Failures: 1 failed attempt",
        "Latency: 7 main answers",
        "other 2 20 10 $0.5000",
    ):
        assert said in page
    assert "has no column 'topc'. Did you mean 'topic'?" in viewer.get("/runs/1?by=topc").text
    assert viewer.get("/?q=SUMS").rows == ["sums/a@1"]
    assert viewer.get("/?q=other").rows == []
    assert "Read the wrong answers" in page
    assert "Read the wrong answers" not in viewer.get(f"/runs/{filled(project.ledger, [1], label='b')}").text


@pytest.mark.parametrize("few_gaps", [0, 100])
def test_filters_choose_the_slots_that_the_score_counts(project, viewer, monkeypatch, few_gaps):
    monkeypatch.setattr(finding, "_FEW_GAPS", few_gaps)
    filled(project.ledger, MIXED)
    expected = {
        "": "01234567",
        "wrong": "124",
        "wrong&grader=exact": "124",
        "wrong&q=question+2": "2",
        "correct": "05",
        "gap": "3",
        "gap&q=question": "3",
        "gap&reason=worker_lost": "3",
        "gap&reason=timeout": "",
        "truncated": "4",
        "refused": "5",
        "mismatched": "67",
    }
    assert {show: "".join(viewer.get(f"/runs/1/cases?show={show}").rows) for show in expected} == expected


def test_search_is_for_literal_text_in_either_case(project, viewer):
    questions = ['Say "hi"\\', "100% sure", "Où ÉTÉ", "nul\x00", "plain"]
    bench = Bench(project.ledger, [case(f"id{n}", question) for n, question in enumerate(questions)])
    for claim in bench.claim():
        bench.commit(answer(claim, bench.open(claim), "A Zebra" if claim.case.id == "id4" else "no"))
    expected = {
        '"HI"\\': [0],
        "%": [1],
        "_": [],
        "été": [2],
        "l\x00": [3],
        "zEBRA": [4],
        "ID1": [1],
        "user": [],
    }
    for search, numbers in expected.items():
        assert viewer.get(f"/runs/1/cases?q={quote(search)}").rows == [f"id{n}" for n in numbers], search


@pytest.mark.parametrize("budget_s", [0, 60])
def test_paging_either_way_meets_each_slot_once(project, viewer, monkeypatch, budget_s):
    monkeypatch.setattr(case_pages, "PAGE_SLOTS", 4)
    monkeypatch.setattr(case_pages, "FILTER_BUDGET_S", budget_s)
    monkeypatch.setattr(finding, "_WINDOW_SLOTS", (2, 4))
    table = [[int(n % 5 > 0), int(n % 7 > 0)] for n in range(30)]
    filled(project.ledger, table)
    wrong = [str(n) for n, scores in enumerate(table) for score in scores if not score]

    def walk(path, direction):
        while path:
            yield (page := viewer.get(path))
            path = page.link(f'rel="{direction}"')

    pages = list(walk("/runs/1/cases?show=wrong", "next"))
    assert [row for page in pages for row in page.rows] == wrong
    assert any("Looked as far as case" in page.text for page in pages) == (not budget_s)
    back = [pages[-1], *walk(pages[-1].link('rel="prev"'), "prev")]
    assert [row for page in reversed(back) for row in page.rows] == wrong


def test_two_runs_list_their_flips_past_one_reading(project, viewer, monkeypatch):
    monkeypatch.setattr(compare_pages, "PAGE_FLIPS", 2)
    monkeypatch.setattr(compare_pages, "_READING_PAGES", 2)
    filled(project.ledger, [1, 1, 0, 0, 0, 0])
    filled(project.ledger, [1, 0, 1, 1, 1, 1], label="b")
    first = viewer.get("/compare?a=1")
    assert "exact 33.3% 83.3% +50.0" in first.text
    pages = [viewer.get(f"/compare?a=1&b=2&page={page}") for page in (1, 2, 3)]
    assert [page.rows for page in pages] == [["1", "2"], ["3", "4"], ["5"]]
    assert not pages[-1].link('rel="next"')
    assert viewer.get("/compare?a=1&b=2&only=worse").rows == ["1"]
    assert re.search(
        "sums/a@1 .* exact ✓ 1 .* sums/b@1 .* exact ✗ 0", viewer.get(first.link("data-row")).text
    )


def test_runs_with_nothing_to_show_have_every_page(project, viewer, tmp_path):
    assert "No runs yet" in viewer.get("/").text
    assert "needs two runs" in viewer.get("/compare").text
    assert "No worker is alive" in viewer.get("/fleet").text
    Bench(project.ledger, 3)
    filled(project.ledger, [1, 1, 1], graders=(), label="b")
    judged = (GraderSpec(type="exact", name="x"), GraderSpec(type="number", name="y"))
    filled(project.ledger, [[Said(1, ungraded=True), None]] * 3, graders=judged, label="c")
    for run in (1, 2, 3):
        for path in ("", "/cases", "/cases?show=correct", "/case?id=0"):
            assert "sums/" in viewer.get(f"/runs/{run}{path}").text
        viewer.get(f"/compare?a={run}&b={run % 3 + 1}")
        write_report([summarize(project.ledger, run)], tmp_path / "report.html")
        assert (tmp_path / "report.html").read_text().count("data-row>") == (6 if run == 3 else 3)
    assert viewer.get("/").text.count("No score") == 2
    assert re.search("sums/a@1 .* 3 0 0 0 0 0 0 .* openai-chat sums.a@1 32", viewer.get("/fleet").text)


def test_bad_addresses_are_explained(project, viewer):
    filled(project.ledger, [1])
    for path, status, said in (
        ("/runs/2", 404, "no such run"),
        ("/runs/1/case?id=%00%ff", 404, "has no case"),
        ("/runs/1/case?id=0&rep=2", 404, "no repetition 2"),
        ("/runs/1/cases?after=-1", 400, "whole number"),
        ("/runs/1/cases?show=odd", 400, "must be one of"),
        ("/compare?a=99999999999", 400, "whole number"),
        ("/elsewhere", 404, "no page"),
    ):
        assert said in viewer.get(path, status).text
    assert "only reads" in viewer.get("/", 405, "POST").text


def test_the_command_waits_for_a_ledger_and_keeps_its_door(project, viewer_at, monkeypatch):
    env = dict.fromkeys(project.servers.env, "") | {"EVALFLEET_MONITOR_AUTH": "ops:secret"}
    command = project.start("view", "--port", 0, env=env)
    viewer = viewer_at(int(wait_until(lambda: re.search(r":(\d+)/", command.stderr))[1]))
    token = {"Authorization": "Basic b3BzOnNlY3JldA=="}
    page = viewer.get("/", **token)
    assert "evalfleet demo" in page.text
    assert page.headers["Content-Security-Policy"].startswith("default-src 'none'")
    viewer.get("/", 403, Host="example.test", **token)
    viewer.get("/static/viewer.js", 401)
    assert not (project.folder / ".evalfleet").exists()

    monkeypatch.delenv("EVALFLEET_MONITOR_AUTH", raising=False)
    with pytest.raises(UsageError, match="EVALFLEET_MONITOR_AUTH"):
        Door("0.0.0.0", 0)  # Refused before it binds.


def test_bars_stand_where_their_axes_say():
    plot = plots.over_time([Interval(600, 60, 30, 0), Interval(600 + 19 * 60, 60, 70, 0)], "answered")
    assert plot.y_ticks == [(100, "0"), (75, "20"), (50, "40"), (25, "60"), (0, "80")]
    assert [(bar.x // 5, bar.height) for bar in plot.bars] == [(0, 37.5), (19, 87.5)]
    assert [bar.says for bar in plots.latency([(0, 1), (999, 2), (1000, 3), (1200, 4)]).bars] == [
        "0 ms to 1 ms: 1",
        "800 ms to 1 s: 2",
        "1 s to 1.25 s: 7",
    ]


def test_outputs_that_were_carried_over_are_found_and_reported(project, viewer):
    project.write(3)
    project.run()
    project.write(3, graders=[{"type": "exact"}])
    project.run()
    assert viewer.get("/runs/2/cases?q=answer+is+4").rows == ["c2"]
    page = viewer.get("/runs/2/case?id=c2").text
    assert re.search("Reused from an earlier run.* Output model-a The answer is 4.* Attempt 1", page)
    project.cli("report", "sums", "-o", "report.html")
    assert (project.folder / "report.html").read_text().count("Reused from an earlier run") == 3
