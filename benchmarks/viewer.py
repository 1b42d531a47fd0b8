"""Time every page of the viewer on a large ledger: `python -m benchmarks.viewer [--results N] [--folder F]`.

Each page gets a new viewer and a ledger with no readings. "Cold" is its first answer, "whole" is the time from
that request until nothing is left to fill in or to look through, and "warm" is the median of five more answers.
Postgres's own cache is not emptied. `--folder` keeps the ledger, and uses one that is there.
"""

import argparse
import html
import re
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import contextmanager
from pathlib import Path

from benchmarks.big_ledger import fill_folder, use_folder
from benchmarks.tables import table, targets
from evalfleet.connect import ledger_on
from evalfleet.local import open_servers
from evalfleet_ledger.slot_ids import PER_CASE

MAX_S = {"page": 0.5, "search": 2}
OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def pages(cases):
    shows = ("wrong", "gap", "truncated", "refused", "mismatched")
    return {
        "runs": "/",
        "run": "/runs/1",
        "cases": "/runs/1/cases",
        "cases, last page": f"/runs/1/cases?after={(cases - 50) * PER_CASE}",
        **{f"cases, {show}": f"/runs/1/cases?show={show}" for show in shows},
        "case": f"/runs/1/case?id=case-{cases}",
        "compare": "/compare?a=1&b=2",
        "case in two runs": f"/compare/case?a=1&b=2&id=case-{cases}",
        "fleet": "/fleet",
        "search, common": "/runs/1/cases?q=melons",
        "search, last case": f"/runs/1/cases?q=crate+{cases}",
        "search, no hit": "/runs/1/cases?q=pineapple",
        "search, no hit, not ASCII": "/runs/1/cases?q=%C3%A9t%C3%A9",
        "search in wrong, no hit": "/runs/1/cases?show=wrong&q=pineapple",
    }


def kind_of(name):
    return "search" if name.startswith("search") else "page"


@contextmanager
def viewer():
    command = [sys.executable, "-m", "evalfleet", "view", "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield re.search(r"http://[^/]+", process.stderr.readline())[0]
        finally:
            process.terminate()


def timed(url):
    began = time.perf_counter()
    with OPENER.open(url) as reply:
        text = reply.read().decode()
    return time.perf_counter() - began, text


def measure(base, path):
    """Cold, whole and warm, and the slowest answer of all."""
    began = time.perf_counter()
    cold, text = timed(base + path)
    slowest = cold
    while (onward := re.search(r'id="stopped".*?href="([^"]+)"', text)) or "aria-busy" in text:
        time.sleep(0 if onward else 0.25)
        seconds, text = timed(base + (html.unescape(onward[1]) if onward else path))
        slowest = max(slowest, seconds)
    whole = time.perf_counter() - began
    warm = [timed(base + path)[0] for _ in range(5)]
    return cold, whole, statistics.median(warm), max(slowest, *warm)


def main(folder, results, only):
    if not Path(folder, ".evalfleet").exists():
        fill_folder(folder, results)
    use_folder(folder)
    measured = {}
    with open_servers() as servers, ledger_on(servers) as ledger:
        cases = ledger.value("SELECT slots FROM runs WHERE id = 1")
        results = ledger.value("SELECT sum(results) FROM tallies WHERE run_id = 1")
        for name, path in pages(cases).items():
            if not re.search(only, name):
                continue
            # A query of the last viewer's would run on, and be timed with this page.
            while ledger.value(
                "SELECT count(*) > 1 FROM pg_stat_activity WHERE application_name = 'evalfleet'"
            ):
                time.sleep(0.1)
            ledger.rows("DELETE FROM readings")
            with viewer() as base:
                measured[name] = measure(base, path)
    table(
        f"{results:,} results in each of two runs:",
        ["Page", "Cold, s", "Whole, s", "Warm, s", "Slowest answer, s"],
        [[name, *(f"{each:.2f}" for each in times)] for name, times in measured.items()],
    )
    verdicts = []
    for kind, most_s in MAX_S.items():
        if of_kind := [(times[-1], name) for name, times in measured.items() if kind_of(name) == kind]:
            slowest, name = max(of_kind)
            verdicts.append(
                (f"Every {kind} answers in {most_s} s", f"{slowest:.2f} s ({name})", slowest <= most_s)
            )
    targets(*verdicts)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--results", type=int, default=1_000_000)
    parser.add_argument("--folder")
    parser.add_argument("--only", default="", help="a pattern for the names of pages")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(options.folder or scratch, options.results, options.only)
