"""Classes that other packages offer through entry points."""

from collections.abc import Iterable
from typing import TypeVar

from evalfleet_ledger.errors import UsageError, suggest

T = TypeVar("T")


def installed(group: str, name: str, *, kind: str, base: type[T], built_in: Iterable[str]) -> type[T]:
    """The subclass of `base` that goes by `name`. Errors call it a `kind`."""
    from importlib.metadata import entry_points

    points = entry_points(group=group)
    offers = sorted({point.value for point in points.select(name=name)})
    if not offers:
        names = list(dict.fromkeys([*built_in, *sorted(points.names)]))
        raise UsageError(f"Unknown {kind} {name!r}.{suggest(name, names)} Use one of: {', '.join(names)}.")
    if len(offers) > 1:
        raise UsageError(f"The {kind} {name!r} is given by {' and '.join(offers)}. Uninstall all but one.")
    try:
        found = points[name].load()
    except Exception as error:
        raise UsageError(f"Cannot load the {kind} {name!r} from {offers[0]}: {error!r:.300}") from error
    if not (isinstance(found, type) and issubclass(found, base)):
        raise UsageError(
            f"The {kind} {name!r}, {offers[0]}, is not a subclass of {base.__module__}.{base.__name__}."
        )
    return found
