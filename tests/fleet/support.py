"""Real workers, and what a provider's log shows."""

from itertools import accumulate

from evalfleet.simulator import Reply
from evalfleet_ledger import schema
from tests.support.project import solve
from tests.support.waiting import wait_until


def start_workers(project, count, *options, env=None):
    schema.prepare(project.ledger, upgrade=False)
    before = project.count("workers")
    workers = [project.start("worker", *options, env=env) for _ in range(count)]
    wait_until(lambda: project.count("workers") == before + count)
    return workers


def attach(project, file="eval.yaml"):
    """Run a file on the fleet's workers alone."""
    return project.start("run", file, "--json", "--workers", 0)


def models(project, **keys_by_name):
    """One route for each name."""
    return [project.model(name=name, model=name, **keys) for name, keys in keys_by_name.items()]


def reports(command, code=0):
    return {run["model"]: run for run in command.wait(code).json["runs"]}


def log_of(project, model, status=None):
    return [each for each in project.sim.log if each.model == model and status in (None, each.status)]


def after(delay_s):
    return lambda seen: Reply(solve(seen), delay_s=delay_s)


def peak(log):
    """The most in flight at once."""
    changes = sorted([(each.start, 1) for each in log] + [(each.end, -1) for each in log if each.end])
    return max(accumulate(change for _, change in changes))
