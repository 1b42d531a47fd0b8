"""Importing the user's code from exactly the bytes that were planned."""

import builtins
import importlib
import inspect
import itertools
import os.path
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from importlib.abc import MetaPathFinder, SourceLoader
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from evalfleet_ledger.errors import UsageError, suggest
from evalfleet_ledger.plan import Source
from evalfleet_workers.sources import Changed, digest, read, split_entry

PACKAGE_PREFIX = "_evalfleet_user_"  # Of the packages under which a user's files are imported.

_numbers = itertools.count(1)
_imported: dict[str, str | None] = {}  # By real path: each file's digest when this process last loaded it.


def load(
    root: str, entry: str, planned: Sequence[Source], *, allow_changed: bool = False
) -> Callable[..., Any]:
    """The function `file.py:name`. Raises Changed before running any file that differs from `planned`."""
    path, name = split_entry(entry)
    contents = {source.path: read(root, source.path) for source in planned if source.path.endswith(".py")}
    for source in planned:
        content = contents.get(source.path, b"")
        if content is None:
            if source.path != path and source.path.startswith(".."):
                continue  # This machine may have it installed as a package.
            raise UsageError(f"{Path(root, source.path)} cannot be read")
        if source.path in contents and source.digest not in (None, digest(content)) and not allow_changed:
            raise Changed(f"{source.path} changed")
    _forget_older({os.path.realpath(Path(root, p)): digest(c) for p, c in contents.items()})
    package = _Package(
        Path(root, path).parent, {Path(root, p): c for p, c in contents.items() if c is not None}
    )
    sys.meta_path.insert(0, package)
    try:
        module = importlib.import_module(f"{package.name}.{_module_name(Path(path).stem)}")
    except (Exception, SystemExit) as error:
        raise UsageError(f"Importing {path} failed:\n{user_traceback(error)}") from None
    function = getattr(module, name, None)
    if not callable(function):
        raise UsageError(f"{path} has no function {name!r}.{suggest(name, vars(module))}")
    return function  # type: ignore[no-any-return]


def is_async(function: Callable[..., Any]) -> bool:
    """Also under a decorator, or as an object's `__call__`."""
    forms = function, inspect.unwrap(function), type(function).__call__
    return any(map(inspect.iscoroutinefunction, forms))


def _forget_older(digests: dict[str, str | None]) -> None:
    """Python keeps what it imported through `sys.path`: a module as it was before an edit, or another project's."""
    names = {Path(file).name for file in digests}
    stale = {file for file in _imported.keys() - digests.keys() if Path(file).name in names}
    if any(_imported.get(file, now) != now for file, now in digests.items()):
        stale |= digests.keys()
    for name, module in list(sys.modules.items()) if stale else ():
        file = vars(module).get("__file__") if type(module) is ModuleType else None
        if file and not name.startswith((PACKAGE_PREFIX, "__main__")) and os.path.realpath(file) in stale:
            del sys.modules[name]
    _imported.update(digests)


def user_traceback(error: BaseException) -> str:
    """Without the frames of ours and of importlib that lead to the user's code."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__name__", "").startswith(
        ("evalfleet_workers", "importlib")
    ):
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames, limit=-30)).rstrip()


def _module_name(stem: str) -> str:
    return stem.replace(".", "·")


class _Package(MetaPathFinder, SourceLoader):  # type: ignore[misc]
    """One folder's modules, from bytes that were checked, under a name of their own.

    A worker may hold two versions of `tools.py` for two runs, so neither can be `sys.modules["tools"]`.
    """

    def __init__(self, folder: Path, contents: Mapping[Path, bytes]) -> None:
        self.name = f"{PACKAGE_PREFIX}{next(_numbers)}"
        self._contents = {os.path.normpath(path): content for path, content in contents.items()}
        self._files: dict[str, str | None] = {self.name: None}  # None: a folder with no __init__.py.
        for file in self._contents:
            parts = Path(os.path.relpath(file, folder)).with_suffix("").parts
            if parts[0] == "..":
                continue
            names = [self.name, *map(_module_name, parts[:-1] if parts[-1] == "__init__" else parts)]
            for end in range(2, len(names)):
                self._files.setdefault(".".join(names[:end]), None)
            if len(names) > 1:
                self._files[".".join(names)] = file
        self._builtins = vars(builtins) | {"__import__": self._import}

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> ModuleType:
        top = f"{self.name}.{name.partition('.')[0]}"
        if level or top not in self._files:
            return builtins.__import__(name, globals, locals, fromlist, level)
        module = builtins.__import__(f"{self.name}.{name}", globals, locals, fromlist)
        return module if fromlist else sys.modules[top]

    def find_spec(self, fullname: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if fullname not in self._files:
            return None
        file = self._files[fullname]
        if file is None:
            return ModuleSpec(fullname, None, is_package=True)
        spec = ModuleSpec(fullname, self, origin=file, is_package=Path(file).stem == "__init__")
        spec.has_location = True
        return spec

    def get_filename(self, fullname: str) -> str:
        return self._files[fullname] or ""

    def get_data(self, path: str) -> bytes:
        return self._contents[path] if path in self._contents else Path(path).read_bytes()

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = self._builtins
        super().exec_module(module)
