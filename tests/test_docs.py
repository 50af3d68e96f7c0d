"""The manual's examples run, and its links lead somewhere."""

import re
import sys
import tomllib
import types
from pathlib import Path

import pytest

from agentreach.runtime import Runtime
from agentreach.testing import ScriptedModel

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])


def blocks(language):
    return [
        pytest.param(block, id=f"{page.relative_to(ROOT)}-{number}")
        for page in PAGES
        if page.name != "tutorial.md"  # its examples build on each other, so test_tutorial.py runs them
        for number, block in enumerate(
            re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.S | re.M)
        )
    ]


# A block that imports nothing is a fragment of the one before it.
@pytest.mark.parametrize("code", [block for block in blocks("python") if "import " in block.values[0]])
def test_an_example_runs(code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Runtime, "_loaded", lambda *_: ScriptedModel("Done."))  # in place of "openai:NAME"
    monkeypatch.setitem(sys.modules, "example", module := types.ModuleType("example"))
    exec(code, module.__dict__)


@pytest.mark.parametrize("text", blocks("toml"))
def test_a_config_example_is_toml(text):
    assert tomllib.loads(text)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    prose = re.sub(r"(?ms)^```.*?^```|`[^`\n]*`", "", page.read_text())
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]
