import sys

import pytest

from tests.cli.desk import Desk
from tests.models.providers import KEY, Provider


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty working folder. The modules that a command imports from it are forgotten afterwards."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    yield tmp_path
    for name in ("desk_tools", "my_tools", "shop_tools", "odd_tools"):
        sys.modules.pop(name, None)


@pytest.fixture
def desk(folder, monkeypatch):
    monkeypatch.setenv("DESK_KEY", KEY)
    with Provider("compatible") as provider:
        yield Desk(folder, provider)
