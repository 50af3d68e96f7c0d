"""Against the protocol's reference servers."""

import json
import shutil
import subprocess
from importlib.util import find_spec

import pytest

from tests.support.tasks import decide


@pytest.mark.skipif(
    not (find_spec("mcp_server_git") and find_spec("mcp_server_time") and shutil.which("git")),
    reason="needs git, and mcp-server-git and mcp-server-time from PyPI",
)
async def test_the_git_and_time_servers(open_reach, tmp_path):

    subprocess.run(["git", "init", "-q", "repo"], cwd=tmp_path, check=True)
    (tmp_path / "repo/notes.txt").write_text("hello")
    listed = {"repo": {"command": "mcp-server-git"}, "clock": {"command": "mcp-server-time"}}
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": listed}))
    reach = await open_reach(connectors={"all": {"type": "mcp", "file": "mcp.json", "trusted": ["clock"]}})

    zones = {"source_timezone": "UTC", "time": "01:00", "target_timezone": "Asia/Shanghai"}
    assert "T09:00" in (await reach.call("clock_convert_time", zones)).outcome.data["target"]["datetime"]
    assert (await reach.call("clock_get_current_time", {"timezone": "Nowhere"})).outcome.status == "error"
    task = await reach.call("repo_git_add", {"repo_path": str(tmp_path / "repo"), "files": ["notes.txt"]})
    assert (await decide(reach, task, "approve")).status == "success"
    assert subprocess.check_output(["git", "ls-files"], cwd=tmp_path / "repo") == b"notes.txt\n"


@pytest.mark.skipif(
    not all(map(shutil.which, ["node", "mcp-server-filesystem", "mcp-server-everything"])),
    reason="needs Node, and npm's @modelcontextprotocol/server-filesystem and server-everything on PATH",
)
async def test_the_filesystem_and_everything_servers(open_reach, tmp_path):
    listed = {
        "disk": {"command": "mcp-server-filesystem", "args": ["."]},
        "demo": {"command": "mcp-server-everything"},
    }
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": listed}))
    reach = await open_reach(connectors={"all": {"type": "mcp", "file": "mcp.json", "trusted": True}})
    assert "skipped" not in await reach.runtime.connectors["all"].check()

    file = {"path": str(tmp_path / "备注.json")}
    await decide(reach, await reach.call("disk_write_file", file | {"content": '{"价格": 1.10}'}), "approve")
    assert (await reach.call("disk_read_text_file", file)).outcome.data == '{"价格": 1.10}'
    assert (
        "temperature"
        in (await reach.call("demo_get-structured-content", {"location": "Chicago"})).outcome.data
    )
    task = await reach.call("demo_get-tiny-image")
    assert (await reach.result(task.id, task.outcome.handle)).file().read_bytes().startswith(b"\x89PNG")
