import hashlib
import os
import shutil

import pytest

from agentreach import ConfigError, File, Folders, Principal, Table, ToolContext, tool
from agentreach.connectors import files as files_module
from agentreach.connectors.common import saving
from agentreach.testing import call


@pytest.fixture
def docs(tmp_path):
    (tmp_path / "docs/logs").mkdir(parents=True)
    (tmp_path / "docs/周报.txt").write_text("第一行\n第二行\n", encoding="utf-8")
    (tmp_path / "docs/logs/App.LOG").write_text("started")
    (tmp_path / "docs/.env").write_text("hidden")
    (tmp_path / "outside.txt").write_text("outside")
    (tmp_path / "docs/link.txt").symlink_to(tmp_path / "outside.txt")
    (tmp_path / "docs/up").symlink_to(tmp_path)
    os.mkfifo(tmp_path / "docs/pipe")
    return tmp_path / "docs"


@pytest.fixture
async def files(connect, docs):
    return await connect("files", folders=["docs"])


def read(files, path, encoding=None):
    located = Folders(files.connector.folders).locate(path)  # as the runtime does for a File
    return files.read_file(File(located), ToolContext(), encoding)


def listed(files, **arguments):
    return [row["path"] for row in files.list_files(ToolContext(), **arguments)]


def test_only_overwriting_is_sensitive(files, docs):
    tools = [files.read_file, files.list_files, files.write_file, files.overwrite_file]
    assert [tool.risk for tool in tools] == ["L0", "L0", "L1", "L2"]
    assert files.connector.shared_folders() == [docs]


def test_a_listing_holds_just_what_can_be_reached(files):
    assert listed(files) == ["docs/logs", "docs/周报.txt"]
    assert listed(files, path="logs") == listed(files, pattern="*.log") == ["docs/logs/App.LOG"]
    assert listed(files, pattern="周报") == ["docs/周报.txt"]
    assert listed(files, pattern="outside") == []


async def test_listed_paths_read_back_even_when_folders_share_a_name(connect, tmp_path):
    for team in "ab":
        (tmp_path / team / "docs").mkdir(parents=True)
        (tmp_path / team / "docs/plan.txt").write_text(team)
    files = await connect("files", folders=["a/docs", "b/docs"])
    assert [read(files, path) for path in listed(files)] == ["a", "b"]


@pytest.mark.parametrize(
    "path", ["../outside.txt", "{tmp}/outside.txt", "link.txt", "up/outside.txt", ".env"]
)
def test_every_tool_is_confined(files, tmp_path, refused, path):
    path = path.format(tmp=tmp_path)
    for attempt in (
        lambda: read(files, path),
        lambda: listed(files, path=path),
        lambda: files.search_file(path, "x", ToolContext()),
        lambda: files.read_file_tail(path, ToolContext()),
        lambda: files.write_file(path, "x"),
        lambda: files.overwrite_file(path, "x"),
        lambda: files.overwrite_file.preview(path, "x"),
    ):
        with refused("path_denied"):
            attempt()
    assert (tmp_path / "outside.txt").read_text() == "outside"


@pytest.mark.parametrize("path", ["pipe", "logs", "missing.txt"])
def test_only_regular_files_are_read_or_replaced(files, refused, path):
    with refused("not_found"):
        read(files, path)
    with refused("not_found"):
        files.overwrite_file(path, "x")


def test_text_is_read_exactly_in_any_usual_encoding(files, docs, refused):
    (docs / "bom.txt").write_bytes("华东\r\n".encode("utf-8-sig"))
    assert read(files, "bom.txt") == "华东\r\n"
    for encoding in ("gb18030", "utf-16"):
        (docs / "other.txt").write_bytes("订单明细".encode(encoding))
        assert read(files, "other.txt") == read(files, "other.txt", encoding) == "订单明细"
        with refused("not_text", encoding):
            read(files, "other.txt", "utf-8")
    (docs / "image.png").write_bytes(b"\x89PNG\r\n\x1a\n" + bytes(range(256)))
    assert read(files, "image.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "gb18030", "utf-16"])
def test_an_overwritten_file_keeps_its_encoding_and_its_preview_is_legible(files, docs, encoding):
    (docs / "stock.csv").write_bytes(old := "商品,数量\n螺丝,5\n".encode(encoding))
    change = {"path": "stock.csv", "content": "商品,数量\n螺丝,9\n"}
    assert files.overwrite_file.preview(**change)["before"] == "螺丝,5\n"
    result = files.overwrite_file(**change)
    assert (docs / "stock.csv").read_bytes() == change["content"].encode(encoding)
    assert files.overwrite_file.reconcile(**change)
    files.overwrite_file.undo(**change, result=result)
    assert (docs / "stock.csv").read_bytes() == old


def test_a_document_is_not_overwritten_with_text(files, docs, refused):
    (docs / "contract.pdf").write_bytes(b"%PDF-1.4")
    with refused("not_text"):
        files.overwrite_file("contract.pdf", "the edited text")


def test_sizes_past_the_limits_are_refused(files, docs, refused, monkeypatch):
    os.truncate(docs / "周报.txt", files_module.MAX_TEXT_BYTES + 1)
    with refused("too_large", "20 MB"):
        read(files, "周报.txt")
    with refused("too_large"):
        files.write_file("big.txt", "x" * (files_module.MAX_TEXT_BYTES + 1))
    monkeypatch.setattr(files_module, "MAX_LISTED", 1)
    with refused("too_large"):
        listed(files)


def test_a_new_file_can_be_reconciled_and_undone(files, docs):
    write = files.write_file
    assert write.reconcile("新/a.txt", "内容") is False
    assert write("新/a.txt", "内容") == {"path": "docs/新/a.txt", "bytes": 6}
    assert write.reconcile("新/a.txt", "内容") is True
    assert write.reconcile("新/a.txt", "other") is None
    write.undo("新/a.txt", "内容")
    assert not list((docs / "新").iterdir())


def test_writing_never_replaces(files, docs, refused):
    with refused("file_exists", "overwrite_file"):
        files.write_file("周报.txt", "x")
    with refused("disk_error"):
        files.write_file("周报.txt/under.txt", "x")
    with refused("file_exists"), saving(docs / "raced.txt", replace=False) as draft:
        draft.write_text("ours")
        (docs / "raced.txt").write_text("theirs")
    assert (docs / "raced.txt").read_text() == "theirs"


def test_an_overwrite_is_previewed_and_can_be_undone(files, docs):
    (docs / "周报.txt").chmod(0o600)
    overwrite, new = files.overwrite_file, "第一行\n改过\n"
    preview = overwrite.preview("周报.txt", new)
    assert (preview["from_line"], preview["before"], preview["after"]) == (2, "第二行\n", "改过\n")
    result = overwrite("周报.txt", new)
    assert read(files, "周报.txt") == new
    assert {(docs / name).stat().st_mode & 0o777 for name in ("周报.txt", result["old_version"])} == {0o600}
    overwrite.undo("周报.txt", new, result)
    assert read(files, "周报.txt") == "第一行\n第二行\n"


def test_undo_leaves_later_edits_alone(files, docs, refused):
    files.write_file("a.txt", "one")
    result = files.overwrite_file("a.txt", "two")
    (docs / "a.txt").write_text("edited")
    with refused("file_changed"):
        files.overwrite_file.undo("a.txt", "two", result)
    with refused("file_changed"):
        files.write_file.undo("a.txt", "one")
    assert read(files, "a.txt") == "edited"


@pytest.mark.parametrize("call", ["write_file('new.txt'", "overwrite_file('logs/App.LOG'"])
def test_a_disk_that_refuses_half_way_leaves_no_partial_file(docs, on_full_disk, call):
    setup = "from agentreach.connectors.files import FilesConnector"
    assert on_full_disk(setup, f"FilesConnector(folders=['docs']).{call}, 'x' * 99999)") == "disk_error"
    assert (docs / "logs/App.LOG").read_text() == "started"
    assert not (docs / "new.txt").exists() and not list(docs.glob("**/.*.partial"))


async def test_check_names_a_missing_folder(files, docs):
    assert str(docs) in await files.connector.check()
    shutil.rmtree(docs)
    with pytest.raises(ConfigError, match="Create it"):
        await files.connector.check()


async def test_another_tool_is_no_way_into_the_folders_of_a_connector_that_the_caller_may_not_read(
    open_reach, docs
):
    @tool(risk="L0")
    def attach(file: File) -> int:
        return len(file.read_bytes())

    files = {"type": "files", "folders": ["docs"], "prefix": "hr_"}
    reach = await open_reach(
        tools=[attach], connectors={"hr": files}, overrides={"hr_read_file": {"roles": ["hr"]}}
    )
    codes = [
        (
            await reach.call("attach", {"file": "docs/周报.txt"}, principal=Principal("clerk", roles))
        ).outcome.code
        for roles in ((), ("hr",))
    ]
    assert codes == ["path_denied", "ok"]


@pytest.fixture
async def drive(open_reach, docs):
    """Runs calls in one task, after one that gives a table as $r1."""

    @tool(risk="L0")
    def stock() -> list[dict]:
        return [{"商品": "螺丝", "数量": 5}, {"商品": "=1+1", "数量": 9}]

    async def drive(*calls):
        connectors = {"drive": {"type": "files", "folders": ["docs"]}, "export": {"type": "export"}}
        reach = await open_reach([call("stock"), *calls, "好。"], [stock], connectors=connectors)
        await reach.run("存到共享盘")

    return drive


async def test_a_table_and_an_export_are_saved_by_handle(drive, files, docs):
    await drive(
        call("export_to_excel", rows="$r1"),
        call("write_file", path="docs/仓储/copy.xlsx", file="$r2", content=""),
        call("write_file", path="docs/仓储/rows.xlsx", rows="$r1"),
        call("write_file", path="docs/仓储/rows.csv", rows="$r1"),
    )
    for name in ("copy.xlsx", "rows.xlsx"):
        table = files.read_table(File(docs / "仓储" / name), ToolContext())
        assert list(table) == [{"商品": "螺丝", "数量": 5}, {"商品": "=1+1", "数量": 9}]
    assert (docs / "仓储/rows.csv").read_text("utf-8-sig").splitlines() == ["商品,数量", "螺丝,5", "'=1+1,9"]


def test_a_copy_is_reconciled_and_undone_unless_it_was_edited(files, docs, refused):
    write, source = files.write_file, File(docs / "周报.txt")
    source.sha256 = hashlib.sha256(source.read_bytes()).hexdigest()
    assert write.reconcile("copy.txt", file=source) is False
    write("copy.txt", file=source)
    assert write.reconcile("copy.txt", file=source) is True
    write.undo("copy.txt", file=source)
    assert not (docs / "copy.txt").exists()
    result = write("rows.csv", rows=Table([{"a": 1}], ["a"]))
    (docs / "rows.csv").write_text("edited")
    with refused("file_changed"):
        write.undo("rows.csv", result=result)


def test_a_new_file_needs_one_fitting_source(files, docs, refused):
    rows = Table([{"a": 1}], ["a"])
    for path, sources in (
        ("a.csv", {}),
        ("a.csv", {"content": "x", "rows": rows}),
        ("a.pdf", {"rows": rows}),
    ):
        with refused("param_error"):
            files.write_file(path, **sources)
    with refused("file_changed"):
        files.write_file("a.txt", file=File(docs / "周报.txt", sha256="other"))
    with refused("path_denied"):
        files.write_file("a.txt", file=File(docs.parent / "outside.txt"))
    assert not list(docs.glob("a.*"))
