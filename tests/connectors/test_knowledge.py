import asyncio
import shutil

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from hypothesis import given
from hypothesis import strategies as st

from agentreach import ConfigError, ToolContext
from agentreach.connectors.files.documents import Lines
from agentreach.connectors.knowledge import search
from agentreach.connectors.knowledge.passages import passages_of
from agentreach.testing import call
from tests.connectors.office import pdf, word
from tests.support.tasks import endings, told

SERVICES = """# 服务目录

## 支付网关

支付网关 pay-gateway 的负责人是结算组。

## Search

The search service is owned by the platform team. Error 5021 means a stale index.
"""
KEYWORDS = {"keywords_only": True}


@pytest.fixture
def wiki(tmp_path):
    (tmp_path / "wiki").mkdir()
    (tmp_path / "wiki/services.md").write_text(SERVICES, encoding="utf-8")
    (tmp_path / "wiki/假期.txt").write_bytes("员工每年有十天年假，须提前申请。\r\n".encode("gbk"))
    return tmp_path / "wiki"


@pytest.fixture
def library(connect, wiki):
    return lambda routing=KEYWORDS: connect("knowledge", folders=["wiki"], routing=routing)


@pytest.fixture
async def embeddings():
    """An endpoint whose one dimension is time off. It keeps the texts it was sent."""

    async def embed(request):
        await server.ready.wait()
        texts = (await request.json())["input"]
        server.texts += texts
        vectors = [[1.0, 0.0] if "年假" in it or "vacation" in it else [0.0, 1.0] for it in texts]
        return web.json_response({"data": [{"index": n, "embedding": it} for n, it in enumerate(vectors)]})

    app = web.Application()
    app.router.add_post("/embeddings", embed)
    async with TestServer(app) as server:
        server.texts, server.ready = [], asyncio.Event()
        yield server


async def sources(library, question, context=None):
    found = await library.search_knowledge(question, context or ToolContext())
    return [(it["file"], it["place"]) for it in found["passages"]]


async def test_each_kind_of_document_is_found_with_its_place(library, wiki):
    pdf(wiki / "手册.PDF", "封面", "差旅报销须附发票")
    word(wiki / "oncall.docx", "# 值班", "Intro", "# Escalation", [["Severity", "Pager"], ["P1", "ops"]])
    knowledge = await library()
    for question, source in {
        "支付网关的负责人是谁": ("wiki/services.md", "lines 1-5"),
        "who owns search?": ("wiki/services.md", "lines 7-9"),
        "5021": ("wiki/services.md", "lines 7-9"),
        "年假有几天": ("wiki/假期.txt", "line 1"),
        "怎么报销差旅": ("wiki/手册.PDF", "page 2"),
        "P1 pager": ("wiki/oncall.docx", "paragraphs 3-4"),
    }.items():
        assert (await sources(knowledge, question))[0] == source
    assert await sources(knowledge, "penguins") == []


async def test_only_changed_files_are_read_again_also_after_a_restart(library, wiki, tmp_path):
    async def files_read(knowledge):
        said = []
        await sources(knowledge, "x", ToolContext(progress=said.append))
        return len(said)

    knowledge = await library()
    assert [await files_read(it) for it in (knowledge, knowledge, await library())] == [2, 0, 0]
    (wiki / "services.md").write_text(SERVICES.replace("platform", "walruses"), encoding="utf-8")
    (wiki / "假期.txt").unlink()
    restarted = await library()
    assert await files_read(restarted) == 1
    for each in (knowledge, restarted):
        assert [len(await sources(each, it)) for it in ("walruses", "platform", "年假")] == [1, 0, 0]
    assert "年假".encode() not in (tmp_path / ".reach/knowledge.db").read_bytes()


async def test_what_cannot_be_read_is_named_and_what_is_out_of_reach_is_left(library, wiki, tmp_path):
    (wiki / "cut.docx").write_bytes(b"PK\x03\x04")
    for path in (wiki / ".private.md", wiki / "~$open.docx", tmp_path / "outside.md"):
        path.write_text("walruses")
    (wiki / "link.md").symlink_to(tmp_path / "outside.md")
    found = await (await library()).search_knowledge("walruses", ToolContext())
    assert (found["passages"], found["not_searched"]) == (
        [],
        ['"wiki/cut.docx" is damaged or cut short. Get it again.'],
    )


async def test_documents_of_a_kind_that_is_not_read_are_named(library, wiki):
    for name in ("报销制度.doc", "logo.png"):
        (wiki / name).write_text("walruses")
    found = await (await library()).search_knowledge("walruses", ToolContext())
    assert found["not_searched"] == ['Of a kind that is not read (1): "wiki/报销制度.doc"']


async def test_keywords_answer_until_the_passages_are_embedded_once(
    library, embeddings, tmp_path, monkeypatch
):
    routing = {"base_url": str(embeddings.make_url("")), "model": "m", "cache": tmp_path / "cache"}
    knowledge = await library(routing)
    with monkeypatch.context() as patch:
        patch.setattr(search, "MEANING_SECONDS", 0)
        found = await knowledge.search_knowledge("年假", ToolContext())
    assert (found["searched_by"], len(found["passages"])) == ("keywords", 1)
    embeddings.ready.set()
    for each in (knowledge, await library(routing)):
        assert (await sources(each, "vacation"))[0] == ("wiki/假期.txt", "line 1")
    assert sum("十天" in text for text in embeddings.texts) == 1


async def test_keywords_alone_answer_where_no_model_can_be_loaded(library, tmp_path):
    (tmp_path / "model").mkdir()
    knowledge = await library({"model": str(tmp_path / "model"), "cache": tmp_path / "cache"})
    found = await knowledge.search_knowledge("年假", ToolContext())
    assert (found["searched_by"], [it["file"] for it in found["passages"]]) == ("keywords", ["wiki/假期.txt"])


async def test_check_counts_documents_and_changes_nothing(library, wiki, tmp_path, refused):
    knowledge = await library()
    assert await knowledge.connector.check() == "documents to search: 2"
    assert not (tmp_path / ".reach").exists()
    shutil.rmtree(wiki)
    with pytest.raises(ConfigError, match="Create it"):
        await knowledge.connector.check()
    with refused("not_found", "Create it"):
        await sources(knowledge, "年假")


def test_a_passage_from_inside_a_table_has_its_header():
    lines = ["| service | owner |", *(f"| service-{n} | team-{n} |" for n in range(99))]
    passages = list(passages_of(Lines("line", list(enumerate(lines, 1)))))
    assert len(passages) > 1 and all(it.text.startswith("| service | owner |\n| service-") for it in passages)


@given(
    st.lists(
        st.lists(st.sampled_from(["word ", "句子。", "长" * 90, "x" * 150, "# "]), max_size=9).map("".join)
    )
)
def test_passages_are_short_and_lose_nothing(lines):
    passages = list(passages_of(Lines("line", list(enumerate(lines, 1)))))
    assert all(len(it.text.rstrip("x#word").encode()) <= 610 for it in passages)
    assert "".join("".join(it.text for it in passages).split()) == "".join("".join(lines).split())


async def test_a_services_owner_comes_from_the_documents_and_its_state_from_monitoring(open_reach, wiki):
    async def status(request):
        return web.json_response({"service": request.match_info["service"], "p99_ms": 840})

    app = web.Application()
    app.router.add_get("/status/{service}", status)
    async with TestServer(app) as monitor:
        script = [
            call("search_knowledge", question="支付网关 负责人"),
            call("http_request", url=str(monitor.make_url("/status/pay-gateway"))),
            "支付网关由结算组负责（wiki/services.md, lines 1-5），p99 为 840 毫秒。",
        ]
        connectors = {
            "wiki": {"type": "knowledge", "folders": ["wiki"], "routing": KEYWORDS},
            "monitor": {"type": "http", "hosts": [f"127.0.0.1:{monitor.port}"]},
        }
        reach = await open_reach(script, connectors=connectors)
        task = await reach.run("支付网关是谁负责的？现在状态如何？")
    assert (task.status, task.unverified) == ("success", [])
    assert endings(task) == [("search_knowledge", "success"), ("http_request", "success")]
    assert told(reach)[0]["data"]["passages"][0] == {
        "file": "wiki/services.md",
        "place": "lines 1-5",
        "section": "服务目录 > 支付网关",
        "text": "# 服务目录\n## 支付网关\n支付网关 pay-gateway 的负责人是结算组。",
    }


def test_no_passage_ends_inside_a_long_token():
    token = "eyJhbGciOi." * 70  # half of one would escape scrubbing
    assert any(token in it.text for it in passages_of(Lines("line", [(1, f"令牌：{token} 勿传")])))
