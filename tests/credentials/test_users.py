"""Each user's own token."""

import asyncio
import json
import sqlite3
from contextlib import closing

import pytest
from typer.testing import CliRunner

from agentreach import ConfigError, NotFound
from agentreach.cli.credentials import app
from agentreach.store.backup import back_up
from agentreach.testing import call
from tests.support.tasks import decide, until


async def test_a_call_approved_an_hour_later_carries_the_requesters_fresh_token(new_reach, provider, clock):
    script = [
        call("http_request", url=f"{provider.url}/me"),
        call("http_write", method="POST", url=f"{provider.url}/orders"),
        "Done.",
    ]
    settings = provider.settings(provider.client("user")) | {
        "principals": {"manager": ["approver"]},
        "overrides": {"http_write": {"needs_approver": True}},
    }
    async with new_reach(script, **settings) as reach:
        for user in ("buyer", "manager"):
            await reach.runtime.vault.set("crm", user, provider.issue("refresh", user))
        task = await reach.run("Place the order", principal="buyer")
    clock.advance(3601)
    async with new_reach(script, **settings) as reach:
        assert (await decide(reach, task, "approve", principal="manager")).status == "success"
    (_, _, asked_with), (method, _, written_with) = provider.calls
    assert method == "POST" and written_with != asked_with
    assert provider.access_tokens[written_with][0] == "buyer"


@pytest.mark.parametrize("kind", ["access", "refresh"])
async def test_interleaved_users_each_carry_their_own_token(open_reach, provider, kind):
    reach = await open_reach(
        **provider.settings(provider.client("user") if kind == "refresh" else {"type": "user"})
    )
    users = ["buyer", "Buyer", "运营"] * 5
    for user in users[:3]:
        await reach.runtime.vault.set("crm", user, provider.issue(kind, f"account{users.index(user)}"))
    provider.gates["/held"].append(lambda: until(lambda: len(provider.calls) >= len(users)))
    accounts = await asyncio.gather(
        *(provider.account(reach, f"/held?{n}", principal=user) for n, user in enumerate(users))
    )
    assert accounts == ["account0", "account1", "account2"] * 5
    outcome = await provider.call(reach, principal="visitor")
    assert outcome.code == "credential_unavailable" and "reach credentials set crm" in outcome.message


async def test_a_refused_user_is_named_and_the_others_go_on(open_reach, provider):
    reach = await open_reach(**provider.settings({"type": "user"}))
    await reach.runtime.vault.set("crm", "buyer", "expired-long-ago")
    await reach.runtime.vault.set("crm", "ops", provider.issue("access", "ops"))
    outcome = await provider.call(reach, principal="buyer")
    assert outcome.code == "identity_mismatch" and 'the user "buyer"' in outcome.message
    assert await provider.account(reach, principal="ops") == "ops"


async def test_a_token_deleted_elsewhere_during_its_refresh_stays_deleted(with_source, provider):
    fetch, elsewhere = await with_source(provider.client("user")), await with_source(provider.client("user"))
    await elsewhere.vault.set("crm", "buyer", provider.issue("refresh", "buyer"))
    provider.gates["/token"].append(lambda: asyncio.sleep(0.2))
    fetching = asyncio.create_task(fetch(principal="buyer"))
    await until(lambda: provider.forms)
    await elsewhere.vault.delete("crm", "buyer")
    await fetching
    assert "has no token" in await fetch(principal="buyer")
    with pytest.raises(NotFound):
        await elsewhere.vault.delete("crm", "buyer")


async def test_neither_token_nor_key_is_in_the_store_or_a_backup(
    open_reach, tmp_path, vault_key, stored_bytes
):
    reach = await open_reach(credentials={"crm": {"type": "user"}})
    await reach.runtime.vault.set("crm", "buyer", "the-buyers-token")
    await back_up(reach.runtime.store, tmp_path / ".reach" / "backup")
    assert b"buyer" in (content := stored_bytes())
    assert b"the-buyers-token" not in content and vault_key.encode() not in content


@pytest.mark.parametrize("change", ["key = 'ops'", "owner = 'crm'", "app = 'default'"])
@pytest.mark.sqlite
async def test_a_token_moved_to_another_user_name_or_app_does_not_open(open_reach, with_source, change):
    app_name, name, user = (
        "other" if "app" in change else "default",
        "erp" if "owner" in change else "crm",
        "ops",
    )
    reach = await open_reach(app=app_name, credentials={name: {"type": "user"}})
    await reach.runtime.vault.set(name, "buyer" if "key" in change else user, "a-token-of-someone")
    with closing(sqlite3.connect(reach.runtime.store.path)) as db, db:
        db.execute(f"UPDATE documents SET {change} WHERE kind = 'user token'")
    assert "does not open" in await (await with_source({"type": "user"}))(principal=user)


async def test_a_wrong_or_weak_key_is_named_and_loses_nothing(with_source, monkeypatch, vault_key):
    fetch = await with_source({"type": "user"})
    await fetch.vault.set("crm", "operator", "the-token")
    for key, said in [
        ("another-key-" * 3, "does not open with this REACH_VAULT_KEY"),
        ("short", "32 or more"),
    ]:
        monkeypatch.setenv("REACH_VAULT_KEY", key)
        assert said in await fetch()
        with pytest.raises(ConfigError, match=said):
            await fetch.vault.check("crm")
    monkeypatch.setenv("REACH_VAULT_KEY", vault_key)
    assert await fetch() == "the-token"


async def test_the_commands_store_list_and_delete_without_showing_a_token(with_source, tmp_path):
    config = tmp_path / "reach.toml"
    config.write_text('[credentials]\ncrm = {type = "user"}\nerp = {type = "env", variable = "ERP"}\n')
    fetch = await with_source({"type": "user"})

    async def reach(*words, piped=""):
        arguments = ["credentials", *words, "--config", str(config)]
        result = await asyncio.to_thread(CliRunner().invoke, app, arguments, input=piped)
        said = result.output + str(result.exception or "")
        assert "t0ken" not in said
        return said

    assert "Stored" in await reach("set", "crm", "--user", "运营", piped="\ufeffpiped-t0ken\r\n")
    for extra in ("typed-t0ken", "--token=typed-t0ken"):
        assert "pipe it in" in await reach("set", "crm", "--user", "运营", extra)
    assert "is empty" in await reach("set", "crm", "--user", "运营")
    assert 'type = "user"' in await reach("set", "erp", "--user", "运营", piped="piped-t0ken")
    assert await fetch(principal="运营") == "piped-t0ken"
    assert "运营" in await reach("list")
    assert [(it["credential"], it["user"]) for it in json.loads(await reach("list", "--json"))] == [
        ("crm", "运营")
    ]
    assert "Removed" in await reach("delete", "crm", "--user", "运营")
    assert "has no token" in await fetch(principal="运营")
