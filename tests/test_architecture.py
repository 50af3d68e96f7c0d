"""The map of the source names only what is there."""

import re
from pathlib import Path

ROOT = Path(__file__).parent.parent
SOURCE = ROOT / "src" / "agentreach"
PAGE = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")


def test_every_file_and_class_on_the_map_exists():
    paths = re.findall(r"`((?:[a-z_]+/)+(?:\w+\.py)?)`", PAGE.replace("`src/agentreach/`", ""))
    assert [path for path in paths if not (SOURCE / path).exists()] == []
    code = "".join(path.read_text(encoding="utf-8") for path in SOURCE.rglob("*.py"))
    classes = re.findall(r"`((?:[A-Z][a-z]+)+)[`.]", PAGE)
    assert [name for name in classes if not re.search(rf"^class {name}\b", code, re.MULTILINE)] == []


def test_every_package_is_on_the_map():
    packages = [path.parent.name for path in SOURCE.glob("*/__init__.py")]
    assert [name for name in packages if f"`{name}`" not in PAGE] == []
