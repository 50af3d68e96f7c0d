"""Variables, files and functions, and what is said of wrong settings."""

import asyncio
import threading

import pytest

from agentreach import ConfigError, ToolError
from agentreach.credentials import sources


async def test_a_variable_is_read_at_each_call(with_source, monkeypatch):
    fetch = await with_source({"type": "env", "variable": "CRM_TOKEN"})
    assert "CRM_TOKEN is not set" in await fetch()
    with pytest.raises(ConfigError, match="CRM_TOKEN is not set"):
        await fetch.vault.check("crm")
    monkeypatch.setenv("CRM_TOKEN", " first-token\r")
    assert await fetch() == "first-token"
    assert (fetch.vault.names, await fetch.vault.check("crm")) == (["crm"], "found in the variable CRM_TOKEN")


async def test_a_rotated_file_is_used_at_once_however_it_was_saved(with_source, tmp_path):
    fetch = await with_source({"type": "file", "path": "令牌.txt"})
    assert "cannot be read" in await fetch()
    for content, expected in [
        (b"first-token\n", "first-token"),
        ("\ufeff第二个-token\r\n".encode(), "第二个-token"),
        (b"-----BEGIN-----\r\nabc\r\n-----END-----\r\n", "-----BEGIN-----\nabc\n-----END-----"),
    ]:
        (tmp_path / "令牌.txt").write_bytes(content)
        assert await fetch() == expected
    for content, cause in [(b"\n", "is empty"), ("token".encode("utf-16"), "UTF-8"), (b"x" * 10**6, "64 KB")]:
        (tmp_path / "令牌.txt").write_bytes(content)
        assert cause in await fetch()


async def test_a_function_gets_the_requester_if_it_takes_one(with_source, tmp_path):
    async def own(principal):
        return f"token-of-{principal.id}"

    (tmp_path / "crm_login.py").write_text("def token():\n    return 'from-a-module'\n")
    assert await (await with_source(own))(principal="buyer") == "token-of-buyer"
    assert await (await with_source(lambda who: own(who)))(principal="ops") == "token-of-ops"
    assert await (await with_source({"type": "function", "function": "crm_login:token"}))() == "from-a-module"


async def test_a_blocking_function_holds_up_nothing_else(with_source):
    both = threading.Barrier(2, timeout=5)
    fetch = await with_source(lambda: f"token-{both.wait()}")
    assert sorted(await asyncio.gather(fetch(), fetch())) == ["token-0", "token-1"]


async def test_a_failing_function_is_reported_without_its_text(with_source, monkeypatch):
    async def login(principal):
        if principal.id == "slow":
            await asyncio.sleep(60)
        if principal.id == "unlinked":
            raise ToolError("Link your account first.")
        return None if principal.id == "nobody" else {}["never-seen-secret"]

    monkeypatch.setattr(sources, "FUNCTION_SECONDS", 0.05)
    fetch = await with_source(login)
    message = await fetch()
    assert "login raised KeyError (test_sources.py, line" in message and "never-seen" not in message
    assert "did not answer" in await fetch(principal="slow")
    assert "Link your account first." in await fetch(principal="unlinked")
    assert 'nothing for "nobody"' in await fetch(principal="nobody")


CLIENT = {"type": "oauth2", "token_url": "https://id.example.com/token", "client_id": "reports"}


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ("pasted_secret", "crm: give a table"),
        ({"variable": "CRM_TOKEN"}, "crm.type: this key is required. Choose from: env, file"),
        ({"type": "oauth"}, 'Did you mean "oauth2"'),
        ({"type": "env", "varible": "X"}, 'crm.varible: there is no such key. Did you mean "variable"'),
        ({"type": "env", "variable": "pasted_secret"}, "crm.variable: give the name of the variable"),
        ({"type": "file"}, "crm.path: this key is required"),
        ({"type": "function", "function": "no_such_module:f"}, "crm.function: .*no_such_module"),
        (CLIENT, "give client_secret or refresh_token"),
        (CLIENT | {"client_secret": "pasted_secret", "token_url": "id.example.com"}, "crm.token_url"),
        (CLIENT | {"token_url": "https://a:pasted_secret@id.example.com"}, "no user or password"),
        ({"type": "user", "client_secret": "pasted_secret"}, "Add token_url and client_id"),
    ],
)
async def test_wrong_settings_name_the_key_and_never_a_secret(open_reach, monkeypatch, given, said):
    monkeypatch.setenv("CRM_TOKEN", "pasted_secret")
    with pytest.raises(ConfigError, match=said) as caught:
        await open_reach(credentials={"crm": given})
    assert "pasted_secret" not in str(caught.value)


async def test_a_tool_that_names_no_known_credential_does_not_run(open_reach, provider):
    reach = await open_reach(**provider.settings(None) | {"credentials": {"crn": lambda: "a-token"}})
    outcome = await provider.call(reach)
    assert outcome.code == "credential_unavailable" and 'Did you mean "crn"' in outcome.message
    assert provider.calls == []
