import gzip
import tracemalloc
import zipfile

import pytest
from docx.opc.constants import CONTENT_TYPE, RELATIONSHIP_TYPE
from docx.opc.packuri import PackURI
from docx.opc.part import Part
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from hypothesis import given
from hypothesis import strategies as st

from agentreach import File, ToolContext, ToolError, tool
from agentreach.connectors.files import logs
from agentreach.testing import call
from tests.connectors.office import pdf, word, workbook
from tests.support.tasks import endings

LOG = "INFO start\r\n[ERROR] 支付超时\r\n  at pay.py\r\nINFO e\r\n[error] disk\r\nINFO end"


@pytest.fixture
async def files(connect):
    return await connect("files", folders=["."])


def search(files, text, **options):
    found = files.search_file("log", text, ToolContext(), **options)
    return found["matching_lines"], [(it["line"], it["text"]) for it in found["last_matches"]]


def test_a_pdf_is_read_by_page_and_a_scan_is_named(files, tmp_path, refused):
    pdf(tmp_path / "a", "采购合同", "", "Total 1200")
    assert files.read_file(File(tmp_path / "a"), ToolContext()) == (
        "[page 1]\n采购合同\n\n[page 2]\n(no text on this page)\n\n[page 3]\nTotal 1200"
    )
    pdf(tmp_path / "a", "")
    with refused("not_text", "OCR"):
        files.read_file(File(tmp_path / "a"), ToolContext())
    (tmp_path / "a").write_bytes(b"%PDF-1.4 cut short")
    with refused("bad_file", "Save it again"):
        files.read_file(File(tmp_path / "a"), ToolContext())


def test_a_word_file_is_read_in_order_with_its_tracked_changes_accepted(files, tmp_path):
    document = word(tmp_path / "a", "# 合同", [["品名", "数量"], ["龙井", "5"]], "期限")
    for change in (
        "<w:del {}><w:r><w:delText>30</w:delText></w:r></w:del>",
        "<w:ins {}><w:r><w:t>60 天</w:t></w:r></w:ins>",
    ):
        document.paragraphs[-1]._p.append(parse_xml(change.format(nsdecls("w"))))
    document.save(tmp_path / "a")
    text = files.read_file(File(tmp_path / "a"), ToolContext())
    assert text == "# 合同\n\n| 品名 | 数量 |\n| 龙井 | 5 |\n\n期限60 天"


def test_a_word_files_footnotes_follow_its_text(files, tmp_path):
    document = word(tmp_path / "a", "单价 5 元")
    notes = (
        f'<w:footnotes {nsdecls("w")}><w:footnote w:type="separator" w:id="0"><w:p/></w:footnote>'
        '<w:footnote w:id="1"><w:p><w:r><w:t>不含税</w:t></w:r></w:p></w:footnote></w:footnotes>'
    )
    part = Part(PackURI("/word/footnotes.xml"), CONTENT_TYPE.WML_FOOTNOTES, notes.encode())
    document.part.relate_to(part, RELATIONSHIP_TYPE.FOOTNOTES)
    document.save(tmp_path / "a")
    assert files.read_file(File(tmp_path / "a"), ToolContext()) == "单价 5 元\n\nNote: 不含税"


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\ufeff"), max_size=9))
def test_utf8_is_never_taken_for_another_encoding(files, tmp_path, text):
    (tmp_path / "a").write_bytes(text.encode())
    try:
        assert files.read_file(File(tmp_path / "a"), ToolContext()) == text
    except ToolError as error:  # its bytes are also Chinese in GBK
        assert error.code == "ambiguous" and text.encode().decode("gb2312")


def test_a_workbook_is_sent_to_the_tool_for_tables(files, tmp_path, refused):
    workbook(tmp_path / "a", a=[])
    with refused("not_text", "read_table"):
        files.read_file(File(tmp_path / "a"), ToolContext())


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_search_counts_every_match_and_shows_the_last(files, tmp_path, pack):
    (tmp_path / "log").write_bytes(pack(LOG.encode("utf-8-sig")))
    assert search(files, "[error]") == (2, [(2, "[ERROR] 支付超时"), (5, "[error] disk")])
    assert search(files, "[error]", limit=1) == (2, [(5, "[error] disk")])
    assert search(files, "超时", lines_after=1) == (1, [(2, "[ERROR] 支付超时\n  at pay.py")])
    assert search(files, r"^info (start|end)$", regex=True) == (2, [(1, "INFO start"), (6, "INFO end")])


@given(st.lists(st.text("ab区", max_size=5), max_size=12), st.integers(1, 9), st.integers(0, 3))
def test_a_search_gives_the_same_wherever_its_chunks_end(files, tmp_path, monkeypatch, lines, size, after):
    monkeypatch.setattr(logs, "CHUNK_CHARACTERS", size)
    (tmp_path / "log").write_bytes("".join(f"{line}\n" for line in lines).encode())
    wanted = [(at + 1, "\n".join(lines[at : at + 1 + after])) for at, it in enumerate(lines) if "a" in it]
    assert search(files, "a", lines_after=after, limit=3) == (len(wanted), wanted[-3:])


def test_digits_that_word_sets_apart_do_not_run_together(files, tmp_path):
    document = word(tmp_path / "t")
    document.styles.add_style("Old", 2).font.double_strike = True
    price = document.add_paragraph("Price: ")
    price.add_run("1", "Old")
    price.add_run("00").font.strike = True
    price.add_run("7").font.hidden = True
    price._p.append(parse_xml(f"<w:del {nsdecls('w')}><w:r><w:delText>90</w:delText></w:r></w:del>"))
    price.add_run("80").font.strike = False
    document.add_paragraph("10").add_run("6").font.superscript = True
    half = "<m:f><m:num><m:r><m:t>1</m:t></m:r></m:num><m:den><m:r><m:t>2</m:t></m:r></m:den></m:f>"
    document.add_paragraph("Fee = ")._p.append(parse_xml(f"<m:oMath {nsdecls('m')}>{half}</m:oMath>"))
    document.save(tmp_path / "t")
    text = files.read_file(File(tmp_path / "t"), ToolContext())
    assert text == "Price: ~~100~~80\n\n10^6\n\nFee = (1)/(2)"


def test_no_pattern_can_stall_a_search(files, tmp_path, refused):
    (tmp_path / "log").write_text("a" * 100_000 + "! found " + "b " * 9000)
    assert search(files, "(a+)+$", regex=True) == (0, [])
    ((_, shown),) = search(files, "found")[1]
    assert "found" in shown and len(shown) <= 2001
    with refused("param_error", "regular expression"):
        search(files, "(", regex=True)


@pytest.mark.parametrize("encoding", ["gb18030", "utf-16"])
def test_a_log_in_another_encoding_reads_like_any_other(files, tmp_path, encoding):
    (tmp_path / "log").write_bytes(LOG.encode(encoding))
    assert search(files, "超时") == (1, [(2, "[ERROR] 支付超时")])
    assert files.read_file_tail("log", ToolContext(), 99) == LOG.replace("\r", "")


def test_a_log_that_turns_to_gbk_late_never_seems_to_hold_no_match(files, tmp_path, refused):
    (tmp_path / "log").write_bytes(b"INFO start\n" * 7000 + LOG.encode("gbk"))
    with refused("not_text", "gb18030"):
        search(files, "超时")
    assert search(files, "超时", encoding="gb18030")[0] == 1


def test_a_large_log_is_searched_and_tailed_in_little_memory(files, tmp_path, monkeypatch):
    monkeypatch.setattr(logs, "CHUNK_CHARACTERS", 50_000)
    monkeypatch.setattr(logs, "TAIL_BYTES", 50_000)
    (tmp_path / "log").write_bytes("INFO 正常\n".encode() * 500_000 + b"ERROR last\n")
    files.read_file_tail("log", ToolContext()), search(files, "x")  # imports
    tracemalloc.start()
    assert search(files, "error") == (1, [(500_001, "ERROR last")])
    assert files.read_file_tail("log", ToolContext(), 2) == "INFO 正常\nERROR last"
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2_000_000


async def test_three_logs_become_one_archive_that_another_tool_takes(open_reach, tmp_path):
    names = ["logs/web/app.log", "logs/job/app.log", "logs/支付.log"]
    for name in names:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(name * 999, encoding="utf-8")
    posted = {}

    def post(file: File) -> None:
        with zipfile.ZipFile(file.path) as archive:
            posted[file.name] = {name: archive.read(name).decode() for name in archive.namelist()}

    script = [call("create_archive", files=names, filename="日志"), call("post", file="$r1"), "Done."]
    connectors = {"logs": {"type": "files", "folders": ["logs"]}}
    reach = await open_reach(script, [tool(post, risk="L1")], connectors=connectors)
    task = await reach.run("Compress the three logs and post them.")
    assert endings(task) == [("create_archive", "success"), ("post", "success")]
    assert posted == {
        "日志.zip": dict(
            zip(["web/app.log", "job/app.log", "支付.log"], (it * 999 for it in names), strict=True)
        )
    }


async def test_one_connectors_tools_cannot_read_anothers_folder(open_reach, tmp_path):
    for team in ("hr", "ops"):
        (tmp_path / team).mkdir()
    (tmp_path / "hr/pay.csv").write_text("role,pay\nbuyer,1\n")
    reach = await open_reach(connectors={it: {"type": "files", "folders": [it]} for it in ("hr", "ops")})
    assert (await reach.call("hr_read_table", {"path": "hr/pay.csv"})).outcome.data == [
        {"role": "buyer", "pay": 1}
    ]
    for name, arguments in {
        "ops_read_table": {"path": "hr/pay.csv"},
        "ops_read_file": {"path": "hr/pay.csv"},
        "ops_create_archive": {"files": ["hr/pay.csv"]},
    }.items():
        assert (await reach.call(name, arguments)).outcome.code == "path_denied"
