import pytest
from pydantic import SecretStr

from agentreach.secret_names import is_secret_name


@pytest.mark.parametrize(
    "name",
    [
        "Authorization",
        "Cookie",
        "X-API-Key",
        "apikey",
        "X-Auth-Token",
        "X-Auth",
        "X-Session-Id",
        "PRIVATE-TOKEN",
        "X-Api-Key-V2",
        "Ocp-Apim-Subscription-Key",
        "X-Hub-Signature",
        "clientSecret",
        "DB_PASS",
        "GITHUB_PAT",
        "--password",
        "数据库密码",
    ],
)
def test_a_secrets_name(name):
    assert is_secret_name(name)


@pytest.mark.parametrize(
    "name",
    [
        "X-Tenant",
        "X-Env",
        "X-Page-Size",
        "Accept",
        "X-Author",
        "X-Auth-User",
        "Idempotency-Key",
        "X-Project-Key",
        "token_uri",
        "token_type",
        "MAX_TOKENS",
        "X-Keyword",
        "client_id",
        "租户",
    ],
)
def test_an_ordinary_name(name):
    assert not is_secret_name(name)


async def test_a_header_is_a_secret_only_if_it_is_named_or_declared_as_one(open_reach):
    headers = {
        "X-Tenant": "acme-corp",
        "X-Api-Key": "k-1-2-3-4",
        "X-A": "d-1-2-3-4",
        "X-B": SecretStr("e-1-2-3-4"),
    }
    crm = {"type": "http", "hosts": ["127.0.0.1:1"], "headers": headers, "secrets": ["d-1-2-3-4"]}
    scrubber = (await open_reach(connectors={"crm": crm})).runtime.scrubber
    assert scrubber.text("acme-corp k-1-2-3-4 d-1-2-3-4 e-1-2-3-4") == "acme-corp" + " [redacted]" * 3
