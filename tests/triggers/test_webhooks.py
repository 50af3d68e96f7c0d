import base64
import hmac
import json
from datetime import UTC, datetime, timedelta

import pytest
from standardwebhooks import Webhook

from agentreach import ConfigError
from tests.support.tasks import until
from tests.triggers.shop import data_of, looking

OLD, NEW, OTHER = ("whsec_" + base64.b64encode(word * 8).decode() for word in (b"old", b"new", b"odd"))
CHAT = {"chat": {"type": "webhook", "secret": [NEW, OLD]}}
MESSAGE = {"type": "message.posted", "source": "erp", "data": {"text": "查库存"}}


def signed(payload, *secrets, id="msg_1", seconds_ago=0):
    body, at = json.dumps(payload, ensure_ascii=False), datetime.now(UTC) - timedelta(seconds=seconds_ago)
    headers = {
        "content-type": "application/json",
        "webhook-id": id,
        "webhook-timestamp": str(int(at.timestamp())),
        "webhook-signature": " ".join(Webhook(secret).sign(id, at, body) for secret in secrets),
    }
    return {"content": body, "headers": headers}


async def test_a_webhook_signed_with_any_current_secret_starts_a_task_under_its_source_s_name(serve):
    settings, runs = looking(sources=CHAT)
    api = await serve(**settings)
    for number, secrets in enumerate([[OLD], [NEW], [OTHER, NEW]]):
        response = await api.stranger.post("/agent/hooks/chat", **signed(MESSAGE, *secrets, id=str(number)))
        assert response.status_code == 200
    await until(lambda: len(runs) == 3)
    assert runs == [{"what": MESSAGE | {"source": "chat"}}] * 3


async def test_a_webhook_that_is_unsigned_altered_or_stale_is_refused(serve):
    api = await serve(**looking(sources=CHAT)[0])
    right = signed(MESSAGE, NEW)
    for request, message in [
        ({"json": MESSAGE}, "`webhook-id` is missing"),
        (signed(MESSAGE, OTHER), "does not match"),
        (right | {"content": "{}"}, "does not match"),
        (right | {"headers": right["headers"] | {"webhook-id": "msg_2"}}, "does not match"),
        (right | {"headers": right["headers"] | {"webhook-signature": "签名".encode()}}, "does not match"),
        (signed(MESSAGE, NEW, seconds_ago=400), "clocks"),
        (signed(MESSAGE, NEW, seconds_ago=-400), "clocks"),
    ]:
        response = await api.stranger.post("/agent/hooks/chat", **request)
        assert response.status_code == 401 and message in response.json()["message"]
    assert (await api.stranger.post("/agent/hooks/other", **right)).status_code == 404
    assert await api.reach.tasks() == []


async def test_a_github_delivery_counts_once_even_under_another_id(serve):
    secret, body = "a secret of the repository", json.dumps({"action": "opened", "number": 7}).encode()
    settings, runs = looking(sources={"code": {"type": "webhook", "scheme": "github", "secret": secret}})
    api = await serve(**settings)
    right = "sha256=" + hmac.digest(secret.encode(), body, "sha256").hex()
    for delivery, signature, status in [("a", right[:-1], 401), ("b", right, 200), ("c", right, 200)]:
        headers = {
            "X-GitHub-Event": "issues",
            "X-GitHub-Delivery": delivery,
            "X-Hub-Signature-256": signature,
        }
        assert (
            await api.stranger.post("/agent/hooks/code", content=body, headers=headers)
        ).status_code == status
    await until(lambda: runs)
    assert (runs[0]["what"]["type"], len(await api.reach.tasks())) == ("issues.opened", 1)


async def test_a_source_s_secret_never_reaches_a_task(serve):
    settings, runs = looking(sources=CHAT)
    api = await serve(**settings)
    await api.stranger.post("/agent/hooks/chat", **signed({"note": OLD}, NEW))
    assert data_of(await until(lambda: runs)) == [{"note": "whsec_[redacted]"}]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"type": "webhok"}, 'Did you mean "webhook"'),
        ({"type": "webhook"}, "sources.s.secret: this key is required"),
        ({"type": "webhook", "secret": "my password!"}, "base64"),
        ({"type": "webhook", "secret": "1234", "scheme": "github"}, "could be guessed"),
        ({"type": "redis", "url": "localhost", "stream": "s"}, "redis://"),
        ({"type": "mail", "connector": "inbox"}, "no email connector"),
    ],
)
async def test_a_wrong_source_names_the_key_and_the_fix(open_reach, table, message):
    with pytest.raises(ConfigError, match=message):
        await open_reach(sources={"s": table})
