import csv
import io
import random
import zipfile
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal
from typing import get_args

import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st

from agentreach import File, ToolContext, ToolError
from agentreach.connectors.files import FilesConnector, documents, tables
from agentreach.connectors.files.dates import DateOrder, date_of
from agentreach.connectors.files.numbers import number_of
from agentreach.i18n import language_for
from tests.connectors.office import word, workbook

CLEAN = "单号,地区,金额,日期\n007,华东,1234.50,2026-03-01\n110101199001011234,华南,-5.25,2026-03-25\n"
ROWS = [
    {"单号": "007", "地区": "华东", "金额": Decimal("1234.50"), "日期": date(2026, 3, 1)},
    {"单号": "110101199001011234", "地区": "华南", "金额": Decimal("-5.25"), "日期": date(2026, 3, 25)},
]


@pytest.fixture
async def read(tmp_path):
    """Reads tmp_path/t, after writing any content to it."""
    tools = {tool.name: tool for tool in await FilesConnector(folders=[tmp_path]).open()}

    def read(content=None, by_model=False, **options):
        if content is not None:
            (tmp_path / "t").write_bytes(content.encode() if isinstance(content, str) else content)
        context = ToolContext(can_show=by_model)
        rows = list(tools["read_table"](File(tmp_path / "t"), context, **options))
        read.said = " ".join(context.remarks)
        read.said_in_chinese = " ".join(map(language_for("zh").retell, context.remarks))
        return rows

    return read


def column(read, *texts, **options):
    content = "".join(f"{name};{text}\n" for name, text in [("name", "v"), *(("x", it) for it in texts)])
    return [row["v"] for row in read(content, **options)]


SAVED = {
    "clean": CLEAN,
    "bom and crlf": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "gbk": CLEAN.encode("gbk"),
    "unicode text": CLEAN.replace(",", "\t").encode("utf-16"),
    "old mac": CLEAN.replace("\n", "\r"),
    "european": CLEAN.replace(",", ";").replace("1234.50", "1.234,50").replace("5.25", "5,25"),
    "separator line": "sep=|\n" + CLEAN.replace(",", "|"),
    "title": "三月订单,,,\n导出时间：,2026-04-01\n\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n,,,\n \n"),
    "ruled line": CLEAN.replace("\n", "\n----,,-,--\n", 1),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "padded with tabs": CLEAN.replace(",", "\t,"),
    "zeros kept for excel": CLEAN.replace("007", '="007"'),
    "signed": CLEAN + "制表人：张三,,审核：李四,\n",
    "alipay": CLEAN + "-----\n共2笔记录\n已收入:1笔,9.00元\n导出时间:[2026-03-31]\n",
    "wechat pay": CLEAN.replace(",", ",`").replace(",`", ",", 3).replace("\n", "\n`", 2)
    + "总交易单数,退款,总金额\n`2,`0,`1229.25\n",
    "total": CLEAN + "合计,,1229.25,\n",
}


@pytest.mark.parametrize("name", SAVED)
def test_a_csv_as_people_save_it_reads_like_a_clean_one(read, name):
    assert read(SAVED[name]) == ROWS


@pytest.mark.parametrize("encoding", ["utf-8", "gbk"])
def test_chinese_that_comes_only_late_in_a_file_is_read(read, encoding):
    content = "name,note\n" + f"plain,{'x' * 999}\n" * 300 + "张伟,已发货\n"
    assert read(content.encode(encoding))[-1] == {"name": "张伟", "note": "已发货"}


@pytest.mark.parametrize(
    ("encoding", "name", "city"),
    [
        ("cp949", "김철수", "서울"),
        ("cp1251", "Иван", "Москва"),
        ("koi8-r", "Иван", "Москва"),
        ("cp1250", "Paweł", "Łódź"),
        ("cp932", "佐藤太郎", "東京"),
        ("gb18030", "张伟", "北京"),
        ("big5hkscs", "陳大文", "台北"),
        ("utf-16-le", "张伟", "北京"),
    ],
)
def test_the_encoding_is_found_and_reported(read, encoding, name, city):
    rows = read(f"name,city,note\n{name},{city},{'leave it at the front desk ' * 9}\n".encode(encoding))
    assert (rows[0]["name"], rows[0]["city"]) == (name, city)
    assert f"Decoded as {encoding}." in read.said


@pytest.mark.parametrize("text", ["张伟", "订单确认", "李娜", "对账单", "王磊"])
def test_one_word_of_gbk_is_read(read, text):
    assert read(f"name,qty\n{text},7\n".encode("gbk")) == [{"name": text, "qty": 7}]


def test_a_title_above_names_and_codes_is_no_column(read):
    assert read("商品清单\n编号,品名\n007,龙井\n") == [{"编号": "007", "品名": "龙井"}]


def test_nul_bytes_are_named_as_the_cause(read, refused):
    with refused("not_text", "NUL bytes"):
        read("name,qty\n张\0\0伟,7\n")


def test_any_codec_can_be_named(read, refused):
    assert read("name,qty\n女,7\n".encode("gbk"), encoding="GBK") == [{"name": "女", "qty": 7}]
    assert read("name,qty\né,7\n".encode("mac-roman"), encoding="macintosh") == [{"name": "é", "qty": 7}]
    for name in ("klingon", "zlib", "a\0"):
        with refused("param_error", "codec"):
            read(encoding=name)


@pytest.mark.parametrize(
    ("name", "encoding"),
    [("é", "utf-8"), ("α", "utf-8"), ("Łódź", "utf-8"), ("Müller", "cp1252"), ("台中市已出貨", "big5")],
)
def test_a_tiny_file_in_another_encoding_is_not_taken_for_gbk(read, name, encoding):
    assert read(f"name,qty\r\n{name},7\r\n".encode(encoding)) == [{"name": name, "qty": 7}]


def test_a_very_long_cell_is_read_whole(read):
    assert read(f"id,note\n1,{'x' * 200_000}\n") == [{"id": 1, "note": "x" * 200_000}]


@pytest.mark.parametrize(
    ("texts", "values"),
    [
        (["1,234.5", "(20)", "3-", "−4", "１２", "1.5E+03"], ["1234.5", "-20", "-3", "-4", "12", "1500"]),
        (["1\u00a0234,5", "0,25"], ["1234.5", "0.25"]),
        (["¥1,200.00", "-￥3", "5元"], ["1200.00", "-3", "5"]),
        ([" $9.00 ", " $-   ", " $(20.00)", "($  1,000.50)", "USD 7"], ["9", "0", "-20", "-1000.5", "7"]),
        (["1.234,50 €", "-   €", "(3,00) €"], ["1234.5", "0", "-3"]),
        (["1.2万", "３亿元", "￥5千", "RMB 8"], ["12000", "300000000", "5000", "8"]),
        (["3.2e-45", "1e5", "1.25E3", "6.02E+23"], ["3.2e-45", "100000", "1250", "6.02e23"]),
        (["₩1,000", "2,000,000원", "5‰", "(5%)"], ["1000", "2e6", "0.005", "-0.05"]),
        (["12.5%", "n/a", "#DIV/0!", ""], ["0.125", None, None, None]),
    ],
)
def test_numbers_in_any_usual_spelling(read, texts, values):
    assert column(read, *texts) == [value and Decimal(value) for value in values]


@pytest.mark.parametrize(
    ("texts", "values"),
    [
        (["2026/3/1", "2026年3月25日", "1.3.2026"], [date(2026, 3, 1), date(2026, 3, 25), date(2026, 3, 1)]),
        (["01/03/2026", "25/03/2026"], [date(2026, 3, 1), date(2026, 3, 25)]),
        (["3/1/26", "3/25/65"], [date(2026, 3, 1), date(1965, 3, 25)]),
        (["1-Mar-26", "March 25, 2026"], [date(2026, 3, 1), date(2026, 3, 25)]),
        (["2026/3/1 12:05 AM", "2026-03-02"], [datetime(2026, 3, 1, 0, 5), datetime(2026, 3, 2)]),
        (["2026-03-01T09:30:00+08:00"], [datetime(2026, 3, 1, 9, 30, tzinfo=timezone(timedelta(hours=8)))]),
    ],
)
def test_dates_in_any_usual_spelling(read, texts, values):
    assert column(read, *texts) == values


@pytest.mark.parametrize(
    "texts",
    [
        ["1", "02"],
        ["1", "1234567890123456"],
        ["1.10101E+17"],
        ["+8613800138000"],
        ["192.168.100.200"],
        ["1.2.10"],
        ["12E3"],
        ["10²"],
        ["(1)", "(2)"],
        ["$5", "€5"],
        ["12", "14A", "NA"],
        ["2026-02-30"],
    ],
)
def test_what_would_lose_something_as_a_number_or_date_stays_as_written(read, texts):
    assert column(read, *texts) == texts


@pytest.mark.parametrize(
    ("texts", "said"),
    [
        (["$9.00", "TBD", "$100.00"], 'not a number: "TBD" (line 3)'),
        (["$9.00", "$1", "€100.00"], 'another currency: "€100.00" (line 4)'),
        (["1.5", "2,5", "3.5"], 'another decimal mark: "2,5" (line 3)'),
    ],
)
def test_the_cell_that_keeps_numbers_text_is_named(read, texts, said):
    assert column(read, *texts) == texts
    assert 'Column "v" stays text' in read.said and said in read.said


@pytest.mark.parametrize(
    "comment", ["# from ERP, v2", "#ERP,v2", "// a, b, c", "# one\n# two, 2", "## a;b;c"]
)
def test_a_comment_is_not_the_header(read, comment):
    assert read(f"{comment}\nitem,qty\na,1\n# the end\n") == [{"item": "a", "qty": 1}]
    assert "above the header: line 1" in read.said and "# the end" in read.said


@pytest.mark.parametrize("name", ["#", "#id", "# of items", "# id"])
def test_a_header_may_start_like_a_comment(read, name):
    assert read(f"{name},item\n1,a\n#2,b\n") == [{name: "1", "item": "a"}, {name: "#2", "item": "b"}]


def test_one_column_whose_values_hold_a_separator_is_asked_about(read, refused):
    with refused("ambiguous", r"\[1\] for one column"):
        read("tags\nred|big\nblue|small\n")
    assert read(header_lines=[1]) == [{"tags": "red|big"}, {"tags": "blue|small"}]


def test_coordinates_beside_decimal_commas_are_not_taken_for_thousands(read, refused):
    with refused("ambiguous", "48.137.*decimal_mark"):
        read("lat;price\n48.137;1,5\n52.520;2,5\n")
    assert read(decimal_mark=".")[0] == {"lat": Decimal("48.137"), "price": Decimal("1.5")}
    assert read("n;price\n48.137;1.000,5\n52.520;2,5\n")[0]["n"] == 48137


def test_json_and_unquoted_tabs_are_read(read, refused):
    assert read('[{"a": 1}, {"a": 2}]') == read('{"a": 1}\n{"a": 2}\n') == [{"a": 1}, {"a": 2}]
    with refused("not_table", "JSON"):
        read('{"a": {"b": 1}}')
    assert read('id\ttitle\n1\t"Blue" live\n') == [{"id": 1, "title": '"Blue" live'}]


def test_a_doubt_names_the_line_the_value_and_the_option(read, refused):
    with refused("ambiguous", r'Line 3, column "v": "01/02/2026".*date_order "DMY" for 2026-02-01 or "MDY"'):
        column(read, "01/01/2026", "01/02/2026")
    assert column(read, "01/02/2026", date_order="MDY") == [date(2026, 1, 2)]
    assert column(read, "01/02/2026", text_columns=["v"]) == ["01/02/2026"]
    with refused("ambiguous", r'Line 2, column "v": "1.234".*decimal_mark'):
        column(read, "1.234")
    assert column(read, "1.234", decimal_mark=",") == [1234]


def test_a_date_that_excel_saved_as_a_number_is_asked_about(read, refused):
    with refused("ambiguous", "Line 2.*46082.*2026-03-01.*date_order"):
        read("日期,金额\n46082,46082\n")
    assert read(date_order="YMD") == [{"日期": date(2026, 3, 1), "金额": 46082}]


def test_all_doubts_come_at_once_and_one_more_call_settles_them(read, refused):
    content = "item;weight;net;due;date\n;kg;kg;;\ntea;1.234;1.000;01/02/2026;46082\n"
    content += "rice;2.000;1.500;03/02/2026;46083\n合计;3.234;2.500;;\n"
    with refused("ambiguous", r'(?s)5 doubts.*header_lines.*decimal_mark.*"net kg".*"DMY".*Excel.*totals'):
        read(content)
    rows = read(header_lines=[1, 2], decimal_mark=",", date_order="DMY", totals="drop")
    assert [(row["weight kg"], row["due"].day) for row in rows] == [(1234, 1), (2000, 3)]


def test_the_doubts_of_each_sheet_come_with_the_choice_of_sheet(read, tmp_path, refused):
    dated, total = [["a", "b"], ["x", "01/02/2026"]], [["a", "b"], ["x", 1], ["Total", 5]]
    workbook(tmp_path / "t", 一月=dated, 二月=dated, 汇总=total)
    with refused("ambiguous", r'(?s)3 tables.*sheet "一月" or "二月": .*date_order.*sheet "汇总": .*totals'):
        read()


def test_the_rest_of_a_file_settles_a_doubt(read):
    assert read("a;b\n1.234;0,5\n") == [{"a": 1234, "b": Decimal("0.5")}]
    assert read('a,b\n1.234,"1,234"\n') == [{"a": Decimal("1.234"), "b": 1234}]
    assert read("a,b\n01/02/2026,25/02/2026\n")[0]["a"] == date(2026, 2, 1)


@pytest.mark.parametrize(
    ("content", "lines", "first"),
    [
        ("姓名,成绩,\n,语文,数学\n甲,90,80\n", [1, 2], {"姓名": "甲", "成绩 语文": 90, "成绩 数学": 80}),
        ("North,,South,\nQ1,Q2,Q1,Q2\n1,2,3,4\n", [1, 2], {"North Q1": 1, "North Q2": 2, "South Q1": 3}),
        ("item,weight\n,kg\ntea,1\nrice,2\n", [1, 2], {"item": "tea", "weight kg": 1}),
        ("Made by ERP, v2\nitem,n\ntea,1\n", [2], {"item": "tea", "n": 1}),
        ("tea,1\nrice,2\n", [], {"column_1": "tea", "column_2": 1}),
        ("Exported,2026-04-01\nitem,n\ntea,1\n", [2], {"item": "tea", "n": 1}),
    ],
)
def test_an_unclear_header_is_asked_for(read, refused, content, lines, first):
    with refused("ambiguous", "line 1.*header_lines"):
        read(content)
    assert read(header_lines=lines)[0].items() >= first.items()


def test_every_column_gets_a_name_of_its_own(read):
    assert read(",a,a,a_2\n0,1,2,3\n") == [{"column_1": 0, "a": 1, "a_3": 2, "a_2": 3}]
    assert read("地区,2025,2026\n华东,1,2\n") == [{"地区": "华东", "2025": 1, "2026": 2}]


def test_a_total_that_is_not_the_sum_is_asked_about(read, refused):
    with refused("ambiguous", "line 3.*Total.*totals"):
        read("company,staff\nShell,5\nTotal,7\n")
    assert (len(read(totals="keep")), len(read(totals="drop"))) == (2, 1)


@pytest.mark.parametrize(
    ("content", "code", "said"),
    [
        ("name,n\ntea,1\ngreen, loose,2\nrice,3\n", "ambiguous", "line 3.*quotes"),
        ('name,n\n"tea,1\nrice,3\n', "bad_file", "Line 2"),
        ("\n", "bad_file", "empty"),
        ("<html><table><tr><td>1", "not_table", "HTML"),
        (b"PK\x03\x04 cut short", "bad_file", "damaged"),
    ],
)
def test_a_broken_file_is_named_as_such(read, refused, content, code, said):
    with refused(code, said):
        read(content)


def test_a_workbook_reads_like_the_csv(read, tmp_path):
    rows = [[], [None, "三月订单"], [None, *ROWS[0]], [None, "007", "华东", 1234.5, date(2026, 3, 1)], []]
    rows.append([None, "110101199001011234", "华南", "-5.25", "2026/3/25"])
    workbook(tmp_path / "t", 说明=[["仅供内部使用"], ["金额单位为元"]], 订单=rows, 空=[])
    assert read() == ROWS


def test_a_workbooks_cells_are_what_excel_shows(read, tmp_path):
    rows = [
        ["地区", "n", "id", "ok"],
        ["华东", 0.1 + 0.2, 110101199001011234, True],
        [None, "#N/A", 7, False],
    ]
    book = workbook(tmp_path / "t", a=rows)
    book.active.merge_cells("A2:A3")
    book.save(tmp_path / "t")
    assert read() == [
        {"地区": "华东", "n": Decimal("0.3"), "id": "1.10101199001011E+17", "ok": True},
        {"地区": "华东", "n": None, "id": "7", "ok": False},
    ]


def test_a_formula_that_was_never_calculated_does_not_pass_for_an_empty_cell(read, tmp_path, refused):
    workbook(tmp_path / "t", a=[["a", "b"], [1, "=A2*2"]])
    with refused("bad_file", "B2.*save it"):
        read()


def test_a_formula_saved_as_zero_is_refused_only_on_its_own_sheet(read, tmp_path, refused):
    with xlsxwriter.Workbook(tmp_path / "t") as book:
        for name, result in (("stale", 0), ("calculated", 10)):
            sheet = book.add_worksheet(name)
            sheet.write_column(0, 0, ["a", 5])
            sheet.write("B1", "b")
            sheet.write_formula("B2", "=A2*2", value=result)
    with refused("bad_file", "B2.*save it"):
        read(sheet="stale")
    assert read(sheet="calculated") == [{"a": 5, "b": 10}]


def test_a_merged_amount_counts_once(read, tmp_path):
    rows = [["order", "freight", "n"], ["007", "100元", "1"], ["", "", "5"]]
    book = workbook(tmp_path / "t", a=rows)
    book.active.merge_cells("A2:A3")
    book.active.merge_cells("B2:B3")
    book.save(tmp_path / "t")
    expected = [{"order": "007", "freight": 100, "n": 1}, {"order": "007", "freight": None, "n": 5}]
    assert read() == expected and "merged" in read.said
    document = word(tmp_path / "t", rows)
    for cells in (it.cells for it in list(document.tables[0].columns)[:2]):
        cells[1].merge(cells[2])
    document.save(tmp_path / "t")
    assert read() == expected


def test_a_last_row_that_only_starts_like_a_note_is_kept(read):
    assert read("item,v,by\ntea,1,x\nNote: rice,2,\n")[-1]["v"] == 2
    assert len(read("item,v\ntea,1\nrice,\n")) == 2


@pytest.mark.parametrize("is_inline", [False, True])
def test_a_price_that_is_struck_out_in_a_workbook_is_left_out(read, tmp_path, is_inline):
    with xlsxwriter.Workbook(tmp_path / "t", {"constant_memory": is_inline}) as book:
        sheet = book.add_worksheet()
        struck = book.add_format({"font_strikeout": True})
        sheet.write_row("AA1", ["item", "price"])
        sheet.write("AA2", "tea")
        sheet.write_rich_string("AB2", struck, "100", "80")
        sheet.write("AA3", "rice")
        sheet.write_rich_string("AB3", "9", book.add_format({"bold": True}), "7", struck)  # as Excel saves it
        sheet.write_row("AA4", ["oil", 5], struck)
    assert [row["price"] for row in read()] == [80, 7, 5]
    assert "left out: line 2, 3." in read.said and "whole are kept: line 4." in read.said
    assert "已略去带删除线的文字：第 2, 3 行。" in read.said_in_chinese


def test_merged_and_struck_out_cells_of_an_ods_file(read, tmp_path):
    def cell(text, more=""):
        return (
            f'<table:table-cell office:value-type="string" {more}><text:p>{text}</text:p></table:table-cell>'
        )

    def table(name, *rows):
        inside = "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
        return f'<table:table table:name="{name}">{inside}</table:table>'

    spaces = ("office", "table", "text", "style")
    content = (
        "<office:document-content "
        + " ".join(f'xmlns:{it}="urn:oasis:names:tc:opendocument:xmlns:{it}:1.0"' for it in spaces)
        + '><style:style style:name="T1"><style:text-properties style:text-line-through-type="single"/>'
        + "</style:style><office:body><office:spreadsheet>"
        + table("notes", cell("x", 'table:number-rows-spanned="2"'))
        + table(
            "prices",
            cell("kind") + cell("price"),
            cell("茶", 'table:number-rows-spanned="2"') + cell("120"),
            "<table:covered-table-cell/>" + cell('<text:span text:style-name="T1">100</text:span>80'),
        )
        + "</office:spreadsheet></office:body></office:document-content>"
    )
    with zipfile.ZipFile(tmp_path / "t", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr("content.xml", content)
    assert read() == [{"kind": "茶", "price": 120}, {"kind": "茶", "price": 80}]


def test_a_price_that_is_struck_out_in_word_is_left_out(read, tmp_path):
    document = word(tmp_path / "t", [["item", "price"], ["tea", "100"]])
    price = document.tables[0].cell(1, 1).paragraphs[0]
    price.runs[0].font.strike = True
    price.add_run("80")
    document.save(tmp_path / "t")
    assert read() == [{"item": "tea", "price": 80}] and "Struck-out" in read.said
    assert "删除线" in read.said_in_chinese


def test_one_of_several_tables_must_be_named(read, tmp_path, refused):
    workbook(tmp_path / "t", 一月=[["a", "b"], [1, 2]], 二月=[["a", "b"], [3, 4]])
    with refused("ambiguous", "一月.*二月.*sheet"):
        read()
    assert read(sheet="二月") == [{"a": 3, "b": 4}]


def test_a_model_gets_the_first_of_several_tables_and_hears_of_the_others(read, tmp_path, refused):
    workbook(tmp_path / "t", 一月=[["a", "b"], [1, 2]], 二月=[["a", "b"], [3, 4], [5, 6]])
    assert read(by_model=True) == [{"a": 1, "b": 2}]
    assert read.said.startswith('This is only "一月", not the whole file.')
    assert '"二月" (3 lines)' in read.said
    workbook(tmp_path / "t", 一月=[["a", "b"], ["x", "01/02/2026"]], 二月=[["a", "b"], [3, 4]])
    with refused("ambiguous", "(?s)2 tables.*date_order"):
        read(by_model=True)


def test_a_model_gets_day_numbers_as_dates_and_is_told(read):
    assert read("日期,金额\n46082,46082\n", by_model=True) == [{"日期": date(2026, 3, 1), "金额": 46082}]
    assert "日期" in read.said and "text_columns" in read.said


@pytest.mark.parametrize("text", ["¥80,000", "￥80,000", "80,000元", "£80,000", "$80,000", "RMB80,000"])
def test_a_currency_settles_the_decimal_mark(read, text):
    assert column(read, text) == [80_000]


def test_chinese_column_names_settle_the_decimal_mark_unless_the_values_differ(read):
    assert read("品名;额度\n茶;80,000\n")[0]["额度"] == 80_000
    assert read("品名;额度\n茶;80,000\n米;1,5\n")[0]["额度"] == 80


@pytest.mark.parametrize("text", ["1,789 €", "R$1,789", "$1.789"])
def test_a_currency_that_is_written_both_ways_settles_nothing(read, refused, text):
    with refused("ambiguous", "decimal_mark"):
        column(read, text)


def test_a_table_in_word_reads_like_the_csv(read, tmp_path):
    word(tmp_path / "t", "# 订单", [line.split(",") for line in CLEAN.split()])
    assert read() == ROWS


def test_a_small_file_that_would_take_all_memory_is_refused(read, tmp_path, refused, monkeypatch):
    book = workbook(tmp_path / "t", a=[["a", "b"]])
    book.active["XFD1048576"] = 1
    book.save(tmp_path / "t")
    with refused("bad_file", "far cells"):
        read()
    monkeypatch.setattr(documents, "MAX_UNPACKED_BYTES", 1000)
    with refused("too_large", "unpacks"):
        read()
    monkeypatch.setattr(tables, "MAX_CELLS", 5)
    with refused("too_large", "cells"):
        read(CLEAN)


@given(
    st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\0")), min_size=1),
    st.sampled_from(",;\t"),
)
def test_any_text_comes_back_from_a_csv(read, texts, separator):
    written = io.StringIO()
    csv.writer(written, delimiter=separator).writerows([["n", "text"], *([1, f"<{it}>"] for it in texts)])
    assert [row["text"] for row in read(written.getvalue())] == [f"<{it}>" for it in texts]


@given(st.text('ab1.,;"\n\r\t/-%(合计 ', max_size=60) | st.binary(max_size=30))
def test_any_content_gives_rows_or_a_message(read, content):
    try:
        assert len({tuple(row) for row in read(content)}) <= 1
    except ToolError as error:
        assert error.code in ("ambiguous", "bad_file", "not_text")


def test_amounts_come_back_from_any_currency_format():
    chance = random.Random(1)
    forms = ["{s}{c}{n}", "{c}{s}{n}", "{s}{n} {c}", "{c} {o}{n}{x}", "{o}{c}{n}{x}", "{o}{n}{x} {c}"]
    for _ in range(2000):
        number = Decimal(chance.randint(-(10**9), 10**9)).scaleb(-2)
        signs = dict(zip("sox", "-()" if number < 0 else [""] * 3, strict=True))
        currency = chance.choice(["$", "HK$", "€", "₹", "CHF", "元", "zł"])
        text = chance.choice(forms).format(n=f"{abs(number):,}", c=currency, **signs)
        assert number_of(text, ".") == number, text


@given(
    st.decimals(-(10**12), 10**12, places=2), st.dates(date(1900, 1, 1)), st.sampled_from(get_args(DateOrder))
)
def test_numbers_and_dates_come_back_from_their_spellings(number, day, order):
    assert number_of(f"{number:,}", ".") == number
    assert number_of(f"{number:,}".translate(str.maketrans(",.", ".,")), ",") == number
    assert (
        date_of("/".join(str({"D": day.day, "M": day.month, "Y": day.year}[it]) for it in order), order)
        == day
    )
