import asyncio
import os
import re
import sys

from agentreach import Tool
from tests.server.deployment import ADMIN_TOKEN
from tests.support.tasks import recorder

EXAMPLES = os.environ.get("FUZZ_EXAMPLES", "5")  # for each route; raise it for a long run


async def test_the_page_loads_nothing_from_other_hosts(serve):
    api = await serve()
    page = await api.stranger.get("/docs")
    assert "//" not in page.text
    assert page.headers["content-security-policy"].startswith("default-src 'self'")
    addresses = re.findall(r"""(?:src=|href=|url: )["']([^"']+)""", page.text)
    assert [(await api.stranger.get(page.url.join(it))).status_code for it in addresses] == [200] * 4


async def test_schemathesis_finds_no_server_error_and_no_answer_unlike_the_document(serve, tmp_path):
    rows = Tool(name="query_orders", handler=lambda **given: [{"id": 1, "given": given}], risk="L0")
    api = await serve(
        ["Hello."],
        [rows, recorder("delete", "L2")[0], recorder(undo=lambda: None)[0]],
        live=True,
        routing={"keywords_only": True},
    )
    # Real ids, mixed in with the made-up ones, take it past the 404s.
    ended, sent = await api.admin.call("query_orders"), await api.admin.call("send")
    waits = [(await api.admin.call("delete", {"id": number}))["waits"][0]["id"] for number in range(3)]
    await api.admin.post("/agent/sequences", json={"name": "daily", "task_id": ended["task_id"]})
    wanted = {
        "tool": "send",
        "trigger": "daily",
        "until": "2100-01-01T00:00:00Z",
        "bounds": {"a": {"max": 1}},
    }
    known = {
        "path.task_id": [ended["task_id"], sent["task_id"], await api.admin.submit()],
        "path.handle": ["r1"],
        "path.wait_id": waits,
        "path.name": ["daily", "delete"],
        "path.grant_id": [(await api.admin.post("/agent/grants", json=wanted)).json()["id"]],
        "path.memory_id": [(await api.reach.memory.add("operator", "Brief")).id],
        "body.task_id": [sent["task_id"]],
        "body.tool": ["query_orders", "send", "delete"],
        "body.steps[*].tool_name": ["query_orders", "send"],
        "body.decision": ["approve", "approve_part", "deny"],
    }
    lines = [f"dictionaries.d{n}.values = {values!r}" for n, values in enumerate(known.values())]
    lines += [
        f'parameters."{name}" = {{ dictionary = "d{n}", probability = 0.7 }}' for n, name in enumerate(known)
    ]
    (tmp_path / "schemathesis.toml").write_text("\n".join(lines))
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "schemathesis.cli", "run", f"{api.url}/openapi.json"),
        *("--header", f"Authorization: Bearer {ADMIN_TOKEN}", "--seed", "1", "--max-examples", EXAMPLES),
        *(
            "--checks",
            "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance",
        ),
        *("--phases", os.environ.get("FUZZ_PHASES", "examples,fuzzing"), "--suppress-health-check", "all"),
        *("--exclude-path-regex", "/events$", "--generation-database", "none"),  # a waiting task's never ends
        cwd=tmp_path,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
    )
    report = (await process.stdout.read()).decode()
    print(report)
    assert await process.wait() == 0
    assert int(re.search(r"(\d+) generated", report)[1]) > 100
