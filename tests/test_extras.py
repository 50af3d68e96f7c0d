"""The default install works alone, and whatever needs an extra says how to install it."""

import json
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from agentreach import File, Tool, extras, tool

PROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
OPTIONAL_MODULES = sorted(
    {name for names in extras._MODULES.values() for name in names.split() if name[0] != "["}
    | {"a2a", "google", "starlette"}
)
BARE_REACH = f"""
import sys
sys.modules.update(dict.fromkeys({OPTIONAL_MODULES}))
from agentreach.cli.main import main
main()
"""

SHOP = """
from agentreach import tool

@tool(risk="L0")
def orders() -> list[dict]:
    return [{"id": n, "金额": n} for n in range(5000)]

@tool(risk="L2")
def refund(amount: int) -> str:
    return f"refunded {amount}"
"""


@pytest.fixture
def bare_reach(tmp_path):
    """Runs `reach` in a process that can import no package of any extra."""

    def run(*words):
        command = [sys.executable, "-c", BARE_REACH, *words]
        return subprocess.run(command, cwd=tmp_path, stdin=subprocess.DEVNULL, capture_output=True, text=True)

    return run


def many_tools(count):
    return [Tool(name=f"tool_{n}", description=f"Does job {n}.", handler=lambda: 1) for n in range(count)]


def test_the_table_of_extras_agrees_with_the_package():
    declared = {
        extra: set(re.findall(r"\w+", "".join(re.findall(r"agent-reach-runtime\[(.*?)\]", " ".join(needs)))))
        for extra, needs in PROJECT["optional-dependencies"].items()
        if extra not in ("test", "lint")
    }
    in_all = declared.pop("all")
    assert declared == {extra: set(re.findall(r"\[(\w+)\]", it)) for extra, it in extras._MODULES.items()}
    for _ in declared:
        in_all = in_all.union(*(declared[extra] for extra in in_all))
    assert declared.keys() - in_all == {"browser", "langchain", "local", "openai-agents", "pydantic-ai"}


def test_calls_approvals_and_sql_over_results_need_no_extra(bare_reach, tmp_path):
    (tmp_path / "shop.py").write_text(SHOP, encoding="utf-8")
    (tmp_path / "reach.toml").write_text('modules = ["shop"]')
    assert bare_reach("call", "orders", "--session", "s").returncode == 0
    total = bare_reach("call", "query_result", "sql=SELECT sum(金额) FROM r1", "--session", "s")
    assert "12497500" in total.stdout.replace(",", ""), total.stderr
    waiting = json.loads(bare_reach("call", "refund", "amount=7", "--json").stdout)
    assert "refunded 7" in bare_reach("approve", waiting["waits"][0]["id"]).stdout


def test_a_worker_needs_no_extra(tmp_path):
    (tmp_path / "reach.toml").write_text("")
    command = [sys.executable, "-c", BARE_REACH, "worker"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as worker:
        first_line = worker.stdout.readline()
        worker.terminate()
    assert first_line.startswith("Working on the tasks") and worker.returncode == 0


@pytest.mark.parametrize(
    ("command", "extra"),
    [
        ("serve", "server"),
        ("mcp", "mcp"),
        ("demo --scripted", "demo"),
        ("tools find notes", "embeddings"),
    ],
)
def test_a_command_names_its_extra(bare_reach, tmp_path, command, extra):
    (tmp_path / "reach.toml").write_text("")
    done = bare_reach(*command.split())
    assert done.returncode == 2
    assert extras.install_command(extra) in done.stderr


def test_a_missing_extra_is_named_in_the_language_of_the_locale(bare_reach, tmp_path, monkeypatch):
    monkeypatch.setenv("LANGUAGE", "zh_CN")
    (tmp_path / "reach.toml").write_text("")
    told = bare_reach("serve").stderr.strip()
    assert "HTTP 服务：缺少可选依赖 `server`" in told
    assert told.endswith(extras.install_command("server"))
    (tmp_path / "reach.toml").write_text('connectors.web = { type = "web" }')
    assert "web 连接器：缺少可选依赖 `web`" in bare_reach("tools", "list").stderr
    (tmp_path / "reach.toml").write_text('connectors.sql = { type = "sql", url = "sqlite:///shop.db" }')
    assert "sql 连接器：缺少可选依赖 `sql`" in bare_reach("tools", "list").stderr


def test_csv_is_exported_with_no_extra_and_excel_names_its_own(bare_reach, tmp_path):
    (tmp_path / "reach.toml").write_text('connectors.export = { type = "export" }')
    assert bare_reach("call", "export_to_csv", 'rows=[{"id": 7}]').returncode == 0
    error = json.loads(bare_reach("call", "export_to_excel", 'rows=[{"id": 7}]', "--json").stdout)["error"]
    assert error["code"] == "missing_extra" and error["message"].endswith(extras.install_command("files"))
    assert [file.name for file in (tmp_path / "exports").glob("export*")] == ["export.csv"]


def test_doctor_names_the_extra_of_each_part(bare_reach, tmp_path):
    (tmp_path / "reach.toml").write_text(
        """
        model = "local:"
        store = "postgresql://127.0.0.1:1/none"
        routing.max_listed_tools = 0
        modules = ["shop"]
        sources.orders = { type = "redis", url = "redis://127.0.0.1:1", stream = "orders" }
        credentials.user = { type = "user" }
        credentials.google = { type = "google" }
        credentials.aws = { type = "bedrock", region = "us-east-1" }
        [connectors]
        a2a = { type = "a2a", url = "http://127.0.0.1:1" }
        browser = { type = "browser", hosts = ["shop.test"] }
        email = { type = "email" }
        export = { type = "export" }
        files = { type = "files", folders = ["."] }
        knowledge = { type = "knowledge", folders = ["."] }
        mcp = { type = "mcp" }
        openapi = { type = "openapi" }
        sql = { type = "sql", url = "sqlite:///shop.db" }
        web = { type = "web" }
        """
    )
    (tmp_path / "shop.py").write_text(SHOP, encoding="utf-8")
    details = {it["part"]: it["detail"] for it in json.loads(bare_reach("doctor", "--json").stdout)}
    wanted = {
        "model": "local",
        "store": "postgres",
        "routing": "embeddings",
        "sources.orders": "redis",
        "credentials.user": "vault",
        "credentials.google": "vertex",
        "credentials.aws": "bedrock",
        "connectors.knowledge": "files",
    }
    for name in ("a2a", "browser", "email", "files", "mcp", "openapi", "sql", "web"):
        wanted[f"connectors.{name}"] = name
    for part, extra in wanted.items():
        assert details[part].endswith(extras.install_command(extra)), part
    assert "Excel needs the extra `files`" in details["connectors.export"]
    assert ", ".join(extras._MODULES) in details["extras"]


@pytest.mark.parametrize(
    ("absent", "routing", "extra"),
    [
        ("numpy", {}, "embeddings"),
        ("onnxruntime", {}, "embeddings"),  # and not a ranking by keywords alone
        ("bm25s", {"keywords_only": True}, "search"),
    ],
)
async def test_too_many_tools_to_list_fail_the_task(open_reach, monkeypatch, absent, routing, extra):
    monkeypatch.setitem(sys.modules, absent, None)
    few = await open_reach(["Done."], many_tools(40), routing=routing, app="few")
    assert (await few.run("Do job 3.")).status == "success"
    many = await open_reach(["Done."], many_tools(101), routing=routing, app="many")
    task = await many.run("Do job 3.")
    assert (task.status, task.error["code"]) == ("failed", "missing_extra")
    assert task.error["message"].endswith(extras.install_command(extra))


async def test_keywords_alone_need_no_embedding_model(open_reach, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    reach = await open_reach(["Done."], many_tools(101), routing={"keywords_only": True})
    assert (await reach.run("Do job 3.")).status == "success"


async def test_a_pdf_that_cannot_be_checked_for_credentials_is_withheld(open_reach, monkeypatch, tmp_path):
    @tool(risk="L0")
    def invoice() -> File:
        (path := tmp_path / "invoice.pdf").write_bytes(b"%PDF-1.7\n%%EOF")
        return File(path)

    monkeypatch.setenv("CRM_TOKEN", "a-long-and-secret-token")
    monkeypatch.setitem(sys.modules, "pypdfium2", None)
    reach = await open_reach(None, [invoice], credentials={"crm": {"type": "env", "variable": "CRM_TOKEN"}})
    told = str(await reach.call("invoice"))
    assert "withheld" in told and "needs the extra `files`" in told


@pytest.mark.parametrize(
    ("origin", "installer", "wanted"),
    [
        ({"url": "{folder}", "dir_info": {}}, "pip", ["{path}[web]"]),
        ({"url": "{folder}", "dir_info": {"editable": True}}, "uv", ["-e", "{path}[web]"]),
        ({"url": "{folder}/reach.whl", "archive_info": {}}, "pip", ["{path}/reach.whl[web]"]),
        ({"url": "{folder}/deleted.whl", "archive_info": {}}, "pip", ["agent-reach-runtime[web]==1.2"]),
        (None, "pip", ["agent-reach-runtime[web]==1.2"]),
        ({"url": "https://shop.test/a.whl"}, "pip", ["agent-reach-runtime[web] @ https://shop.test/a.whl"]),
        (
            {"url": "ssh://git@shop.test/a", "vcs_info": {"vcs": "git", "commit_id": "abc"}},
            "pip",
            ["agent-reach-runtime[web] @ git+ssh://git@shop.test/a@abc"],
        ),
        (
            {"url": "file:///srv/a", "vcs_info": {"vcs": "git", "commit_id": "abc"}},
            "pip",
            ["agent-reach-runtime[web] @ git+file://localhost/srv/a@abc"],
        ),
    ],
)
def test_the_command_follows_the_source_of_the_install(tmp_path, monkeypatch, origin, installer, wanted):
    folder = tmp_path / "我的 项目"
    record = folder / "agent_reach_runtime-1.2.dist-info"
    record.mkdir(parents=True)
    (folder / "reach.whl").touch()
    (record / "METADATA").write_text("Name: agent-reach-runtime\nVersion: 1.2\n")
    (record / "INSTALLER").write_text(f"{installer}\n")
    if origin:
        (record / "direct_url.json").write_text(json.dumps(origin).replace("{folder}", folder.as_uri()))
    monkeypatch.syspath_prepend(folder)
    start = {
        "pip": [sys.executable, "-m", "pip", "install"],
        "uv": ["uv", "pip", "install", "--python", sys.executable],
    }
    words = [word.format(path=folder) for word in wanted]
    assert shlex.split(extras.install_command("web")) == start[installer] + words


def test_importing_the_package_loads_no_part_of_it():
    code = "import sys, agentreach as a; print(a.__all__[0], [it for it in sys.modules if 'reach.' in it])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "Agent []\n"
