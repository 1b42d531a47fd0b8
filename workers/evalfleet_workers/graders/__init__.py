"""Graders, by the `type` that an eval file gives."""

from importlib import import_module

import msgspec

from evalfleet_ledger.errors import UsageError, suggest
from evalfleet_ledger.outcomes import Grade
from evalfleet_ledger.plan import GraderSpec
from evalfleet_workers.graders.base import Grader, IsolatedGrader
from evalfleet_workers.graders.reasoning import outside_reasoning
from evalfleet_workers.plugins import installed

__all__ = ["TYPES", "Grade", "Grader", "IsolatedGrader", "build", "grader_class", "outside_reasoning"]

ENTRY_POINTS = "evalfleet.graders"

# Module and class. A run imports only the graders that it uses.
TYPES = {
    "exact": ("text", "Exact"),
    "contains": ("text", "Contains"),
    "regex": ("pattern", "Regex"),
    "number": ("number", "Number"),
    "choice": ("choice", "Choice"),
    "math": ("mathematics", "Math"),
    "json": ("structured", "Json"),
    "judge": ("judge", "Judge"),
    "python": ("function", "Python"),
}


def grader_class(type_name: str) -> type[Grader]:
    if type_name not in TYPES:
        return installed(ENTRY_POINTS, type_name, kind="grader type", base=Grader, built_in=TYPES)  # type: ignore[type-abstract]
    module, name = TYPES[type_name]
    found: type[Grader] = getattr(import_module(f"{__name__}.{module}"), name)
    return found


def build(spec: GraderSpec) -> Grader:
    """The grader that `spec` describes. A bad type or option raises UsageError."""
    cls = grader_class(spec.type)
    known = cls.Options.__struct_fields__
    for key in spec.options:
        if key not in known:
            raise UsageError(
                f"The {spec.type} grader has no option {key!r}.{suggest(str(key), known)} "
                f"Its options are {', '.join(sorted(known))}."
            )
    try:
        # Not strict, because YAML reads 1e-6 as text.
        options = msgspec.convert(spec.options, cls.Options, strict=False)
    except msgspec.ValidationError as error:
        problem = str(error).replace("`$.", "`").replace("Object missing required field", "It needs")
        raise UsageError(f"Mend the options of the {spec.type} grader. {problem}.") from None
    return cls(options)
