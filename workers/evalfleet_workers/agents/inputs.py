"""The files and environment variables that an agent's code reads by name. They decide outputs as its code does."""

import ast
import os.path
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from evalfleet_ledger.plan import VARIABLE, AgentSpec, Source
from evalfleet_workers import sources

# Credentials, and what differs between machines. Like a route's operational keys, they may change on resume.
_OPERATIONAL = re.compile(
    r"(^|_)(\w*KEY|TOKEN|PASS|PASSWORD|CREDENTIALS?|AUTH|URL|URI|DSN|ENDPOINT|HOST|HOSTNAME|PORT|PROXY"
    r"|HOME|PATH|\w*DIR|USER|USERNAME|DEBUG|LOG_?LEVEL|VERBOSE|DEVICES|CI|KEY_ID)$|SECRET|^EVALFLEET_",
    re.IGNORECASE,
)
_READS = re.compile(r"open|load|load_workbook|get_template|read_\w+|FileSystemLoader")
_WRITES = re.compile(r"(save|write_)\w*|to_(csv|json|parquet)|rename")
_WRITING_MODE = re.compile(r"[rbt]*[wax+][bt+]*")


def named_in(files: sources.Files, code: Iterable[Source]) -> tuple[set[str], list[Source]]:
    """The paths of the files, and the variables as sources that cannot be checked.

    A variable may be a prompt or a job's number. A digest of it would buy every answer again for the second.
    """
    read: set[str] = set()
    written: set[str] = set()
    variables: set[str] = set()
    for path, tree in files.trees(code):
        for writes, words in _file_uses(tree):
            (written if writes else read).update(_files(files.root, os.path.dirname(path), words))  # noqa: PTH120
        variables.update(name for name in _variables(tree) if not _OPERATIONAL.search(name))
    return read - written, [Source(VARIABLE + name, None) for name in sorted(variables)]


def unread_columns(files: sources.Files, agent: AgentSpec, id_column: str | None) -> tuple[str, ...]:
    """The id's and the target's columns are no input, unless the agent's code reads one.

    Rows that differ only in an id, by which it finds its task, would otherwise get each other's outputs.
    """
    parameters = {"case"}
    attributes: set[tuple[str, str]] = set()
    texts: set[object] = set()
    for _, tree in files.trees(agent.sources):
        for node in ast.walk(tree):
            match node:
                case ast.AsyncFunctionDef(name, ast.arguments(args=[first, *_])):
                    parameters.update([first.arg] if agent.entry.endswith(f":{name}") else [])
                case ast.Attribute(owner, "id" | "target" | "targets" as name):
                    attributes.add((ast.unparse(owner).rpartition(".")[2], name))
                case ast.Subscript(owner, ast.Constant(key)) | ast.Call(
                    ast.Attribute(owner, "get"), [ast.Constant(key), *_]
                ):
                    texts.update([key] if ast.unparse(owner).endswith(("fields", "row")) else [])
    used = {name for owner, name in attributes if owner in parameters}
    if used - {"id"}:
        texts.update(set(agent.not_input) - {id_column})
    if "id" in used:
        texts.add(id_column)
    return tuple(column for column in agent.not_input if column not in texts)


def _called(call: ast.Call) -> str:
    return getattr(call.func, "attr", None) or getattr(call.func, "id", "")


def _file_uses(tree: ast.Module) -> Iterator[tuple[bool, list[str]]]:
    """Each call that opens a file: whether it writes, and the texts that its path is made of."""
    assigned = sources.assignments(tree)
    for node in ast.walk(tree):
        if not isinstance(node, ast.Call):
            continue
        name = _called(node)
        if _READS.fullmatch(name):
            words = sources.texts_in(node, assigned)
            is_store = ast.unparse(node.func).startswith(("shelve.", "dbm."))
            yield is_store or (name == "open" and any(map(_WRITING_MODE.fullmatch, words))), words
        elif name in ("write_text", "write_bytes"):
            yield True, sources.texts_in(node.func, assigned)
        elif _WRITES.fullmatch(name) or _is_move(node):
            # Not what is written, which may have been read from another file.
            paths = (each for each in node.args if not _was_read(each, assigned))
            yield from ((True, sources.texts_in(each, assigned)) for each in paths)


def _is_move(call: ast.Call) -> bool:
    return ast.unparse(call.func) == "os.replace" or (_called(call) == "replace" and len(call.args) == 1)


def _was_read(node: ast.expr, assigned: dict[str, ast.expr]) -> bool:
    value = assigned.get(node.id, node) if isinstance(node, ast.Name) else node
    return any(isinstance(each, ast.Call) and _READS.fullmatch(_called(each)) for each in ast.walk(value))


def _files(root: str, folder: str, words: list[str]) -> list[str]:
    """The files that these texts name. Where a name is computed, all those of the folder that they name."""
    paths = [path for base in {folder, ""} for path in sources.joined(base, words) if not os.path.isabs(path)]  # noqa: PTH117
    if files := [path for path in paths if os.path.isfile(Path(root, path))]:  # noqa: PTH113
        return files
    folders = [path for path in paths if re.search(r"prompt|template|instruction", Path(path).name, re.I)]
    return [
        os.path.relpath(file, root)
        for path in folders
        if os.path.isdir(Path(root, path))  # noqa: PTH112
        for file in Path(root, path).rglob("[!.]*")
        if file.is_file() and file.suffix != ".pyc"
    ]


def _variables(tree: ast.Module) -> set[str]:
    """Those that the code reads and does not set."""
    found: defaultdict[str, set[str]] = defaultdict(set)
    for node in ast.walk(tree):
        match node:
            case ast.Subscript(value=owner, slice=ast.Constant(str(name))):
                if ast.unparse(owner).endswith("environ"):
                    found["set" if isinstance(node.ctx, ast.Store) else "get"].add(name)
            case ast.Call(args=[ast.Constant(str(name)), *_]):
                if use := re.search(r"(?:environ\.(get|set)(?:default)?|(get)env)$", ast.unparse(node.func)):
                    found[use[1] or use[2]].add(name)
    return {name for name in found["get"] - found["set"] if name.isidentifier()}
