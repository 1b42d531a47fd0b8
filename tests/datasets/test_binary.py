import datetime as dt
import io
import sys
from decimal import Decimal
from zipfile import ZipFile

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from evalfleet.datasets import hub
from evalfleet_ledger.errors import UsageError

MOMENT = dt.datetime(2024, 3, 5, 14, 7, 9)


def workbook(change=lambda sheet: None, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, table in sheets.items():
        sheet = book.create_sheet(title)
        for row in table:
            sheet.append(row)
        change(sheet)
    book.save(file := io.BytesIO())
    return file.getvalue()


def one_cell(value, code="General"):
    return workbook(lambda sheet: setattr(sheet["B2"], "number_format", code), s=[["q", "a"], ["x", value]])


@pytest.mark.parametrize(
    ("value", "code", "shown"),
    [
        (4200, "General", "4200"),
        (0.1 + 0.2, "General", "0.3"),
        (-2.5, "General", "-2.5"),
        (0, "General", "0"),
        (True, "General", "TRUE"),
        ("0071", "General", "0071"),
        ("a_x000D_\nb", "General", "a\nb"),
        (71, "0000", "0071"),
        (71, "@", "71"),
        (2.675, "0.00", "2.68"),
        (0.5, "#.0#", ".5"),
        (0.125, "0.0%", "12.5%"),
        (-1234.5, '"$"#,##0.00', "-$1,234.50"),
        (-1234.5, "#,##0_);[Red](#,##0)", "(1,235)"),
        (12, "0.00\\ [$€-407]", "12.00 €"),
        (12345, "0.00E+00", "1.23E+04"),
        (12250, "0.00E+00", "1.23E+04"),
        (0.002675, "0.00E+00", "2.68E-03"),
        (9995, "0.00E+00", "1.00E+04"),
        (0, "0.00E+00", "0.00E+00"),
        (0.75, "# ?/?", "3/4"),
        (-2.3125, "#\\ ??/??", "-2 5/16"),
        (1.99, "# ?/?", "2"),
        (0, "# ?/?", "0"),
        (0.5, "# ?/8", "4/8"),
        (2.5, "?/?", "5/2"),
        (0, '_("$"* #,##0.00_);_("$"* (#,##0.00);_("$"* "-"??_);_(@_)', "$-"),
        (MOMENT.date(), "mm-dd-yy", "2024-03-05"),
        (MOMENT, "m/d/yy h:mm", "2024-03-05 14:07:09"),
        (MOMENT, "yyyy\\-mm\\-dd", "2024-03-05"),
        (MOMENT, "dd/mm/yy hh:mm:ss", "05/03/24 14:07:09"),
        (MOMENT, "[$-409]dddd, mmm d;@", "Tuesday, Mar 5"),
        (MOMENT.time(), "h:mm AM/PM", "2:07 PM"),
    ],
)
def test_cells_are_what_a_spreadsheet_shows(rows, value, code, shown):
    assert rows(one_cell(value, code), "d.xlsx") == [{"q": "x", "a": shown}]


@pytest.mark.parametrize(
    ("value", "code", "message"),
    [
        (dt.timedelta(hours=30), "[h]:mm:ss", "B2 .*not supported"),
        (12000, "0,", "B2 .*not supported"),
        ("#DIV/0!", "General", "B2 holds the error #DIV/0!"),
        ("=1+1", "General", "formula in B2 was never worked out"),
    ],
)
def test_cells_that_cannot_be_shown_are_refused_if_used(rows, value, code, message):
    with pytest.raises(UsageError, match=rf"d\.xlsx, row 2: .*{message}"):
        rows(one_cell(value, code), "d.xlsx")
    assert rows(one_cell(value, code), "d.xlsx", wanted=["q"])[0]["q"] == "x"


def test_a_formula_gives_its_stored_value(rows):
    def stored(value):
        with ZipFile(io.BytesIO(one_cell("=1+1"))) as old, ZipFile(file := io.BytesIO(), "w") as new:
            for name in old.namelist():
                new.writestr(
                    name, old.read(name).replace(b"<v />", b"<v/>").replace(b"<v/>", b"<v>%d</v>" % value)
                )
        return file.getvalue()

    assert rows(stored(2), "d.xlsx")[0]["a"] == "2"
    with pytest.raises(UsageError, match="never worked out"):
        rows(stored(0), "d.xlsx")


def test_sheets_titles_and_merges(rows):
    table = [["Quiz"], [], [None, " Q", "A"], [None, "x", 1], [], [None, "y"]]
    expected = [{"q": "x", "a": "1"}, {"q": "y", "a": ""}]
    assert (
        rows(workbook(lambda s: s.merge_cells("A1:C1"), notes=[["Read me"]], s=table), "d.xlsx") == expected
    )
    assert rows(workbook(s=[["x", 1], ["y"]]), "d.xlsx", columns=("q", "a")) == expected
    both = workbook(dev=table[:4], test=table)
    assert rows(both, "d.xlsx", sheet="test") == expected
    with pytest.raises(UsageError, match=r"\['dev', 'test'\].*dataset.sheet"):
        rows(both, "d.xlsx")
    with pytest.raises(UsageError, match="Did you mean 'test'"):
        rows(both, "d.xlsx", sheet="Test")
    with pytest.raises(UsageError, match="C4:C6 are merged"):
        rows(workbook(lambda s: s.merge_cells("C4:C6"), s=table), "d.xlsx")


def test_parquet_values(rows):
    columns = {
        "Q": pa.array([b"text"]),
        "a": pa.array([0.1], pa.float32()),
        "exact": [Decimal("2.50")],
        "day": [MOMENT.date()],
        "nested": [{"list": [1.5, float("nan")]}],
        "map": pa.array([[("k", 1)]], pa.map_(pa.string(), pa.int8())),
        "__index_level_0__": [9],
    }
    pq.write_table(pa.table(columns), file := io.BytesIO())
    [row] = rows(file.getvalue(), "d.parquet")
    assert str(row.pop("exact")) == "2.50"
    assert row == {
        "q": "text",
        "a": 0.1,
        "day": "2024-03-05",
        "nested": {"list": [1.5, None]},
        "map": {"k": 1},
    }


def test_a_missing_extra_is_named(rows, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(UsageError, match=r"evalfleet\[parquet\]"):
        rows(b"", "d.parquet")
    with pytest.raises(UsageError, match=r"evalfleet\[hf\]"):
        hub.download("hf://datasets/a/b/c.csv")
