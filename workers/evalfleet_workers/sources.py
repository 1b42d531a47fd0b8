"""The user's files: which ones a function depends on, and their digests."""

import ast
import hashlib
import itertools
import os.path
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from evalfleet_ledger.errors import UsageError
from evalfleet_ledger.plan import Source

FILE_BYTES_MAX = 16 << 20
FILES_MAX = 2000
_LEVELS_UP = 3  # How far above a file `sys.path` is followed.


class Changed(UsageError):
    """A file is not what it was when the run was planned."""


def split_entry(entry: str) -> tuple[str, str]:
    """The file and the name in `file.py:name`."""
    path, _, name = entry.rpartition(":")
    if not path.endswith(".py") or not name.isidentifier():
        raise UsageError(f"{entry!r} does not name a function. Write it as file.py:name.")
    return os.path.normpath(path), name


def read(root: str, path: str) -> bytes | None:
    """None if the file cannot be read, or is too large to hash."""
    try:
        if not Path(root, path).is_file():
            return None
        with Path(root, path).open("rb") as file:
            content = file.read(FILE_BYTES_MAX + 1)
    except (OSError, ValueError):
        return None
    return content if len(content) <= FILE_BYTES_MAX else None


def digest(content: bytes | None) -> str | None:
    if content is None:
        return None
    # Editors and git change these between machines, and the meaning stays.
    return hashlib.sha256(content.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n")).hexdigest()[:32]


def current(root: str, planned: Iterable[Source]) -> list[Source]:
    """The same files, as they are on this disk now."""
    return [Source(source.path, digest(read(root, source.path))) for source in planned]


class File(NamedTuple):
    digest: str | None
    tree: ast.Module | None  # None: it holds no Python.


class Files(dict[str, File]):
    """By path, each read and parsed once: what is learnt from a file is true of the bytes that were digested."""

    def __init__(self, root: str) -> None:
        self.root = root

    def __missing__(self, path: str) -> File:
        content = read(self.root, path)
        tree = _parse(path, content) if content and path.endswith(".py") else None
        return self.setdefault(path, File(digest(content), tree))

    def trees(self, scanned: Iterable[Source]) -> Iterator[tuple[str, ast.Module]]:
        for source in scanned:
            if source.path.endswith(".py") and (tree := self[source.path].tree):
                yield source.path, tree

    def scan(self, paths: Iterable[str]) -> tuple[Source, ...]:
        """These files, and all that the Python files among them import from the user's own folders."""
        found: set[str] = set()
        left = [(path, _import_folders(self.root, path)) for path in sorted(map(os.path.normpath, paths))]
        codes: list[tuple[str, ast.Module, list[str]]] = []
        while left:
            path, folders = left.pop()
            if path in found:
                continue
            if len(found) == FILES_MAX:
                raise UsageError(
                    f"It uses over {FILES_MAX:,} files. Install the libraries among them as packages."
                )
            found.add(path)
            if tree := self[path].tree:
                codes.append((path, tree, folders))
                # One file's change to sys.path serves the imports of the files before it too.
                added = [each for each in _added_folders(self.root, path, tree) if each not in folders]
                folders += added
                for code in codes if added else codes[-1:]:
                    left += ((each, code[2]) for each in _imports(self.root, *code))
        return tuple(Source(path, self[path].digest) for path in sorted(found))


def _parse(path: str, content: bytes) -> ast.Module:
    try:
        return ast.parse(content, path)
    except (SyntaxError, ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not valid Python: {error}.") from None


def _upwards(path: str) -> list[str]:
    """A file's folder, and those above it."""
    return [os.path.normpath(PurePosixPath(path, *[".."] * up)) for up in range(1, _LEVELS_UP + 2)]


def _import_folders(root: str, path: str) -> list[str]:
    """The file's folder, then its project's, if PYTHONPATH or an editable install has it on `sys.path`."""
    above, on_path = _upwards(path), set(map(os.path.abspath, sys.path))
    near = (each for folder in above for each in joined(folder, ["src"]))
    return [above[0], *(each for each in near if os.path.normpath(Path(root, each)) in on_path)]


def _added_folders(root: str, path: str, tree: ast.Module) -> Iterator[str]:
    """Where this file's changes to `sys.path` may point. A folder too many costs only a digest."""
    for node in ast.walk(tree):
        match node:
            case (
                ast.Call(func=ast.Attribute(value=target))
                | ast.AugAssign(target=target)
                | ast.Assign([target])
            ) if isinstance(target, ast.Attribute | ast.Subscript) and ast.unparse(target).startswith(
                "sys.path"
            ):
                words = texts_in(node, assignments(tree))
                for folder in _upwards(path):
                    for each in joined(folder, words):
                        if os.path.isdir(Path(root, each)):  # noqa: PTH112
                            yield os.path.relpath(Path(root, each), root)


def assignments(tree: ast.Module) -> dict[str, ast.expr]:
    """What each plain name is set to."""
    found = {}
    for node in ast.walk(tree):
        match node:
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, ast.expr() as value):
                found[name] = value
    return found


def texts_in(node: ast.AST, assigned: Mapping[str, ast.expr]) -> list[str]:
    """The short texts in an expression, in order, with those of the names that it uses."""
    left, found, followed = [node], [], set()
    while left:
        match left.pop():
            case ast.Constant(str(text)) if 0 < len(text) < 200 and text.isprintable():
                found.append(text)
            case ast.Name(name) if name in assigned and name not in followed:
                followed.add(name)
                left.append(assigned[name])
            case other:
                left += reversed(list(ast.iter_child_nodes(other)))
    return found


def joined(folder: str, words: Sequence[str]) -> list[str]:
    """The folder, and each path that up to four neighbouring words make in it."""
    runs = (words[at : at + length] for at in range(len(words)) for length in range(1, 5))
    paths = (os.path.normpath(PurePosixPath(folder, *run)) for run in ((), *runs))
    return list(dict.fromkeys(paths))


def _imports(root: str, path: str, tree: ast.Module, folders: list[str]) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            level, names = 0, [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            level, names = (
                node.level,
                [f"{node.module or ''}.{alias.name}".lstrip(".") for alias in node.names],
            )
        else:
            continue
        for parts in (name.split(".") for name in names):
            bases = [str(PurePosixPath(path, *[".."] * level))] if level else folders
            if parts[0] in sys.stdlib_module_names or parts[0].startswith("evalfleet"):
                bases = bases[:1]
            found = [list(_module_files(root, base, parts)) for base in bases]
            # Its own folder comes first, as it does in `loading`.
            yield from found[0] if found[0] and not path.startswith("..") else itertools.chain(*found)


def _module_files(root: str, base: str, parts: list[str]) -> Iterator[str]:
    for end in range(1, len(parts) + 1):
        stem = PurePosixPath(base, *parts[:end])
        candidates = map(os.path.normpath, (f"{stem}/__init__.py", f"{stem}.py"))
        yield from (each for each in candidates if os.path.isfile(Path(root, each)))  # noqa: PTH113
