"""What is timed. Each feature makes its input for a size, and gives the arguments of its call."""

import secrets
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.connectors import samples

Arguments = Callable[[], dict[str, Any]]  # for each run anew


class Feature(NamedTuple):
    tool: str
    about: str
    size: int
    unit: str
    prepare: Callable[[int], Arguments]
    takes_rows: bool = False  # from a query of that many, whose handle is `rows`


def connectors(site: str, smtp_port: int) -> dict[str, Any]:
    unasked = {"risk": "L1"}
    return {
        "shop": {"type": "sql", "url": "sqlite:///shop.db", "allow_changes": True}
        | {"tools": {"submit_db_change": unasked}},
        "out": {"type": "export"},
        "docs": {"type": "files", "folders": ["docs"]},
        "wiki": {"type": "knowledge", "folders": ["wiki"], "routing": {"keywords_only": True}},
        "api": {"type": "http", "hosts": [site], "tools": {"http_write": unasked}}
        | {"headers": {"Authorization": f"Bearer {secrets.token_hex()}"}},  # so that results are scrubbed
        "news": {"type": "web", "hosts": [site]},
        "mail": {"type": "email", "host": "127.0.0.1", "port": smtp_port, "sender": "reach@example.com"},
        "group": {"type": "chat", "url": f"{site}/robot/send?access_token={secrets.token_hex()}"},
        "server": {"type": "mcp", "url": f"{site}/mcp", "trusted": True},
        "ops": {"type": "shell", "folder": "docs", "commands": {"show_file": _SHOW_FILE}},
    }


_SHOW_FILE = {
    "description": "Show a file.",
    "run": ["cat", "{path}"],
    "risk": "L0",
    "arguments": {"path": {"type": "path", "description": "The file."}},
}


def features(folder: Path, site: str) -> list[Feature]:
    def given(make: Callable[[int], dict[str, Any]]) -> Callable[[int], Arguments]:
        return lambda size: make(size).copy

    def file(
        write: Callable[[Path, int], None], key: str = "path", **more: Any
    ) -> Callable[[int], Arguments]:
        def arguments(size: int) -> dict[str, Any]:
            if not (path := folder / "docs" / f"{write.__name__}-{size}").exists():
                write(path, size)
            return {key: path.name if key == "path" else [path.name], **more}

        return given(arguments)

    def text(size: int) -> str:
        return "\n".join(samples.sentences(size * 10))

    def new_file(size: int) -> Arguments:
        content = text(size)
        return lambda: {"path": f"{secrets.token_hex(4)}.txt", "content": content}

    def wiki(*, edited: int) -> Callable[[int], Arguments]:
        def prepare(size: int) -> Arguments:
            for old in (folder / "wiki").rglob("*.md"):
                old.unlink()
            samples.documents(folder / "wiki", size)

            def arguments() -> dict[str, Any]:
                samples.documents(folder / "wiki", min(edited, size))
                return {"question": "退款 审批 gateway timeout"}

            return arguments

        return prepare

    def tiny_files(path: Path, size: int) -> None:
        samples.documents(path, size, 0)

    query = given(lambda size: {"sql": f"SELECT * FROM orders LIMIT {size}"})
    change = given(lambda size: {"sql": f"UPDATE orders SET quantity = quantity + 1 WHERE id <= {size}"})
    post = given(lambda size: {"method": "POST", "url": site, "body": samples.orders(size)})
    letter = {"to": "ops@example.com", "subject": "日报", "body": "见附件"}
    return [
        Feature("run_sql_query", "SQLite", 2000, "rows", query),
        Feature("submit_db_change", "", 10, "rows", change),
        Feature("export_to_excel", "", 2000, "rows", query, takes_rows=True),
        Feature("export_to_csv", "", 2000, "rows", query, takes_rows=True),
        Feature("read_table", "GBK CSV", 2000, "rows", file(samples.gbk_csv)),
        Feature("read_table", "xlsx", 1000, "rows", file(samples.workbook)),
        Feature("read_file", "text", 100, "KB", file(samples.log)),
        Feature("read_file", "PDF", 10, "pages", file(samples.pdf)),
        Feature("read_file", "docx", 200, "paragraphs", file(samples.word)),
        Feature("list_files", "by name", 300, "files", file(tiny_files, pattern="*.md")),
        Feature("search_file", "", 5000, "KB", file(samples.log, text="error")),
        Feature("read_file_tail", "", 5000, "KB", file(samples.log)),
        Feature("create_archive", "", 1000, "KB", file(samples.log, "files")),
        Feature("write_file", "", 10, "KB", new_file),
        Feature("search_knowledge", "all new, keywords", 100, "documents", wiki(edited=10**6)),
        Feature("search_knowledge", "one edited", 100, "documents", wiki(edited=1)),
        Feature("search_knowledge", "none edited", 100, "documents", wiki(edited=0)),
        Feature("http_request", "", 200, "rows", given(lambda size: {"url": f"{site}/orders/{size}"})),
        Feature("http_write", "", 20, "rows", post),
        Feature("read_web_page", "", 100, "KB", given(lambda size: {"url": f"{site}/page/{size}"})),
        Feature("send_email", "attachment", 500, "KB", file(samples.log, "attachments", **letter)),
        Feature("send_chat_message", "", 3, "KB", given(lambda size: {"text": text(size)})),
        Feature("list_orders", "from an MCP server", 200, "rows", given(lambda size: {"count": size})),
        Feature("show_file", "a shell command", 50, "KB", file(samples.log)),
    ]
