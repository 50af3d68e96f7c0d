"""Tokens from an OAuth2 endpoint, and what follows when an API refuses them."""

import asyncio
import sys

import pytest

from agentreach import ConfigError
from agentreach.core.principal import OPERATOR
from tests.support.tasks import until


@pytest.mark.parametrize(("client_auth", "expires_in"), [("basic", 3600), ("body", "3600")])
async def test_one_exchange_serves_all_calls_until_shortly_before_expiry(
    open_reach, provider, clock, client_auth, expires_in
):
    provider.expires_in = expires_in
    client = provider.client(client_auth=client_auth, scope=["read", "write"], parameters={"audience": "crm"})
    reach = await open_reach(**provider.settings(client))
    assert await asyncio.gather(*(provider.account(reach, f"/{n}") for n in range(20))) == ["service"] * 20
    clock.advance(3400)
    await provider.account(reach)
    (form,) = provider.forms
    assert (form["scope"], form["audience"]) == ("read write", "crm")
    clock.advance(150)
    await provider.account(reach)
    assert len(provider.forms) == 2 and len(provider.calls) == 22


async def test_a_revoked_token_is_replaced_within_the_call(open_reach, provider):
    reach = await open_reach(**provider.settings(provider.client()))
    for round_number in range(1, 4):
        assert await provider.account(reach) == "service"
        assert len(provider.forms) == round_number
        provider.access_tokens.clear()


async def test_calls_that_meet_a_revoked_token_together_all_get_the_new_one(open_reach, provider):
    reach = await open_reach(**provider.settings(provider.client()))
    await provider.account(reach)
    provider.access_tokens.clear()
    provider.gates["/stale"].append(lambda: until(lambda: len(provider.calls) >= 4))
    outcomes = await asyncio.gather(*(provider.call(reach, "/stale", principal=f"u{n}") for n in range(3)))
    assert [outcome.code for outcome in outcomes] == ["ok"] * 3
    assert len(provider.forms) == 2


async def test_a_late_refusal_of_an_old_token_leaves_the_new_one_alone(with_source, provider):
    vault = (await with_source(provider.client())).vault
    old = await vault.fetch("crm", OPERATOR)
    for _ in range(2):
        vault.refused("crm", OPERATOR, old)
        assert await vault.fetch("crm", OPERATOR) != old
    assert len(provider.forms) == 2


async def test_repeated_refusals_name_the_identity(open_reach, provider):
    provider.forbidden.add("service")
    reach = await open_reach(**provider.settings(provider.client()))
    first, second = [await provider.call(reach) for _ in range(2)]
    assert (first.code, second.code, second.retryable) == ("forbidden", "identity_mismatch", False)
    assert 'the OAuth2 client "reports:eu" (credential "crm")' in second.message

    source = {"type": "function", "function": lambda: "never-valid", "identity": "报表服务账号"}
    outcome = await provider.call(await open_reach(**provider.settings(source)))
    assert outcome.code == "identity_mismatch" and "acts as 报表服务账号" in outcome.message


async def test_a_rotated_refresh_token_is_stored_before_the_api_is_called(
    open_reach, provider, clock, stored_bytes
):
    settings = provider.settings(provider.client(refresh_token=provider.issue("refresh", "ops")))
    seen = []

    async def restart():
        provider.gates.clear()
        clock.advance(4000)
        seen.append(await provider.account(await open_reach(**settings)))

    provider.gates["/first"].append(restart)
    await provider.call(await open_reach(**settings), "/first")
    assert seen == ["ops"] and [form["refresh_token"] for form in provider.forms] == provider.issued[:2]
    assert not any(token.encode() in stored_bytes() for token in provider.issued)


async def test_a_new_refresh_token_in_the_settings_starts_afresh(open_reach, provider):
    for account in ("ops", "buyer"):
        client = provider.client(refresh_token=provider.issue("refresh", account))
        assert await provider.account(await open_reach(**provider.settings(client))) == account


async def test_a_refresh_outlives_the_caller_and_the_shutdown(new_reach, open_reach, provider):
    settings = provider.settings(provider.client(refresh_token=provider.issue("refresh", "ops")))
    provider.gates["/token"].append(lambda: asyncio.sleep(0.2))
    async with new_reach(**settings) as reach:
        fetching = asyncio.create_task(reach.runtime.vault.fetch("crm", OPERATOR))
        await until(lambda: provider.forms)
        fetching.cancel()
    assert await provider.account(await open_reach(**settings)) == "ops" and len(provider.forms) == 1


@pytest.mark.sqlite
async def test_processes_that_refresh_at_once_spend_the_token_once(open_reach, provider, tmp_path):
    settings = provider.settings(provider.client(refresh_token=provider.issue("refresh", "ops")))
    script = f"""if True:
        import asyncio, aiohttp, agentreach
        async def main():
            async with agentreach.Reach(**{settings!r}) as reach:
                input("ready")
                task = await reach.call("http_request", {{"url": "{provider.url}/me"}})
                print(task.result["body"]["you"])
        asyncio.run(main())"""
    pipes = {"stdin": asyncio.subprocess.PIPE, "stdout": asyncio.subprocess.PIPE}
    others = [
        await asyncio.create_subprocess_exec(sys.executable, "-c", script, cwd=tmp_path, **pipes)
        for _ in range(2)
    ]
    reach = await open_reach(**settings)
    for process in others:
        await process.stdout.readexactly(len("ready"))
    provider.gates["/token"].append(lambda: asyncio.sleep(0.5))
    said = await asyncio.gather(provider.account(reach), *(process.communicate(b"\n") for process in others))
    assert said == ["ops", (b"ops\n", None), (b"ops\n", None)] and len(provider.forms) == 1


async def test_no_refresh_token_is_spent_by_a_check_or_without_a_key(with_source, provider, monkeypatch):
    fetch = await with_source(provider.client(refresh_token=provider.issue("refresh", "ops")))
    assert "not tried" in await fetch.vault.check("crm")
    monkeypatch.delenv("REACH_VAULT_KEY")
    assert "REACH_VAULT_KEY" in await fetch()
    assert provider.forms == []


async def test_no_refresh_token_is_spent_on_a_temporary_store(open_reach, provider):
    client = provider.client(refresh_token=provider.issue("refresh", "ops"))
    outcome = await provider.call(await open_reach(store="sqlite://", **provider.settings(client)))
    assert "would be lost" in outcome.message and provider.forms == []


async def test_a_check_tries_the_client(with_source, provider):
    assert "accepts" in await (await with_source(provider.client())).vault.check("crm")
    with pytest.raises(ConfigError, match=r"HTTP 401 invalid_client.*Check client_id"):
        await (await with_source(provider.client(client_secret="wrong-secret"))).vault.check("crm")


@pytest.mark.parametrize(
    ("reply", "said"),
    [
        ({"status": 307, "headers": {"Location": "/elsewhere"}}, "redirects"),
        (
            {"status": 400, "text": '{"error": "invalid_grant", "error_description": "UNSEEN"}'},
            "Give a new one",
        ),
        ({"status": 400, "text": '{"error": "UNSEEN"}'}, "HTTP 400"),
        ({"status": 200, "text": "<html>UNSEEN</html>"}, "gave no token"),
        ({"status": 200, "text": '{"access_token": {"UNSEEN": 1}}'}, "is empty"),
        ({"status": 200, "text": "[" * 100_000}, "gave no token"),
        ({"status": 503}, "Try later"),
    ],
)
async def test_a_failed_exchange_tells_the_cause_and_nothing_of_the_reply(with_source, provider, reply, said):
    fetch, provider.reply = await with_source(provider.client()), reply
    message = await fetch()
    assert said in message and "UNSEEN" not in message and provider.calls == []
    provider.reply = None
    assert await fetch() == provider.issued[-1]
