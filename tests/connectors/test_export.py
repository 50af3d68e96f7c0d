import csv
import hashlib
import tracemalloc
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import datetime, time
from pathlib import Path

import openpyxl
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from python_calamine import CalamineWorkbook

from agentreach import ConfigError, Table, ToolContext
from agentreach.connectors.common import file_name
from agentreach.connectors.export import excel


@pytest.fixture
async def export(connect):
    return await connect("export", folder="out")


@pytest.fixture(params=["export_to_excel", "export_to_csv"])
def either(export, request):
    return getattr(export, request.param)


def column(values, kind="mixed", name="值"):
    return Table([{name: value} for value in values], [name], {name: kind})


def cells(file):
    return [row[0] for row in openpyxl.load_workbook(file.path).active.iter_rows(min_row=2)]


def exported(tmp_path):
    return sorted(path.name for path in (tmp_path / "out").iterdir() if path.name != ".calls")


@pytest.mark.parametrize(
    "text",
    [
        "=1+1",
        "{=A1}",
        "+86 138",
        "@a",
        "007",
        "110101199001011234",
        "http://a.test",
        "<r><t>x</t></r>",
        " 华东 ",
    ],
)
def test_text_stays_text_in_excel(export, text):
    file = export.export_to_excel(column([text], "text", name="=A1"), ToolContext())
    [cell] = cells(file)
    assert (cell.value, cell.data_type, cell.hyperlink) == (text, "s", None)
    with zipfile.ZipFile(file.path) as archive:
        assert b"<f>" not in archive.read("xl/worksheets/sheet1.xml")


@pytest.mark.parametrize(
    ("kind", "value", "expected", "number_format"),
    [
        ("integer", -42, -42, "General"),
        ("integer", 999_999_999_999_999, 999_999_999_999_999, "0"),
        ("integer", 1234567890123456789, "1234567890123456789", "General"),
        ("number", -0.1, -0.1, "General"),
        ("boolean", True, True, "General"),
        ("decimal", "-19.90", -19.9, "0.00"),
        ("decimal", "12.500000000000000000", 12.5, "0." + "0" * 18),
        ("decimal", "1234567890.1234567", "1234567890.1234567", "General"),
        ("decimal", "NaN", "NaN", "General"),
        ("date", "2026-03-01", datetime(2026, 3, 1), "yyyy-mm-dd"),
        ("date", "1899-01-01", "1899-01-01", "General"),
        ("datetime", "2026-03-01T09:30:00", datetime(2026, 3, 1, 9, 30), "yyyy-mm-dd hh:mm:ss"),
        ("datetime", "2026-03-01T09:30:00+08:00", "2026-03-01T09:30:00+08:00", "General"),
        ("datetime", "2026-03-01T09:30:00.000123", "2026-03-01T09:30:00.000123", "General"),
        ("decimal", "12345.60", 12345.6, "#,##0.00"),
        ("number", 1234.56, 1234.56, "#,##0.00"),
        ("number", 0.1 + 0.2, 0.1 + 0.2, "General"),
        ("time", "09:30:00.250000", time(9, 30, 0, 250000), "hh:mm:ss.000"),
        ("text", "2026-03-01 09:30:00", datetime(2026, 3, 1, 9, 30), "yyyy-mm-dd hh:mm:ss"),
        ("text", "2026-13-45", "2026-13-45", "General"),
        ("text", "20260301", "20260301", "General"),
        ("json", {"区": [1]}, '{"区": [1]}', "General"),
    ],
)
def test_excel_keeps_each_type_or_else_the_exact_text(export, kind, value, expected, number_format):
    blank, cell = cells(export.export_to_excel(column([None, value], kind), ToolContext()))
    assert (blank.value, cell.value, cell.number_format) == (None, expected, number_format)


def test_any_text_reads_back_the_same_in_another_reader(export):
    @settings(max_examples=15)
    @given(
        st.lists(
            st.text(st.characters(codec="utf-8") | st.sampled_from("&<{0}\r\n "), min_size=1), min_size=1
        )
    )
    @example(["_x0041_", "_x005F_x0041_", "_x0041_\r", "a\r\nb\0", "{1}", "]]>"])
    def check(texts):
        file = export.export_to_excel(column(texts, name="{}<"), ToolContext())
        sheet = CalamineWorkbook.from_path(file.path).get_sheet_by_index(0, load_merged_cells=False)
        assert [row[0] for row in sheet.to_python()] == ["{}<", *texts]

    check()


def test_rows_keep_their_places_across_batches_and_the_sheet_states_its_size(export):
    rows = [{"n": n, "note": None if n % 300 else "x"} for n in range(600)]
    file = export.export_to_excel(Table(rows, ["n", "note"]), ToolContext())
    with closing(openpyxl.load_workbook(file.path, read_only=True)) as book:  # this mode trusts that size
        assert list(book.active.values) == [("n", "note"), *(tuple(row.values()) for row in rows)]


def test_text_that_only_sometimes_looks_like_a_date_stays_text(export):
    values = ["2026-03-01", "batch 7"]
    assert [c.value for c in cells(export.export_to_excel(column(values, "text"), ToolContext()))] == values


@pytest.mark.parametrize(("count", "sheets"), [(0, 1), (3, 1), (4, 2), (7, 3)])
def test_rows_past_a_sheet_go_on_to_the_next(export, monkeypatch, count, sheets):
    monkeypatch.setattr(excel, "SHEET_ROWS", 3)
    file = export.export_to_excel(column(range(count)), ToolContext())
    read = [[row[0] for row in sheet.values] for sheet in openpyxl.load_workbook(file.path)]
    assert [values[0] for values in read] == ["值"] * sheets
    assert [value for values in read for value in values[1:]] == list(range(count))
    assert (file.facts["rows"], file.facts["sheets"]) == (count, sheets)


def test_a_table_with_no_columns_is_an_empty_sheet(export):
    assert cells(export.export_to_excel(Table([]), ToolContext())) == []


def test_what_excel_would_cut_is_refused(export, tmp_path, refused):
    for text in ("x" * 32_768, "😀" * 16_384):
        with refused("too_large", 'Row 2, column "值".*export_to_csv'):
            export.export_to_excel(column(["short", text]), ToolContext())
    with refused("param_error", "Row 1.*control characters"):
        export.export_to_excel(column(["_x0041\0"]), ToolContext())
    with refused("too_large", "columns"):
        export.export_to_excel(Table([], [f"c{n}" for n in range(16_385)]), ToolContext())
    assert exported(tmp_path) == []
    assert len(cells(export.export_to_excel(column(["x" * 32_767]), ToolContext()))[0].value) == 32_767


def test_csv_disarms_formulas_and_nothing_else(export):
    formulas = ["=1+1", "+1", "-1+A1", "@SUM(A1)", "\tx", "\rx", " =1", "＝1"]
    plain = [-5, -1.5e-07, "-19.90", "007", 1234567890123456789, '华东, "甲"\n乙']
    file = export.export_to_csv(column([*formulas, *plain, None, True, ["区"]], name="=A1"), ToolContext())
    assert file.path.read_bytes().startswith(b"\xef\xbb\xbf")
    with file.path.open(encoding="utf-8-sig", newline="") as text:
        read = [row[0] for row in csv.reader(text)]
    assert read == ["'=A1", *("'" + formula for formula in formulas), *map(str, plain), "", "true", '["区"]']
    assert file.facts["cells_escaped_with_apostrophe"] == 9


def test_no_export_overwrites_another_even_at_the_same_moment(export):
    def run(number):
        return export.export_to_csv(column([number]), ToolContext(idempotency_key=f"k{number}"), "订单.csv")

    with ThreadPoolExecutor(8) as pool:
        files = list(pool.map(run, range(8)))
    assert {file.name for file in files} == {"订单.csv", *(f"订单-{n}.csv" for n in range(2, 9))}
    assert [int(file.path.read_bytes().split()[1]) for file in files] == list(range(8))


def test_a_call_run_again_gives_the_file_it_made(either, tmp_path):
    first, again = (either(column([1]), ToolContext(idempotency_key="k")) for _ in range(2))
    assert (either.risk, either.idempotent) == ("L1", True)
    assert first == again and exported(tmp_path) == [first.name]
    first.path.write_text("another export took the name")
    assert either(column([1]), ToolContext(idempotency_key="k")).name != first.name


def test_a_stopped_export_leaves_nothing(either, tmp_path, refused):
    context = ToolContext()
    context.stopped.set()
    with refused("timeout"):
        either(column(range(2000)), context)
    assert exported(tmp_path) == []


@pytest.mark.parametrize(
    ("tool", "count", "limit"), [("csv", 9999, 3000), ("excel", 9999, 3000), ("excel", 1, 3000)]
)
def test_a_disk_that_refuses_half_way_leaves_no_partial_file(tmp_path, on_full_disk, tool, count, limit):
    setup = "from agentreach.connectors.export import ExportConnector"
    call = (
        f"ExportConnector(folder='out').export_to_{tool}(Table([{{'a': 1}}] * {count}, 'a'), ToolContext())"
    )
    assert on_full_disk(setup, call, limit) == "disk_error"
    assert exported(tmp_path) == []


def test_memory_does_not_grow_with_the_rows(either):
    def peak(count):
        table = column([f"订单 {n}" for n in range(count)], "text")
        tracemalloc.start()
        either(table, ToolContext())
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return used

    peak(1)  # imports
    assert peak(6000) < peak(2000) + 200_000


def test_undo_removes_an_export_unless_it_was_edited(either, tmp_path, refused):
    file = either(column([1]), ToolContext())
    content = file.path.read_bytes()
    result = {"file": file.name, "sha256": hashlib.sha256(content).hexdigest()}
    file.path.write_text("edited")
    with refused("file_changed"):
        either.undo(result)
    file.path.write_bytes(content)
    either.undo(result)
    assert exported(tmp_path) == []


def test_the_preview_names_the_file_and_its_size(export):
    preview = export.export_to_excel.preview(rows=column([1, 2]), filename="订单")
    assert preview["after"] == {"file": "订单.xlsx", "rows": 2, "columns": ["值"]}


@given(st.text() | st.text("./\\ 订a", max_size=400))
def test_any_filename_stays_a_visible_file_in_the_folder(wanted):
    name = file_name(wanted, ".csv")
    assert Path(name).name == name and name[0] != "." and "\0" not in name and len(name.encode()) < 250


async def test_check_changes_nothing_and_names_a_bad_folder(export, tmp_path):
    assert "writable" in await export.connector.check()
    assert not (tmp_path / "out").exists()
    (tmp_path / "out").touch()
    with pytest.raises(ConfigError, match="not a folder"):
        await export.connector.check()
