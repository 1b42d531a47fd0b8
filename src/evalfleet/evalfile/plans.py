"""An eval file's plans, one for each model."""

import os.path
import re
from typing import Any, NamedTuple

import msgspec

from evalfleet.evalfile.agents import build_agent, user_files
from evalfleet.evalfile.document import Document, Place, is_one_line
from evalfleet.evalfile.outputs import Outputs
from evalfleet.evalfile.routes import build_route
from evalfleet.evalfile.schema import EvalEntry, parse_duration
from evalfleet_ledger.errors import UsageError, suggest
from evalfleet_ledger.plan import GraderSpec, OutcomePolicy, Plan, RetryPolicy, Route
from evalfleet_workers import graders
from evalfleet_workers.prices import has_price
from evalfleet_workers.sources import Files

Graders = list[tuple[GraderSpec, graders.Grader]]


class Placed(NamedTuple):
    plan: Plan
    places: list[Place]  # Of its routes.
    outputs: Outputs | None


def _claim_name(document: Document, place: Place, name: str, taken: dict[str, Place]) -> None:
    if not is_one_line(name) or name != name.strip():
        raise document.error(place, "expected a name on one line, with no space around it.")
    if name in taken:
        problem = f"the name {name!r} is already used ({document.where(taken[name]).rpartition(', ')[2]})."
        raise document.error(place, f"{problem} Give each entry its own `name`.")
    taken[name] = place


def build_graders(
    document: Document, entry: EvalEntry, written: list[dict[str, Any]], files: Files
) -> Graders:
    built: Graders = []
    names: dict[str, Place] = {}
    for at, (item, keys) in enumerate(zip(entry.graders, written, strict=True)):
        place = ("graders", at)
        options = {key: value for key, value in keys.items() if key not in item.__struct_fields__}
        spec = GraderSpec(type=item.type, name=item.name or item.type, options=options)
        try:
            grader = graders.build(spec)
            sources = user_files(files, grader.files)
            grader.prepare(files.root, sources)
        except UsageError as error:
            # Point at the option that the message names first.
            named = [word for word in re.findall(r"\w+", str(error)) if word in options]
            raise document.error((*place, *named[:1]), str(error)) from None
        _claim_name(document, (*place, "name"), spec.name, names)
        if grader.needs_target and not entry.target:
            problem = f'the {spec.type} grader needs a target. Add one, such as target: "{{{{ answer }}}}".'
            raise document.error(place, problem)
        if grader.needs_model and item.model is None:
            raise document.error(
                place, f"the {spec.type} grader needs a model. Add model: {{model: ..., base_url: ...}}."
            )
        if item.model and not grader.needs_model:
            raise document.error(
                (*place, "model"), f"the {spec.type} grader calls no model. Remove this key."
            )
        route = item.model and build_route(document, (*place, "model"), keys["model"])
        built.append(
            (msgspec.structs.replace(spec, version=grader.version, route=route, sources=sources), grader)
        )
    for name in entry.gate:
        if name not in names:
            hint = suggest(name, names) or f" The graders are: {', '.join(names) or 'none'}."
            raise document.error(("gate", name), f"no grader has this name.{hint}")
    return built


def _eval_name(document: Document, entry: EvalEntry) -> str:
    name = entry.name or document.path.stem
    if "/" in name or "@" in name:
        raise document.error(("name",), "runs are called eval/model@number, so set a name without / or @.")
    _claim_name(document, ("name",), name, {})
    return name


def _traces(document: Document, traces: str | None) -> str | None:
    if traces is None:
        return None
    if not is_one_line(traces):
        raise document.error(("traces",), "expected a folder or a URL, on one line.")
    if not re.match(r"[A-Za-z][\w+.-]*://", traces):
        return str((document.path.parent / os.path.expanduser(traces)).resolve())  # noqa: PTH111
    if re.search(r"://[^/@]*:.*@|\?", traces):
        problem = "credentials in a URL would be stored with the run. Give them in the workers' environment."
        raise document.error(("traces",), problem)
    from evalfleet_workers.artifacts import check_place

    with document.at(("traces",)):
        check_place(traces)
    return traces


def build_plans(
    document: Document, entry: EvalEntry, written: dict[str, Any], specs: tuple[GraderSpec, ...], files: Files
) -> list[Placed]:
    if not entry.models:
        raise document.error(("models",), "is empty. Add a model, such as `- model: my-model`.")
    window = entry.resume.assume_unchanged_within
    with document.at(("resume", "assume_unchanged_within")):
        window_s = parse_duration(window) if window else None

    agent = build_agent(document, entry, files)
    helpers = {
        name: build_route(document, ("helpers", name), keys)
        for name, keys in sorted(written.get("helpers", {}).items())
    }
    helper_places: list[Place] = [("helpers", name) for name in helpers]
    judge_places: list[Place] = [("graders", at, "model") for at, spec in enumerate(specs) if spec.route]

    plans = []
    labels: dict[str, Place] = {}
    for at, (model, keys) in enumerate(zip(entry.models, written["models"], strict=True)):
        places: list[Place] = [("models", at)]
        outputs = None if model.outputs is None else Outputs(document, places.pop(), entry, keys)
        route = outputs.route if outputs else build_route(document, places[0], keys)
        fallbacks: list[Route] = []
        for number, own in enumerate(keys.get("fallbacks", ())):
            places.append(("models", at, "fallbacks", number))
            fallbacks.append(build_route(document, places[-1], own, (keys, route)))
        places += ([] if outputs else helper_places) + judge_places
        label = model.name or model.model
        _claim_name(document, ("models", at, "name"), label, labels)
        plan = Plan(
            eval=_eval_name(document, entry),
            label=label,
            route=route,
            fallbacks=tuple(fallbacks),
            agent=None if outputs else agent,
            helpers={} if outputs else helpers,
            root=files.root,
            repetitions=entry.repetitions,
            graders=specs,
            outcomes=msgspec.convert(entry.outcomes, OutcomePolicy, from_attributes=True),
            retry=msgspec.convert(entry.retry, RetryPolicy, from_attributes=True),
            budget_usd=entry.budget_usd,
            assume_unchanged_within_s=window_s,
            on_drift=entry.on_drift,
            gate=entry.gate,
            traces=_traces(document, entry.traces),
        )
        for place, called in zip(places, plan.routes, strict=True):
            if entry.budget_usd is not None and not has_price(called):
                raise document.error(
                    place,
                    f"budget_usd cannot be kept, because the price of {called.model} is unknown. "
                    "Add price: {input: ..., output: ...} in USD per million tokens, or remove the budget.",
                )
        plans.append(Placed(plan, places, outputs))
    return plans
