"""A summary for people to read."""

from collections.abc import Iterator, Sequence

from evalfleet.reports import layout, tables
from evalfleet.reports.layout import Cell, command, counted, dollars, duration, line, styled, tally
from evalfleet.reports.spend import UNNAMED, Spend
from evalfleet.reports.summary import Summary
from evalfleet.reports.tables import Facts, Grid, Title
from evalfleet.reports.verdicts import reaches
from evalfleet.terminal import print_json
from evalfleet_ledger.runs import State

_OTHER_MODELS_MAX = 5


def print_report(summaries: Sequence[Summary], as_json: bool = False) -> None:
    if as_json:
        print_json({"runs": summaries})
        return
    for i, summary in enumerate(summaries):
        if i:
            line()
        _print_run(summary)
    for summary in summaries:
        print_next_step(summary.run, summary.state, summary.gaps, sum(summary.dead_letters.values()))


def print_next_step(run: str, state: State, gaps: int, dead_letters: int) -> None:
    if state == "cancelled" or not (gaps or state == "paused"):
        return
    line()
    if state == "running":
        line("Still running. To follow it:")
        line("  ", styled(command("status"), "bold"))
        return
    if state == "paused":
        line("Mend what paused it. Then run the eval file again or, if that is unchanged:")
    else:
        line(f"To {'try again' if dead_letters else 'go on'}, keeping every result:")
    line("  ", styled(command("requeue", run), "bold"))


def filled(summary: Summary) -> str:
    # No percentage here: it would be taken for the score.
    return f"{summary.results:,} of {counted(summary.slots, 'slot')} filled"


def _print_run(summary: Summary) -> None:
    layout.heading(summary.run, summary.state, filled(summary))
    titled = False
    for section in sections(summary):
        if not titled:
            line()
        titled = isinstance(section, Title)
        match section:
            case Title():
                line("  ", styled(section.name, "bold"), "  ", section.rest)
            case Grid():
                layout.table(section.rows, headers=section.headers, right=section.right)
            case Facts():
                layout.facts(section.rows)


def sections(summary: Summary) -> Iterator[Title | Grid | Facts]:
    if summary.scores:
        yield tables.of_scores(summary.scores, summary.slots)
        if summary.repeated and any(score.n for score in summary.scores.values()):
            gaps = any(score.n < summary.slots for score in summary.scores.values())
            yield tables.of_repeated(summary.repeated, gaps=gaps)
        for column, groups in summary.by_column.items():
            yield Title(column, counted(len(groups), "value"))
            yield tables.of_groups(groups)
    yield Facts(list(facts(summary)))
    usage = summary.usage
    if len(usage.by_role) > 1:
        yield tables.of_spend("Role", usage.by_role)
    # Failed requests name no model, and alone are no reason for a table.
    if len(usage.by_served_model.keys() - {UNNAMED}) > 1:
        yield tables.of_spend("Served by", usage.by_served_model)
    others = [(model, served) for model, served in summary.by_served_model.items() if served.mismatch_reasons]
    for model, served in others[:_OTHER_MODELS_MAX]:
        yield Title(model, f"{counted(served.mismatch, 'result')}, not in the score above")
        yield Facts([("Because", reason) for reason in served.mismatch_reasons[:_OTHER_MODELS_MAX]])
        if served.scores:
            yield tables.of_scores(served.scores, summary.slots)
    if len(others) > _OTHER_MODELS_MAX:
        yield Facts([("Other models", f"{len(others) - _OTHER_MODELS_MAX:,} more, listed by --json")])


def facts(summary: Summary) -> Iterator[tuple[str, Cell]]:
    if summary.compatibility != "fresh":
        why = "; ".join(summary.compatibility_reasons[:_OTHER_MODELS_MAX])
        yield "Earlier results", summary.compatibility + (f": {why}" if why else "")
        if summary.compatibility == "unknown" and "is not pinned" in why:
            yield "", "to trust recent ones, set `resume: {assume_unchanged_within: 48h}` and run again"
    if summary.pause_reason:
        yield "Paused", styled(summary.pause_reason, "red")
    if summary.gaps:
        yield "Gaps", styled(_gaps(summary), "yellow")
    if any(0 < score.n < summary.slots for score in summary.scores.values()):
        yield "Bounds", "the score if every unscored slot were wrong, or right"
    for name, own in summary.repeated.items():
        if own.pass_at_k.undefined and summary.scores[name].n:
            too_few = (
                f"{counted(own.pass_at_k.undefined, 'case')} with under {counted(own.k, 'scored result')}"
            )
            yield "Undefined", f"pass@{own.k} and pass^{own.k} of {name}, for {too_few}"
    if ties := tally({f"for {name}": own.majority_ties for name, own in summary.repeated.items()}):
        yield "Tied votes", f"{ties}; scored as the mean of the tied answers"
    notable = {
        "truncated": summary.truncated,
        "refused": summary.refused,
        "stopped at an agent's limit": summary.limited,
        "from another model": summary.attribution.mismatch,
        "excluded from the score": summary.excluded,
        "reused from an earlier run": summary.reused,
    }
    if any(notable.values()):
        yield "Results", tally(notable)
    if no_answer := tally({f"for {name}": score.no_answer for name, score in summary.scores.items()}):
        yield "No answer", f"{no_answer}; scored 0"
    if served := [name for name, model in summary.by_served_model.items() if model.results > model.mismatch]:
        unknown = summary.attribution.unknown
        note = f"; not confirmed by the provider for {counted(unknown, 'result')}" if unknown else ""
        yield "Served by", ", ".join(served[:_OTHER_MODELS_MAX]) + note
    if failed := tally(summary.attempts.failed):
        yield "Attempts", f"{summary.attempts.total:,}; failed: {failed}"
    yield from _usage(summary)
    if summary.artifact_gaps:
        unwritten = f"{summary.artifact_gaps:,} still to write. {summary.artifact_error or ''}"
        yield "Traces", styled(unwritten.strip(), "yellow")
    if summary.last_result_at:
        yield "Last result", layout.moment(summary.last_result_at)
    if summary.gate:
        yield "Gate", styled(_gate(summary), "green" if summary.gate == "passed" else "bold red")


def _gaps(summary: Summary) -> str:
    dead = sum(summary.dead_letters.values())
    parts = []
    if dead:
        parts.append(f"{counted(dead, 'dead letter')} ({tally(summary.dead_letters)})")
    if summary.gaps > dead:
        parts.append(f"{summary.gaps - dead:,} {'not filled' if summary.state == 'cancelled' else 'to do'}")
    if summary.ungraded:
        parts.append(f"the output of {summary.ungraded:,} ungraded is kept")
    return "; ".join(parts)


def _usage(summary: Summary) -> Iterator[tuple[str, Cell]]:
    usage = summary.usage
    requests = f"{usage.requests:,}"
    if usage.requests_usage_unknown:
        requests += f"; usage unknown for {usage.requests_usage_unknown:,}"
    yield "Requests", requests
    if usage.requests_usage_unknown and not usage.total_tokens:
        yield "Tokens", "unknown"
    elif usage.requests:
        cached = f" ({usage.cached_tokens:,} cached)" if usage.cached_tokens else ""
        reasoning = f" ({usage.reasoning_tokens:,} reasoning)" if usage.reasoning_tokens else ""
        yield "Tokens", f"{usage.input_tokens:,} in{cached}, {usage.output_tokens:,} out{reasoning}"
    yield "Cost", _cost(usage)
    unpriced = [
        name
        for name, spend in usage.by_served_model.items()
        if name != UNNAMED and spend.requests_cost_unknown > spend.requests_usage_unknown
    ]
    if unpriced and usage.cost_usd is not None:
        yield "", f"no listed price for {', '.join(unpriced[:_OTHER_MODELS_MAX])}; set `price`"
    if (main := usage.by_role.get("main")) and (took := main.latency_ms):
        said = f"median {duration(took.p50)}, p95 {duration(took.p95)}, p99 {duration(took.p99)}"
        yield "Latency", said + (f", of {counted(took.n, 'main answer')}" if took.n < usage.requests else "")


def _cost(usage: Spend) -> str:
    if usage.cost_usd is None:
        unpriced = usage.requests_cost_unknown > usage.requests_usage_unknown
        return "unknown: the model has no listed price; set `price`" if unpriced else "unknown"
    if usage.requests_cost_unknown:
        rest = counted(usage.requests_cost_unknown, "request")
        return f"{dollars(usage.cost_usd)}, and {rest} of unknown cost"
    return dollars(usage.cost_usd)


def _gate(summary: Summary) -> str:
    if summary.gate == "incomplete":
        return "incomplete: a run with gaps cannot pass"
    if summary.gate == "unverified":
        if summary.attribution.match < summary.results:
            return f"unverified: not every result is known to come from {summary.planned_model}"
        return f"unverified: compatibility is {summary.compatibility}"
    checks = []
    for name, lowest in summary.gate_thresholds.items():
        mean = summary.scores[name].mean
        relation = (
            "reaches" if reaches(mean, lowest) else "has no score to reach" if mean is None else "is below"
        )
        checks.append(f"{name} {relation} {lowest * 100:g}%")
    return f"{summary.gate}: {', '.join(checks)}"
