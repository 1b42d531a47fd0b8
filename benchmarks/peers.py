"""evalfleet and its peers do the same job, as whole commands, against one provider that answers at once."""

import json
import tempfile
from functools import partial
from statistics import median

from benchmarks import environments
from benchmarks.harness import ROOT, bench, check_report, dataset, expect, provider, scaled, score_of, timed
from benchmarks.tables import table, targets
from evalfleet_workers.providers.network import allow_many_sockets

LEVELS = (8, 32, 128, 512, 1024, 2048)
REPEATS = 3
OURS, OURS_DEFAULT = "evalfleet", "evalfleet, default"
LM_EVAL, LM_EVAL_LOG, LM_EVAL_COMMAND = "lm-eval, script", "lm-eval, script, sample log", "lm-eval, command"
INSPECT, PYDANTIC = "Inspect", "pydantic-evals"


def ours_s(server, cases, concurrency):
    """On a new ledger, whose servers the command starts and stops. None is the default concurrency."""
    with bench() as place, server.expecting(cases):
        file = place.write("melons", cases, server.base_url, model={"concurrency": concurrency})
        seconds, out = place.timed("run", file, "--json")
    check_report(out, cases)
    return seconds


def theirs_s(server, folder, peer, script, options, cases, concurrency):
    job = [ROOT / "benchmarks/peer_jobs" / script, dataset(folder, cases), server.base_url, str(concurrency)]
    command = [environments.python_of(peer), *job, *options]
    with server.expecting(cases):
        seconds, out = timed(command, folder, environments.variables(folder))
    found = json.loads(out.splitlines()[-1])
    expect(f"{peer}'s cases", found["cases"], cases)
    expect(f"{peer}'s score", found["score"], score_of(cases))
    return seconds


def tools(server, folder):
    """By name, functions from cases and concurrency to seconds."""
    theirs = partial(theirs_s, server, folder)
    return {
        OURS: partial(ours_s, server),
        OURS_DEFAULT: partial(ours_s, server),
        LM_EVAL: partial(theirs, "lm-eval", "with_lm_eval.py", []),
        LM_EVAL_LOG: partial(theirs, "lm-eval", "with_lm_eval.py", ["--log-samples"]),
        LM_EVAL_COMMAND: partial(theirs, "lm-eval", "with_lm_eval_command.py", []),
        PYDANTIC: partial(theirs, "pydantic-evals", "with_pydantic_evals.py", []),
        INSPECT: partial(theirs, "inspect-ai", "with_inspect.py", []),
    }


def interleaved(jobs, repeats):
    """Each job's times. They take turns, so that a slow spell of the machine falls on all alike."""
    rounds = [{name: job() for name, job in jobs.items()} for _ in range(repeats)]
    return {name: [each[name] for each in rounds] for name in jobs}


def sweep(run, scale):
    """Each tool's best concurrency. Levels past the first that holds every case would be the same run."""
    best, lines = {}, []
    for name, size in {OURS: 20_000, LM_EVAL: 20_000, PYDANTIC: 4096, INSPECT: 256}.items():
        cases = scaled(size, scale)
        levels = LEVELS[: sum(level < cases for level in LEVELS) + 1]
        run[name](2, levels[0])  # Warms the bytecode and the disk cache.
        times = {level: run[name](cases, level) for level in levels}
        best[name] = min(times, key=times.get)
        lines.append([name, f"{cases:,}", *(f"{times[n]:.2f}" if n in times else "" for n in LEVELS)])
    table("Seconds by concurrency, one command each:", ["Tool", "Cases", *(f"{n:,}" for n in LEVELS)], lines)
    return best | {OURS_DEFAULT: None, LM_EVAL_LOG: best[LM_EVAL], LM_EVAL_COMMAND: best[LM_EVAL]}


def throughput(run, best, scale, inspect_start_s):
    sizes = dict.fromkeys(run, scaled(20_000, scale)) | {INSPECT: scaled(1000, scale)}
    times = interleaved({name: partial(run[name], sizes[name], best[name]) for name in run}, REPEATS)
    rates = {name: sizes[name] / median(times[name]) for name in run}
    table(
        f"Medians of {REPEATS} whole commands:",
        ["Tool", "Cases", "Concurrency", "Seconds", "Range", "Cases/s", "evalfleet is faster by"],
        [
            [
                name,
                f"{sizes[name]:,}",
                best[name] or "default",
                f"{median(each):.2f}",
                f"{min(each):.2f} to {max(each):.2f}",
                f"{rates[name]:,.0f}",
                f"{rates[OURS] / rates[name]:.2f}x",
            ]
            for name, each in times.items()
        ],
    )
    fastest = max(run.keys() - {OURS, OURS_DEFAULT}, key=rates.get)
    lead, inspect_lead = rates[OURS] / rates[fastest], rates[OURS] / rates[INSPECT]
    # Inspect spreads its start-up over fewer cases than evalfleet does, which flatters evalfleet.
    net_lead = rates[OURS] * (median(times[INSPECT]) - inspect_start_s) / sizes[INSPECT]
    return [
        ("At least 3 times the fastest peer", f"{lead:.2f} times {fastest}", lead >= 3),
        ("At least 40 times Inspect, per case", f"{inspect_lead:.1f} times", inspect_lead >= 40),
        ("The same, leaving out Inspect's start-up", f"{net_lead:.1f} times", net_lead >= 40),
    ]


def start_up(run):
    def help_s():
        seconds, out = place.timed("--help")
        assert "requeue" in out
        return seconds

    with bench() as place:
        jobs = {"`evalfleet --help`": help_s}
        jobs |= {f"{name}, one case": partial(run[name], 1, 1) for name in (OURS, PYDANTIC, INSPECT)}
        medians = {name: median(times) for name, times in interleaved(jobs, REPEATS).items()}
    table("Start-up:", ["Command", "Seconds"], [(name, f"{each:.2f}") for name, each in medians.items()])
    return medians.values()


def section(options):
    allow_many_sockets()  # The peers inherit the limit, and do not raise it themselves.
    versions = [(peer, environments.version_of(peer)) for peer in environments.REQUIREMENTS]
    table("Peers:", ["Package", "Version"], versions)
    with provider() as server, tempfile.TemporaryDirectory() as folder:
        run = tools(server, folder)
        best = sweep(run, options.scale)
        help_s, ours, theirs, inspect_start_s = start_up(run)
        leads = throughput(run, best, options.scale, inspect_start_s)
    targets(
        *leads,
        ("`--help` under 0.3 s", f"{help_s:.2f} s", help_s < 0.3),
        ("One case no slower than pydantic-evals", f"{ours:.2f} s against {theirs:.2f} s", ours <= theirs),
    )
