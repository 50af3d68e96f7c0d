"""`reach demo --serve`, as a newcomer meets it."""

import asyncio
import os
import re
from urllib.parse import parse_qs, urlsplit

import pytest

from agentreach.demo.script import REQUEST
from tests.cli.forked import Forked
from tests.console.conftest import Person, words

pty = pytest.importorskip("pty", reason="There are no pseudo-terminals here")


async def test_the_link_on_the_terminal_leads_into_the_demo_with_its_request_typed_in(tmp_path):
    screen, terminal = pty.openpty()
    process = Forked("demo", "--scripted", "--serve", "--port=0", folder=tmp_path, terminal=terminal)
    os.close(terminal)
    try:
        printed = ""
        while not (found := re.search(r"(http\S+#code=\S+)\s", printed)):
            printed += (await asyncio.to_thread(os.read, screen, 4096)).decode()
        link = urlsplit(found[1])
        async with Person(
            base_url=f"http://{link.netloc}", follow_redirects=True, trust_env=False
        ) as newcomer:
            assert REQUEST in words(await newcomer.sign_in("", **parse_qs(f"{link.query}&{link.fragment}")))
            assert "set_stock" in await newcomer.read("/tools")
        assert (tmp_path / "reach-demo/.reach/reach.db.data/admin-token").read_text().strip() not in printed
    finally:
        process.kill()
        await process.wait()
        os.close(screen)
