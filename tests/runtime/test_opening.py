"""What a process does once, to start and to open quickly, changes nothing that a program can see."""

import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    ("setup", "expected"), [("pass", "True False"), ("gc.disable(); gc.freeze()", "False True")]
)
def test_importing_leaves_the_garbage_collector_as_it_was(setup, expected):
    is_frozen = "gc.get_freeze_count() > 1000"  # Python 3.12 freezes a few hundred objects of its own
    code = f"import gc; {setup}; from agentreach import Reach; print(gc.isenabled(), {is_frozen})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == expected


async def test_each_reach_has_built_in_tools_that_act_on_its_own_store(open_reach, tmp_path):
    first, second = [await open_reach(folder=tmp_path / name) for name in ("first", "second")]
    assert (await second.call("remember", {"fact": "用中文回答"})).status == "success"
    assert await first.memory.list("operator") == []
    assert [it.text for it in await second.memory.list("operator")] == ["用中文回答"]
