"""The demo: a real run, with a real outage, against a simulated model."""

import json
import tempfile
from pathlib import Path
from random import Random

import evalfleet
from evalfleet.reports import print_report
from evalfleet.simulator import Reply, Seen, Simulator
from evalfleet.terminal import console

CASES = 200
OUTAGE_AFTER = 170

EVAL = """\
name: demo
dataset: {{path: sums.jsonl, id: id}}
prompt: "{{{{ question }}}}"
target: "{{{{ answer }}}}"
models:
  - {{model: simulated, base_url: "{base_url}", concurrency: 16, pinned: true, price: {{input: 2, output: 8}}}}
graders:
  - type: number
retry: {{max_attempts: 2, backoff_s: 0.5}}
"""


class _Model:
    """Multiplies, gets about one in six wrong, and goes down part of the way through."""

    def __init__(self) -> None:
        self.mended = False

    def __call__(self, seen: Seen) -> Reply:
        if seen.count > OUTAGE_AFTER and not self.mended:
            return Reply.error(503, "overloaded", "The simulated provider is down.", delay_s=0.1)
        a, b = (int(word) for word in seen.prompt.rstrip("?").split() if word.isdigit())
        chance = Random(seen.prompt)
        product = a * b + 10 * (chance.random() < 1 / 6)
        return Reply(f"{a} times {b} is {product}.\nAnswer: {product}", delay_s=chance.uniform(0.2, 0.5))


def _write_eval(folder: Path, base_url: str) -> Path:
    pairs = Random(0).sample([(a, b) for a in range(12, 100) for b in range(12, 100)], CASES)
    rows = (
        {"id": f"q{n}", "question": f"What is {a} times {b}?", "answer": a * b}
        for n, (a, b) in enumerate(pairs, 1)
    )
    (folder / "sums.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (folder / "demo.yaml").write_text(EVAL.format(base_url=base_url))
    return folder / "demo.yaml"


def _say(heading: str, text: str) -> None:
    console().print(f"\n{heading}", style="bold cyan")
    console().print(f"{text}\n")


def run() -> int:
    """Returns the exit code."""
    console().print(
        "The model and its prices are simulated: no key, no bill. Postgres, Redis and Celery are real."
    )
    model = _Model()
    with tempfile.TemporaryDirectory() as folder, Simulator(model) as provider:
        path = _write_eval(Path(folder), provider.base_url)

        _say(
            "1. evalfleet run demo.yaml",
            f"{CASES} questions. The provider goes down after {OUTAGE_AFTER} of them.",
        )
        first = evalfleet.run(path, workers=1, fresh=True)
        print_report(first.summaries, as_json=False)

        [before] = first.summaries
        model.mended, served = True, provider.requests
        _say(
            f"2. evalfleet requeue {before.run}",
            f"The outage left {before.gaps} gaps, and none counts as a wrong answer. Now the provider is back.",
        )
        second = evalfleet.requeue(before, workers=1)
        print_report(second.summaries, as_json=False)

    _say(
        f"The requeue made {provider.requests - served} requests, and left the {before.results} results alone.",
        f"Look at one case:  evalfleet show demo q{CASES}\nStart your own:    evalfleet init",
    )
    return second.exit_code
