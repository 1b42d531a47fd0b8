"""What each command's `--help` ends with. A test parses every line."""

# "" is `evalfleet` itself. Each line is a command's arguments, and what they do.
EXAMPLES: dict[str, dict[str, str]] = {
    "": {
        "demo": "see it work, with no API key",
        "init": "write eval.yaml",
        "run eval.yaml": "run it, or resume it",
        "run --help": "one command's options and examples",
    },
    "init": {"init": "eval.yaml, here", "init evals/support.yaml": "under another name"},
    "demo": {"demo": "no key, no bill"},
    "schema": {"schema > evalfleet.schema.json": "refresh the copy that `init` wrote"},
    "plan": {"plan eval.yaml": "the first prompt and the cost", "plan eval.yaml --fresh": "of starting over"},
    "run": {
        "run eval.yaml": "run, or resume",
        "run eval.yaml --fresh --junit gate.xml": "a nightly job",
        "run eval.yaml --detach": "leave it to the fleet",
    },
    "requeue": {
        "requeue gsm8k": "each model's latest run",
        "requeue gsm8k/a@1 --reason timeout --since 2h": "only recent timeouts",
        "requeue gsm8k --dry-run": "only count them",
    },
    "status": {"status": "for people", "status --json": "for scripts"},
    "report": {
        "report gsm8k": "each model's latest run",
        "report gsm8k/a@1 --by subject": "scores for each subject",
        "report gsm8k -o report.md": "for a pull request",
        "report gsm8k -o report.html": "one file to share, with plots",
    },
    "gaps": {"gaps gsm8k": "by reason, with example cases"},
    "show": {
        "show gsm8k q17": "each model's answer",
        "show gsm8k/a@1 q17 --rep 2 --json": "with raw replies",
    },
    "compare": {
        "compare gsm8k": "an eval's two models",
        "compare gsm8k/a@1 gsm8k/a@2 --only worse": "what a change broke",
    },
    "view": {"view": "browse every run", "view --port 8000": "on another port"},
    "export": {
        "export gsm8k -o results.csv": "for a spreadsheet",
        "export gsm8k/a@1 --table requests": "the bill, as JSON Lines",
    },
    "audit": {"audit gsm8k": "exits 1 if an invariant is broken"},
    "pause": {"pause gsm8k": "every model", "pause gsm8k/a": "one model"},
    "cancel": {"cancel gsm8k/a@2": "its results stay"},
    "delete": {"delete gsm8k/a@1": "asks first", "delete gsm8k/a@1 --yes": "in a script"},
    "worker": {"worker": "with keys from .env", "worker --concurrency 200 --json-logs": "a small one"},
    "reconcile": {
        "reconcile --dead-letters": "as a fleet's service",
        "reconcile --once": "after an outage of your servers",
    },
    "flower": {"flower --port 5556": "on loopback"},
    "metrics": {"metrics": "on loopback", "metrics --host 0.0.0.0": "needs EVALFLEET_MONITOR_AUTH"},
    "health": {"health": "Postgres and Redis", "health --worker": "a worker container's check"},
    "migrate": {"migrate": "after an upgrade, with the workers stopped"},
    "up": {"up": "until `evalfleet down`"},
    "down": {"down": "undo `evalfleet up`"},
}


def epilog(command: str) -> str:
    examples = EXAMPLES[command]
    width = max(map(len, examples))
    lines = (f"  evalfleet {arguments:{width}}  # {purpose}" for arguments, purpose in examples.items())
    return "\n".join(["\b", "Examples:", *lines])  # \b stops the lines from being wrapped into one.
