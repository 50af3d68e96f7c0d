import io
import re
import zipfile

import openpyxl
import pytest

from agentreach import api
from agentreach.core.errors import ReachError

SALES = [
    {"地区": "华东地区第一分公司", "额": 1234.56, "日": "2026-01-02"},
    {"地区": "=1+1", "额": 2, "日": "2026-01-01"},
]


@pytest.fixture
async def reach(open_reach, tmp_path):
    return await open_reach(connectors={"out": {"type": "export", "folder": str(tmp_path / "out")}})


async def opened(reach, **arguments):
    task = await reach.call("export_workbook", arguments, session="s")
    assert task.status == "success", task.outcome
    path = (await reach.result(task.id, task.outcome.handle)).file().path
    return openpyxl.load_workbook(io.BytesIO(path.read_bytes())), path


async def test_each_table_gets_a_sheet_with_a_name_that_excel_takes(reach):
    await reach.call("query_result", {"sql": "SELECT 7 AS n WHERE false"}, session="s")
    names = ["销售/汇总", "a" * 40, "A" * 41, "'History'", ""]
    book, _ = await opened(reach, sheets=dict.fromkeys(names, SALES) | {"empty": "$r1"})
    assert book.sheetnames == ["销售_汇总", "a" * 31, "A" * 27 + " (2)", "History (2)", "Sheet1", "empty"]
    assert list(book["empty"].values) == [("n",)]
    assert (book.active.freeze_panes, book.active.auto_filter.ref) == ("A2", "A1:C3")


async def test_a_column_fits_its_chinese_and_a_late_large_number(reach):
    rows = [{"name": "华东地区第一分公司", "n": 1.25}] * 1100 + [{"name": "", "n": 12345678901234.25}]
    book, _ = await opened(reach, sheets={"s": rows})
    widths = book.active.column_dimensions
    assert 18 < widths["A"].width < 24 and widths["B"].width > len("12,345,678,901,234.25")


async def test_charts_refer_to_the_cells_of_their_sheet(reach):
    wanted = [("bar", "地区"), ("pie", "地区"), ("line", "日"), ("scatter", "日")]
    charts = [{"sheet": "销/售", "kind": kind, "x": x, "y": ["额"], "title": "Q1!A1"} for kind, x in wanted]
    _, path = await opened(reach, sheets={"first": SALES, "销/售": SALES}, charts=charts)
    with zipfile.ZipFile(path) as archive:
        for number, (kind, _) in enumerate(wanted, 1):
            xml = archive.read(f"xl/charts/chart{number}.xml").decode()
            assert f"<c:{kind}Chart>" in xml and "!$B$2:$B$3</c:f>" in xml and "first!" not in xml
            assert "<c:f>Q1" not in xml


async def test_a_chart_of_repeated_labels_gets_a_sheet_of_sums_and_carries_its_values(reach):
    rows = [{"年": 2026, "额": 1}, {"年": 2025, "额": 5}, {"年": 2026, "额": 2.5}]
    book, path = await opened(reach, sheets={"明细": rows}, charts=[{"kind": "line", "x": "年", "y": "额"}])
    assert book.sheetnames == ["明细", "按年求和"]
    assert list(book["按年求和"].values) == [("年", "额"), (2025, 5), (2026, 3.5)]
    with zipfile.ZipFile(path) as archive:
        xml = archive.read("xl/charts/chart1.xml").decode()
    assert re.findall("<c:v>(.*?)</c:v>", xml) == ["额", "2025", "2026", "5.0", "3.5"]


@pytest.mark.parametrize(
    ("chart", "cause"),
    [
        ({"sheet": "other"}, "The sheets are s"),
        ({"y": ["text"]}, '"5" in "text" is text in the workbook'),
        ({"kind": "line"}, 'Sort them by "x"'),
    ],
)
async def test_a_chart_that_excel_would_draw_wrongly_is_refused(reach, tmp_path, chart, cause):
    rows = [{"x": x, "y": 1, "text": "5"} for x in (2, 1, 3)]
    charts = [{"sheet": "s", "kind": "bar", "x": "x", "y": ["y"]} | chart]
    task = await reach.call("export_workbook", {"sheets": {"s": rows}, "charts": charts})
    assert cause in task.outcome.message and not list(tmp_path.glob("out/*"))


async def test_too_many_sheets_are_refused_with_their_table_read_once(reach, monkeypatch):
    await reach.call("query_result", {"sql": "SELECT 7 AS n"}, session="s")
    results, handles = reach.runtime.results, []
    find = results.find
    monkeypatch.setattr(results, "find", lambda state, handle: handles.append(handle) or find(state, handle))
    task = await reach.call("export_workbook", {"sheets": {f"s{n}": "$r1" for n in range(101)}}, session="s")
    assert "100" in task.outcome.message and handles == ["$r1"]


async def test_a_result_downloads_as_a_workbook_or_says_why_not(reach):
    async def download(sql):
        task = await reach.call("query_result", {"sql": sql})
        return await api.results.as_xlsx(await reach.result(task.id, task.outcome.handle))

    book = openpyxl.load_workbook(io.BytesIO(b"".join(await download("SELECT '007' AS 号, 1.50 AS n"))))
    assert list(book.active.values) == [("号", "n"), ("007", 1.5)]
    with pytest.raises(ReachError, match=r'Row 1, column "t".*CSV'):
        await download("SELECT repeat('x y', 20000) AS t")


async def test_approvals_and_grants_for_the_released_exports_still_hold(reach):
    released = {"export_to_excel": "b546d1c65729b47f", "export_to_csv": "641c7c4e2aba0a06"}
    assert {it.name: it.contract_hash for it in reach.tools()}.items() >= released.items()
