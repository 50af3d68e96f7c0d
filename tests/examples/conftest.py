import shutil
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def enter_example(tmp_path, monkeypatch):
    """Works in a copy of an example's folder, and forgets its modules afterwards."""

    def enter(name):
        leftovers = shutil.ignore_patterns(".*", "__pycache__", "articles")
        shutil.copytree(EXAMPLES / name, tmp_path, ignore=leftovers, dirs_exist_ok=True)
        monkeypatch.chdir(tmp_path)
        monkeypatch.syspath_prepend(tmp_path)

    yield enter
    for module in tmp_path.glob("*.py"):
        sys.modules.pop(module.stem, None)
