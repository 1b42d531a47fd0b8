"""One sheet of an xlsx workbook. Every cell is the text that a spreadsheet shows."""

import datetime
import re
import warnings
from collections.abc import Iterator
from itertools import islice
from typing import Any
from xml.etree.ElementTree import iterparse
from zipfile import ZipFile

import openpyxl
from openpyxl.utils import range_boundaries

from evalfleet.datasets.cell_formats import is_regional, show_moment, show_number
from evalfleet.datasets.header import HEAD_LINES, column_names, find_header, folded, repeats_columns
from evalfleet.datasets.source import Dataset, Row
from evalfleet_ledger.errors import UsageError, suggest

MAX_UNPACKED_BYTES = 4 * 1024**3


def read(dataset: Dataset) -> Iterator[tuple[int, Row]]:
    try:
        with dataset.open() as file:
            with ZipFile(file) as archive:
                if sum(part.file_size for part in archive.infolist()) > MAX_UNPACKED_BYTES:
                    raise dataset.error(
                        None, f"unpacks to over {MAX_UNPACKED_BYTES:,} bytes. Save it as CSV."
                    )
                # Programs that write a formula without working it out store 0, and ask for this.
                stale = bool(re.search(b'fullCalcOnLoad="(1|true)"', archive.read("xl/workbook.xml")))
            with warnings.catch_warnings(action="ignore"):  # About styles and extensions that it drops.
                book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
            yield from _rows(_choose(book.worksheets, dataset), stale, dataset)
    except UsageError:
        raise
    except Exception as error:  # openpyxl passes on whatever a damaged part makes it raise.
        problem = f"cannot be read as a workbook ({type(error).__name__}: {error})."
        raise dataset.error(None, f"{problem} Save it again as .xlsx, with no password.") from None


def _shown(cell: Any) -> str | None:
    match value := cell.value:
        case None:
            return ""
        case str():
            return None if cell.data_type == "e" else re.sub("(_x000D_|\r)\n?", "\n", value)
        case bool():
            return str(value).upper()
        case int() | float():
            return show_number(value, cell.number_format)
        case datetime.date() | datetime.time():
            return show_moment(value, cell.number_format)
    return None


def _records(sheet: Any) -> Iterator[tuple[int, list[str], Any]]:
    """Each row that is not blank: its number, its texts and its cells."""
    sheet.reset_dimensions()  # Some writers state them wrongly, which would drop rows.
    for line, cells in enumerate(sheet.iter_rows(), 1):
        texts = [str(cell.value) if (text := _shown(cell)) is None else text for cell in cells]
        if any(map(str.strip, texts)):
            yield line, texts, cells


def _head(sheet: Any) -> list[list[str]]:
    return [texts for _, texts, _ in islice(_records(sheet), HEAD_LINES)]


def _choose(sheets: list[Any], dataset: Dataset) -> Any:
    titles = [sheet.title for sheet in sheets]
    if dataset.sheet is not None:
        if dataset.sheet not in titles:
            hint = suggest(dataset.sheet, titles)
            raise dataset.error(None, f"there is no sheet {dataset.sheet!r}.{hint} The sheets are {titles}.")
        return sheets[titles.index(dataset.sheet)]
    fits = [
        (0 if dataset.columns else find_header(head, dataset)[1], sheet)
        for sheet in sheets
        if sheet.sheet_state == "visible" and (head := _head(sheet))
    ]
    best = max((fit for fit, _ in fits), default=0)
    found = [sheet for fit, sheet in fits if fit == best] or sheets[:1]
    if len(found) > 1:
        titles = [sheet.title for sheet in found]
        raise dataset.error(
            None, f"the rows could be in any of the sheets {titles}. Name one in dataset.sheet."
        )
    return found[0]


def _false_blanks(sheet: Any, stale: bool) -> Iterator[tuple[str, bool]]:
    """Ranges whose stored values are not what is shown: merged ones (True), and formulas never worked out.

    openpyxl tells of neither while it streams values.
    """
    with sheet._get_source() as source:
        for _, element in iterparse(source):
            tag = element.tag.rpartition("}")[2]
            if tag == "mergeCell":
                yield element.get("ref", ""), True
            elif tag == "row":
                for cell in element.iterfind("{*}c[{*}f]"):
                    value = cell.findtext("{*}v")
                    if (stale and value == "0") or (not value and (stale or cell.get("t") != "str")):
                        yield cell.get("r", "A1"), False
                element.clear()


def _check_blanks(sheet: Any, stale: bool, used: list[int], header_line: int, dataset: Dataset) -> None:
    for ref, merged in _false_blanks(sheet, stale):
        left, top, right, bottom = range_boundaries(ref)
        covered = range(left - 1 + (merged and top == bottom), right)
        if top > header_line and any(at in covered for at in used):
            raise dataset.error(
                top,
                f"the cells {ref} are merged. Unmerge them, and give each its own value."
                if merged
                else f"the formula in {ref} was never worked out. Recalculate the file in a spreadsheet, and save it.",
            )


def _usable(cell: Any, graded: bool) -> bool:
    """Any spelling of a date will do in a prompt, but in a target it decides the score."""
    dated = isinstance(cell.value, datetime.date | datetime.time)
    return _shown(cell) is not None and not (graded and dated and is_regional(cell.number_format))


def _why_unusable(cell: Any) -> str:
    if cell.data_type == "e":
        return f"the cell {cell.coordinate} holds the error {cell.value}. Mend its formula."
    return (
        f"the cell {cell.coordinate} holds {cell.value} in the format {cell.number_format!r}, which depends on "
        "regional settings or is not supported. Give it a format such as yyyy-mm-dd or General, or enter it as text."
    )


def _rows(sheet: Any, stale: bool, dataset: Dataset) -> Iterator[tuple[int, Row]]:
    if not (head := _head(sheet)):
        return
    header_at = repeats_columns(head, dataset) if dataset.columns else find_header(head, dataset)[0]
    records = islice(_records(sheet), max(header_at, 0), None)
    header_line = next(records)[0] if header_at >= 0 else 0
    header = list(dataset.columns) or head[header_at]
    names = column_names(header, dataset, header_line)
    used = [at for at, name in enumerate(names) if name in dataset.wanted]
    _check_blanks(sheet, stale, used, header_line, dataset)
    for line, texts, cells in records:
        if dataset.columns and any(map(str.strip, texts[len(names) :])):
            raise dataset.error(line, f"{len(texts)} cells, but the columns are {names}. Name every column.")
        if len(names) > 1 and texts[:1] == header[:1] and folded(texts) == folded(header):
            continue
        for at in used:
            if at < len(cells) and not _usable(cells[at], names[at] in dataset.graded):
                raise dataset.error(line, _why_unusable(cells[at]))
        row = dict(zip(names, texts + [""] * (len(names) - len(texts)), strict=False))
        row.pop("", None)
        yield line, row
