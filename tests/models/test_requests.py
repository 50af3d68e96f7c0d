"""Retries, redirects, proxies, limits and the fallback."""

import asyncio
import threading
import time
from email.utils import formatdate

import pytest

from agentreach.core.errors import ConfigError
from agentreach.core.messages import UserMessage
from agentreach.models import remote, transport
from agentreach.models.base import ModelError
from agentreach.models.failures import http_failure
from agentreach.models.load import load_model
from agentreach.models.scripted import call
from tests.models.providers import KEY, Break, Canned, Provider, stream
from tests.models.talk import Talk


def error(status, message="no", **headers):
    return Canned(
        status, {"error": {"message": message}}, {k.replace("_", "-"): v for k, v in headers.items()}
    )


@pytest.mark.parametrize(
    ("fault", "requests"),
    [
        *[(error(status), 2) for status in (408, 409, 429, 500, 503, 529)],
        (error(400, x_should_retry="true"), 2),
        (error(429, "Rate limit on input token count"), 2),
        (Canned(200, b"<html>gateway</html>"), 2),
        *[(error(status), 1) for status in (400, 403, 404, 422)],
        (error(500, x_should_retry="false"), 1),
        (Canned(429, {"error": {"message": "Pay first", "code": "insufficient_quota"}}), 1),
        (error(429, Retry_After="3600"), 1),
        (Canned(413, b"too large"), 1),
    ],
)
async def test_only_what_may_pass_is_tried_again(fault, requests, load):
    with Provider("compatible", "OK") as provider:
        provider.faults = [fault]
        [outcome] = await asyncio.gather(Talk(load(provider.settings())).turn(), return_exceptions=True)
    assert len(provider.requests) == requests
    assert isinstance(outcome, ModelError) if requests == 1 else outcome.text == "OK"


@pytest.mark.parametrize(
    ("fault", "seconds"),
    [
        (error(429, Retry_After="7"), 7),
        (error(429, Retry_After="1.5"), 1.5),
        (error(429, retry_after_ms="250", Retry_After="9"), 0.25),
        (error(503, Retry_After="Wed, 21 Oct 2015 07:28:00 GMT"), 0),
        (Canned(429, [{"error": {"message": "Quota", "details": [{"retryDelay": "31s"}]}}]), 31),
        (error(429, "Please try again in 1m30.5s. Visit us."), 90.5),
        (error(429, "Please try again in 820ms."), 0.82),
        (error(429, "Please retry after 26 seconds."), 26),
        (error(429, "Try again in 2 minutes or so."), 120),
        (error(429, "Try again in 3 weeks."), 0),
        (
            stream({"error": {"code": "rate_limit_exceeded", "message": "Please try again in 11.054s."}}),
            11.054,
        ),
    ],
)
async def test_the_wait_that_a_provider_asks_for_is_passed_on(fault, seconds, load):
    with Provider("gemini") as provider, pytest.raises(ModelError) as caught:
        provider.faults = [fault]
        await Talk(load(provider.settings(retries=0))).turn()
    assert (caught.value.code, caught.value.retry_after_seconds) == ("unavailable", pytest.approx(seconds))


def test_retry_after_may_be_a_date_and_nonsense_is_ignored():
    later = formatdate(time.time() + 3000, usegmt=True)
    assert 2000 < http_failure(429, {"Retry-After": later}, b"").wait_seconds <= 3000
    for nonsense in ("soon", "-1", "nan", "", "Wed, 21 Oct 99999 07:28:00 GMT"):
        assert http_failure(429, {"Retry-After": nonsense}, b"").wait_seconds is None


async def test_a_redirect_is_not_followed(load):
    with Provider("compatible", "OK") as moved, Provider("compatible", "OK") as provider:
        provider.faults = [Canned(307, b"", {"Location": f"{moved.base_url}/chat/completions"})]
        with pytest.raises(ModelError, match=f"redirects to {moved.base_url}"):
            await Talk(load(provider.settings())).turn()
    assert moved.requests == []


async def test_an_error_shows_no_password_and_no_part_of_a_clipped_key(load):
    with Provider("compatible") as provider:
        for settings, secret in (
            (provider.settings(), KEY),
            (provider.settings(api_key="", base_url=provider.base_url.replace("//", "//ops:pw12@")), "pw12"),
        ):
            provider.faults = [error(400, f"{secret} " * 200)]
            with pytest.raises(ModelError) as caught:
                await Talk(load(settings)).turn()
            assert secret[:4] not in str(caught.value)
            assert caught.value.__suppress_context__


async def test_a_silent_server_times_out_and_a_stopped_one_is_named(load):
    release = threading.Event()
    with Provider("compatible", lambda _: release.wait(30) and "late") as provider:
        with pytest.raises(ModelError, match=r"no whole reply in 0.05 s"):
            await Talk(load(provider.settings(timeout_seconds=0.05, retries=0))).turn()
        release.set()
    with pytest.raises(ModelError, match=r"after 2 tries.*server is running") as caught:
        await Talk(load(provider.settings())).turn()
    assert caught.value.code == "unavailable"


@pytest.mark.parametrize("streamed", [False, True])
async def test_an_oversized_reply_is_refused(streamed, load, monkeypatch):
    for module in (transport, remote):
        monkeypatch.setattr(module, "MAX_REPLY_BYTES", 1000)
    with Provider("compatible", "x" * 2000) as provider, pytest.raises(ModelError, match="the reply is over"):
        await Talk(load(provider.settings()), streamed=streamed).turn()
    assert len(provider.requests) == 1


@pytest.mark.filterwarnings("error")
async def test_a_large_request_arrives_whole(load):
    with Provider("compatible", "OK") as provider:
        await Talk(load(provider.settings()), UserMessage("长" * 500_000)).turn()
    assert provider.requests[0]["messages"][-1]["content"] == "长" * 500_000


@pytest.mark.parametrize(
    "fault",
    [
        error(400, "Unknown parameter: stream_options"),
        stream({"choices": [{"delta": {"content": "Ha"}}]}, "[DONE]"),
    ],
)
async def test_a_server_that_cannot_stream_properly_is_asked_plainly(fault, load):
    with Provider("compatible", "Half a million.") as provider:
        provider.faults = [fault]
        talk = Talk(load(provider.settings(retries=0)), streamed=True)
        assert (await talk.turn()).text == talk.shown == "Half a million."
    assert [body.get("stream") for body in provider.requests] == [True, None]


@pytest.mark.parametrize(
    ("kind", "complaint"),
    [
        ("anthropic", "Invalid `signature` in `thinking` block"),
        ("openai", "The encrypted content is invalid"),
    ],
)
async def test_thinking_is_sent_back_until_the_provider_refuses_it(kind, complaint, load):
    with Provider(kind, call("get_time"), "Noon.", prompt_moves=True) as provider:
        talk = Talk(load(provider.settings(retries=0)))
        await talk.turn()
        provider.faults = [error(400, complaint)]
        assert (await talk.turn()).text == "Noon."
    sent = ["signature" in str(body) or "encrypted_content" in str(body) for body in provider.requests]
    assert sent == [False, True, False]


async def test_a_model_that_can_only_stream_is_streamed(load):
    with Provider("qwen", "OK") as provider:
        provider.faults = [error(400, "This model only supports stream mode")]
        assert (await Talk(load(provider.settings(retries=0))).turn()).text == "OK"
    assert [body.get("stream") for body in provider.requests] == [None, True]


async def test_the_proxy_variables_are_honoured(load, monkeypatch):
    with Provider("compatible", "by proxy") as proxy, Provider("compatible", "direct") as near:
        monkeypatch.setenv("HTTP_PROXY", proxy.origin.replace("//", "//ops:proxy-password@"))
        far = load(proxy.settings(base_url="http://llm.test/v1"))
        assert (await Talk(far).turn()).text == "by proxy"
        assert (await Talk(load(near.settings())).turn()).text == "direct"
    assert (proxy.paths, "proxy-password" in far.secrets) == (["http://llm.test/v1/chat/completions"], True)
    monkeypatch.setenv("HTTP_PROXY", "socks5://127.0.0.1:1")
    with pytest.raises(ConfigError, match="NO_PROXY"):
        load(proxy.settings(base_url="http://llm.test/v1"))
    monkeypatch.setenv("NO_PROXY", "llm.test")
    assert load(proxy.settings(base_url="http://llm.test/v1")).secrets == [KEY]


def test_a_model_serves_one_event_loop_after_another():
    async def ask(model):
        reply = await Talk(model).turn()
        await model.close()
        return reply.text

    with Provider("compatible", "OK") as provider:
        model = load_model(provider.settings())
        assert [asyncio.run(ask(model)) for _ in range(2)] == ["OK", "OK"]


async def test_extra_fields_go_with_each_request(load):
    thinking = {"type": "enabled", "budget_tokens": 10_000}
    with Provider("anthropic", "OK") as provider:
        await Talk(load(provider.settings(extra={"thinking": thinking}))).turn()
    [body] = provider.requests
    assert (body["thinking"], body["cache_control"]) == (thinking, {"type": "ephemeral"})
    assert body["max_tokens"] > 10_000


async def test_the_fallback_takes_a_turn_and_hands_back(load):
    turns = (call("get_stock", sku="A1"), call("get_time"), "Seven at noon.")
    with Provider("anthropic", *turns) as first, Provider("deepseek", *turns) as second:
        talk = Talk(load(first.settings(retries=0, fallback=second.settings())), streamed=True)
        names = []
        for faults in ([], [Break()], []):
            first.faults = faults
            names.append((await talk.turn()).model)
        assert "its fallback deepseek:test answered" in await talk.model.check()
    assert (names, talk.shown) == (["anthropic:test", "deepseek:test", "anthropic:test"], "Seven at noon.")


async def test_the_fallback_is_not_for_overflow_and_hides_no_failure(load):
    with Provider("compatible", window_bytes=10) as first, Provider("glm") as second:
        model = load(first.settings(fallback=second.settings()))
        with pytest.raises(ModelError) as caught:
            await Talk(model).turn()
        assert (caught.value.code, second.requests) == ("overflow", [])
        first.faults, second.faults = [error(400, "one")], [error(400, "two")]
        with pytest.raises(ModelError, match=r"one.*fallback failed too.*two"):
            await Talk(model).turn()
