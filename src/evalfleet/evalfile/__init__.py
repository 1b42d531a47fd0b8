"""Eval files: one YAML file gives a plan for each model, and the cases that they share."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import msgspec

from evalfleet.evalfile.cases import CaseSource
from evalfleet.evalfile.convert import convert
from evalfleet.evalfile.document import Document
from evalfleet.evalfile.plans import build_graders, build_plans
from evalfleet.evalfile.routes import check_key
from evalfleet.evalfile.schema import EvalEntry, parse_duration
from evalfleet_ledger.plan import Case, Plan
from evalfleet_workers.sources import Files

__all__ = ["Eval", "from_dict", "load", "parse_duration"]


def _with_inputs(plan: Plan, source: CaseSource) -> Plan:
    if plan.agent is None:
        return plan
    agent = msgspec.structs.replace(plan.agent, not_input=source.not_input)
    return msgspec.structs.replace(plan, agent=agent)


class Eval:
    """A checked eval file. Its dataset is read only by `cases` and `source_digest`."""

    def __init__(self, document: Document) -> None:
        written = convert(document, document.root, EvalEntry, ())
        entry = msgspec.convert(written, EvalEntry)
        files = Files(str(document.path.parent.resolve()))
        graders = build_graders(document, entry, written.get("graders", []), files)
        self._document = document
        self._placed = build_plans(document, entry, written, tuple(spec for spec, _ in graders), files)
        self._source = CaseSource(document, entry, graders)

        self.path: Path = document.path
        self.plans: tuple[Plan, ...] = tuple(_with_inputs(plan, self._source) for plan, *_ in self._placed)
        self.outputs = {plan.label: outputs for plan, _, outputs in self._placed if outputs}
        self.name: str = self.plans[0].eval
        self.dataset_label: str = self._source.dataset.label
        self.has_ids: bool = self._source.id_column is not None
        self.unread_columns: tuple[str, ...] | None = None  # By its agent, if it has one.
        if agent := next((plan.agent for plan in self.plans if plan.agent), None):
            from evalfleet_workers.agents.inputs import unread_columns

            self.unread_columns = unread_columns(files, agent, self._source.id_column)

    def cases(self) -> Iterator[tuple[int, Case]]:
        """Each case with its line in the dataset, streamed. A bad row raises UsageError when reached."""
        return iter(self._source)

    def source_digest(self) -> str:
        """Equal digests mean equal cases. Unless they may hold images, the dataset is not parsed."""
        return self._source.digest()

    def check_keys(self) -> None:
        """Refuse an API key that this process lacks or could not send."""
        for plan, places, _ in self._placed:
            for place, route in zip(places, plan.routes, strict=True):
                with self._document.at(place):
                    check_key(route)


def load(path: str | Path) -> Eval:
    return Eval(Document(Path(path)))


def from_dict(data: Mapping[str, object], folder: str | Path) -> Eval:
    """An eval file's keys as Python values, with paths relative to the folder. Its name defaults to `eval`."""
    return Eval(Document(Path(folder, "eval"), data))
