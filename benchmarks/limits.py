"""How closely three workers keep to limits, judged by the provider's log, and whether memory stays level."""

import json
import time

from benchmarks.harness import check_report, expect, provider, scaled
from benchmarks.provider_limits import busiest, concurrency_limited, rate_limited, tokens
from benchmarks.tables import table
from benchmarks.watching import fleet, metered
from evalfleet.simulator import Reply, Simulator

WORKERS = 3


def write(place, name, sim, keys_by_model, cases, **keys):
    """Sums with prompts of 5 to 2,000 tokens, on one route for each model."""
    with (place.folder / f"{name}.jsonl").open("w") as file:
        for n in range(cases):
            question = f"What is {n} + {n}?" + " pad" * (2000 if n % 10 == 9 else n * 37 % 200)
            file.write(json.dumps({"question": question, "answer": str(2 * n)}) + "\n")
    models = [{"model": model, "base_url": sim.base_url} | more for model, more in keys_by_model.items()]
    return place.write(name, 1, sim.base_url, dataset={"path": f"{name}.jsonl"}, models=models, **keys)


def check_bill(place, name, sim):
    """These runs are cut short, so the check is that the ledger knows of every request that was served."""
    while sim.in_flight:
        time.sleep(0.05)
    runs = json.loads(place.timed("report", name, "--json", code=3)[1])["runs"]
    assert all(run["results"] for run in runs), "a run has no result"
    assert sum(run["usage"]["requests"] for run in runs) >= sim.requests, "a request is not in the ledger"


def run_for(seconds, keys_by_model, responders):
    """Each model's log for this long, from its second request: the first goes alone."""
    with Simulator(lambda seen: responders[seen.model](seen)) as sim, fleet(WORKERS) as (place, _):
        file = write(place, "limits", sim, keys_by_model, int(seconds * 100) + 1000)
        with place.started("run", file, "--workers", "0") as command:
            while sim.requests <= len(responders):
                assert command.poll() is None
                time.sleep(0.05)
            time.sleep(seconds + 1)
        check_bill(place, "limits", sim)
    logs = {model: [each for each in sim.log if each.model == model][1:] for model in responders}
    return {
        model: [each for each in log if each.start < log[0].start + seconds] for model, log in logs.items()
    }


def answer(seen):
    return Reply("42" + " pad" * (seen.count * 53 % 200), delay_s=0.2)


def rates(seconds):
    limits = {"rpm": 3000, "tpm": 1_200_000}
    logs = run_for(seconds, {key: {key: n} for key, n in limits.items()}, dict.fromkeys(limits, answer))
    lines = []
    for key, weight in (("rpm", lambda _: 1), ("tpm", tokens)):
        per_s, log = limits[key] / 60, logs[key]
        used, burst_s = sum(map(weight, log)) / seconds / per_s, busiest(log, 1, weight) / per_s
        lines.append([f"`{key}: {limits[key]}`", f"{used:.1%}", f"{burst_s:.2f} s' worth"])
    table(f"Rates, for {seconds} s:", ["Limit", "Used", "Busiest second"], lines)


def throttling(seconds):
    """Each provider can answer 40 a second, and the file says only `concurrency: 64`."""
    responders = {
        "rate": rate_limited(40, 0.4),
        "rate-retry-after": rate_limited(40, 0.4, 1),
        "places": concurrency_limited(16, 0.4),
        "places-retry-after": concurrency_limited(16, 0.4, 1),
    }
    lines = []
    for model, log in run_for(seconds, {m: {"concurrency": 64} for m in responders}, responders).items():
        answered = sum(each.status == 200 for each in log)
        lines.append([model, f"{answered / seconds / 40:.0%}", f"{1 - answered / len(log):.1%}"])
    title = f"Providers that allow 40 a second (rate) or 16 at once (places), for {seconds} s:"
    table(title, ["Provider", "Capacity used", "Requests refused"], lines)


def budget():
    usage = {"prompt_tokens": 1000, "completion_tokens": 0}  # One cent.
    keys = {"concurrency": 16, "price": {"input": 10, "output": 10}}
    with Simulator(lambda _: Reply("42", usage=usage, delay_s=0.05)) as sim, fleet(WORKERS) as (place, _):
        file = write(place, "budget", sim, {"a": keys, "b": keys}, 2000, budget_usd=10)
        place.timed("run", file, "--workers", "0", code=3)
        check_bill(place, "budget", sim)
    table(
        "A budget:", ["Worth, in calls", "Calls at once", "Passed by"], [["1,000", 32, sim.requests - 1000]]
    )


def memory(cases):
    with provider("--reply-bytes", 20_000) as server, fleet(1) as (place, [worker]), server.expecting(cases):
        file = place.write("memory", cases, server.base_url, model={"concurrency": 64})
        run = metered(place, "run", file, "--json", "--workers", "0", others=[worker.pid])
        check_report(run.out, cases)
        report = metered(place, "report", "memory")
        export = metered(place, "export", "memory", "-o", "results.jsonl")
        with (place.folder / "results.jsonl").open() as lines:
            expect("rows exported", sum(1 for _ in lines), cases)
    meters = (run.command, *run.others, report.command, export.command)
    return [f"{cases:,}", *(f"{meter.peak_mb:.0f}" for meter in meters)]


def section(options):
    rates(scaled(60, options.scale))
    throttling(scaled(30, options.scale))
    budget()
    lines = [memory(scaled(cases, options.scale)) for cases in (2000, 20_000)]
    table("Peak MB, with 20 kB replies:", ["Slots", "`run`", "`worker`", "`report`", "`export`"], lines)
