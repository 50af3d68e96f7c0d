"""The tutorial, followed from an empty folder: each command prints what the page shows."""

import os
import re
import subprocess
import sys
from pathlib import Path

PAGE = (Path(__file__).parents[1] / "docs/tutorial.md").read_text("utf-8")
WAIT_ID = re.compile(r"\b[0-9a-f]{16}-[0-9a-f]{6}\b")
VARYING = re.compile(r"\b[0-9a-f]{16}(-[0-9a-f]{6})?\b|\([\d.]+ s\)")


def test_the_tutorial_goes_as_written(tmp_path):
    for _, text, name in re.findall(r"^```(python|toml)\n(# (\S+)\n.*?)^```", PAGE, re.S | re.M):
        (tmp_path / name).write_text(text, "utf-8")
    sessions = "".join(re.findall(r"^```console\n(.*?)^```", PAGE, re.S | re.M))
    steps = re.split(r"^\$ ", sessions, flags=re.M)[1:]
    assert steps
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    wait_id = ""
    for step in steps:
        command, _, shown = step.partition("\n")
        done = subprocess.run(
            WAIT_ID.sub(wait_id, command),
            shell=True,
            cwd=tmp_path,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
        )
        for passage in VARYING.sub("", shown).split("...\n"):
            assert passage in VARYING.sub("", done.stdout), f"{command}\n{done.stdout}{done.stderr}"
        if printed := WAIT_ID.search(done.stdout):
            wait_id = printed[0]
