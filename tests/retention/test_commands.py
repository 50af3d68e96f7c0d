import asyncio
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from agentreach import NotAllowed, Principal
from agentreach.api import maintenance
from agentreach.api.doctor import Doctor
from agentreach.cli.maintenance import app, seconds_of
from agentreach.core.errors import ReachError
from tests.support.tasks import recorder


@pytest.fixture
def command(tmp_path):
    (tmp_path / "reach.toml").write_text('modules = ["not_importable"]')  # upkeep needs no tools
    options = ["--config", str(tmp_path / "reach.toml")]
    return lambda *words: asyncio.to_thread(CliRunner().invoke, app, [*words, *options])


@pytest.mark.sqlite
async def test_prune_and_backup_work_on_a_store_in_use(open_reach, clock, command, tmp_path):
    reach = await open_reach(None, [recorder()[0]])
    clock.advance(-31 * 86400)
    await reach.call("send")
    assert json.loads((await command("backup", str(tmp_path / "copy"), "--json")).stdout)["tasks"] == 1
    assert "Would remove 1 tasks" in (await command("prune", "--older-than", "30d", "--dry-run")).stdout
    assert "Removed 0 tasks" in (await command("prune", "--older-than", "5w")).stdout
    assert "Removed 1 tasks" in (await command("prune", "--older-than", "30 天")).stdout
    assert await reach.tasks() == []


async def test_a_missing_store_is_not_backed_up_as_an_empty_one(command, tmp_path):
    assert "There is no store" in str((await command("backup", str(tmp_path / "copy"))).exception)
    assert not (tmp_path / "copy").exists()


@pytest.mark.parametrize("age", ["30", "3m", "3M", "-1d", "d", "", "1e9d"])
def test_an_age_that_could_mean_two_things_is_refused(age):
    with pytest.raises(ReachError, match="such as 30d"):
        seconds_of(age)


@given(st.integers(0, 10**6), st.sampled_from(["{}d", " {} Days ", "{}天", "{}.0d"]))
def test_days_read_the_same_however_they_are_typed(days, spelling):
    assert seconds_of(spelling.format(days)) == days * 86400


@pytest.mark.sqlite
async def test_upkeep_and_the_doctor_take_an_admin(open_reach, tmp_path):
    settings = (await open_reach()).settings
    auditor = Principal("audit", ("auditor", "approver"))
    for work in (
        maintenance.prune(settings, 0, principal=auditor),
        maintenance.back_up(settings, tmp_path / "copy", principal=auditor),
        maintenance.move_to_postgresql(settings, "postgresql://", principal=auditor),
        Doctor(None).examine(principal=auditor),
    ):
        with pytest.raises(NotAllowed, match="admin"):
            await work
    assert not (tmp_path / "copy").exists()
