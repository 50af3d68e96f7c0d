"""Headers, renewable tokens and the clouds' addresses.

Each cloud library is given its keys, so none searches the machine or the network for credentials.
"""

import base64
import json
from urllib.parse import parse_qs

import jwt
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from agentreach import ConfigError
from agentreach.agent import outages
from agentreach.models.base import ModelError
from agentreach.models.settings import ModelSettings
from tests.models.providers import KEY, Canned, Provider
from tests.models.talk import Talk


class Issuer:
    """A token endpoint. The provider takes only the newest token."""

    def __init__(self):
        self.provider, self.forms, self.statuses = None, [], []

    async def issue(self, request):
        if self.statuses:
            return web.json_response({"error": "no_token"}, status=self.statuses.pop())
        self.forms.append(await request.post())
        self.provider.key = f"short-lived-token-{len(self.forms)}"
        return web.json_response({"access_token": self.provider.key, "expires_in": 3600})


@pytest.fixture
async def issuer():
    issuer, app = Issuer(), web.Application()
    app.router.add_post("/token", issuer.issue)
    async with Server(app) as server:
        issuer.url = str(server.make_url("/token"))
        yield issuer


@pytest.fixture
def open_with(open_reach):
    def opening(provider, source):
        return open_reach(provider.settings(api_key=None, credential="cloud"), credentials={"cloud": source})

    return opening


def entra(issuer):
    return {"type": "oauth2", "token_url": issuer.url, "client_id": "app", "client_secret": "client-secret"}


async def test_an_entra_token_is_kept_and_renewed_when_it_runs_out_or_is_refused(issuer, open_with, clock):
    with Provider("azure", "Hello.") as issuer.provider:
        reach = await open_with(issuer.provider, entra(issuer))

        async def tokens_after_a_task():
            assert (await reach.run("Hi.")).status == "success"
            return len(issuer.forms)

        assert [await tokens_after_a_task(), await tokens_after_a_task()] == [1, 1]
        clock.advance(3600)
        assert await tokens_after_a_task() == 2
        issuer.provider.key = "revoked"
        assert await tokens_after_a_task() == 3
    assert not any("api-key" in headers for headers in issuer.provider.headers)


async def test_a_token_endpoint_that_is_down_is_an_outage_and_one_that_refuses_is_not(
    issuer, open_with, monkeypatch
):
    monkeypatch.setattr(outages, "FIRST_PAUSE_SECONDS", 0.01)
    with Provider("azure", "Hello.") as issuer.provider:
        reach = await open_with(issuer.provider, entra(issuer))
        issuer.statuses = [401]
        assert "credentials.cloud" in (await reach.run("Hi.")).error["message"]
        issuer.statuses = [503] * 3
        assert (await reach.run("Hi.")).status == "success"


async def test_a_token_that_stays_refused_is_not_shown(open_with):
    with Provider("azure") as provider:
        task = await (await open_with(provider, lambda: "a-token-from-a-function")).run("Hi.")
    assert (task.error["code"], len(provider.requests)) == ("model_rejected", 2)
    assert "a-token" not in task.error["message"]


@pytest.mark.parametrize("kind", ["vertex-claude", "vertex-gemini"])
async def test_vertex_is_reached_with_a_service_accounts_tokens(kind, issuer, open_with, tmp_path, clock):
    key = rsa.generate_private_key(65537, 2048)
    pem = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    account = {"client_email": "app@shop.test", "token_uri": issuer.url, "private_key": pem.decode()}
    (tmp_path / "account.json").write_text(json.dumps(account))
    with Provider(kind, "Hello.") as issuer.provider:
        reach = await open_with(issuer.provider, {"type": "google", "path": "account.json"})
        for seconds in (0, 0, 3600):
            clock.advance(seconds)
            assert (await reach.run("Hi.")).status == "success"
    _, form = issuer.forms
    claims = jwt.decode(form["assertion"], key.public_key(), ["RS256"], options={"verify_aud": False})
    assert claims["scope"].endswith("/cloud-platform")


async def test_a_key_file_that_is_none_is_named_without_its_content(open_with, tmp_path):
    (tmp_path / "account.json").write_text("private words")
    with Provider("vertex-gemini") as provider:
        task = await (await open_with(provider, {"type": "google", "path": "account.json"})).run("Hi.")
    assert "Check the key file" in task.error["message"] and "private" not in task.error["message"]


async def test_bedrock_is_sent_a_key_that_is_signed_with_the_aws_credentials(open_with):
    keys = {"type": "bedrock", "region": "eu-west-1", "access_key_id": "AKIDTEST", "secret_access_key": KEY}
    with Provider("bedrock-claude") as provider:
        provider.faults = [Canned(200, {"content": [{"type": "text", "text": "Hello."}]})]
        assert (await (await open_with(provider, keys)).run("Hi.")).result == "Hello."
    signed = base64.b64decode(provider.headers[0]["x-api-key"].removeprefix("bedrock-api-key-")).decode()
    [scope] = parse_qs(signed)["X-Amz-Credential"]
    assert scope.startswith("AKIDTEST/") and scope.endswith("/eu-west-1/bedrock/aws4_request")


@pytest.mark.parametrize(
    ("name", "region", "address"),
    [
        ("bedrock:claude-x", "us-east-1", "bedrock-runtime.us-east-1.amazonaws.com/anthropic"),
        ("bedrock:openai.gpt-x", "us-east-1", "bedrock-runtime.us-east-1.amazonaws.com/openai/v1"),
        ("vertex:gemini-x", "global", "aiplatform.googleapis.com/v1/projects/p/locations/global/endpoints"),
        (
            "vertex:claude-x",
            "us-east5",
            "us-east5-aiplatform.googleapis.com/v1/projects/p/locations/us-east5",
        ),
        ("vertex:claude-x", "eu", "aiplatform.eu.rep.googleapis.com/v1/projects/p/locations/eu/publishers"),
        ("doubao:x", None, "ark.cn-beijing.volces.com/api/v3"),
        ("openrouter:a/b:free", None, "openrouter.ai/api/v1"),
    ],
)
async def test_the_address_follows_from_the_name_and_the_region(name, region, address, load):
    model = load({"name": name, "region": region, "project": "p", "api_key": KEY})
    assert str(model.endpoint.url).startswith(f"https://{address}")


@pytest.mark.parametrize(
    ("settings", "fix"),
    [
        ({"name": "bedrock:claude-x"}, "Set AWS_REGION"),
        ({"name": "bedrock:claude-x", "region": "elsewhere.test/"}, "Set AWS_REGION"),
        ({"name": "bedrock:claude-x", "region": "us-east-1"}, "AWS_BEARER_TOKEN_BEDROCK.*model.credential"),
        ({"name": "vertex:gemini-x", "region": "global"}, "Set GOOGLE_CLOUD_PROJECT"),
        ({"name": "openai:x", "credential": "none"}, r"name of a \[credentials.NAME\]"),
    ],
)
async def test_what_is_missing_is_named(settings, fix, load):
    with pytest.raises(ConfigError, match=fix):
        load(settings)


async def test_anthropics_token_variable_is_sent_as_a_bearer_token(load, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", KEY)
    with Provider("anthropic", "OK") as provider:
        await Talk(load(provider.settings(api_key=None))).turn()
    assert (provider.headers[0]["Authorization"], provider.headers[0]["x-api-key"]) == (f"Bearer {KEY}", None)


async def test_headers_are_sent_and_only_those_named_as_secrets_are_hidden(load):
    headers = {"Anthropic-Version": "2030-01-01", "X-Tenant": "acme-limited", "X-Gateway-Key": "second-key-1"}
    with Provider("anthropic") as provider, pytest.raises(ModelError, match=r"acme-limited \[hidden\]"):
        provider.faults = [Canned(400, {"error": {"message": "acme-limited second-key-1"}})]
        await Talk(load(provider.settings(headers=headers))).turn()
    assert all(provider.headers[0].get_all(name) == [value] for name, value in headers.items())


@pytest.mark.parametrize("headers", [{"X-A": "one\r\nX-B: two"}, {"名称": "x"}])
def test_a_header_stays_one_header(headers):
    with pytest.raises(ValueError, match=r"header|one line"):
        ModelSettings(name="openai:x", headers=headers)
