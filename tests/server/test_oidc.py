import time

import jwt
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Listener
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from agentreach import ReachError, ToolContext, tool
from tests.support.tasks import recorder

KEYS = {
    "rsa": ("RS256", rsa.generate_private_key(65537, 2048)),
    "ec": ("ES256", ec.generate_private_key(ec.SECP256R1())),
}


class Provider:
    def __init__(self):
        self.listed, self.fetches, self.is_down = ["rsa"], 0, False

    async def discovery(self, _):
        return web.json_response({"issuer": self.issuer, "jwks_uri": f"{self.issuer}/keys"})

    async def keys(self, _):
        self.fetches += 1
        keys = [
            jwt.get_algorithm_by_name(KEYS[name][0]).to_jwk(KEYS[name][1].public_key(), True) | {"kid": name}
            for name in self.listed
        ]
        return web.json_response({"keys": keys}, status=500 if self.is_down else 200)

    def token(self, signer="rsa", kid=None, **changed):
        claims = {"iss": self.issuer, "aud": "reach", "sub": "buyer", "exp": time.time() + 600} | changed
        claims = {name: value for name, value in claims.items() if value is not None}
        algorithm, key = KEYS.get(signer) or (signer, "s" * 32 if signer == "HS256" else None)
        return jwt.encode(claims, key, algorithm, {"kid": kid or signer})


@pytest.fixture
async def provider():
    provider, app = Provider(), web.Application()
    app.router.add_get("/realm/.well-known/openid-configuration", provider.discovery)
    app.router.add_get("/realm/keys", provider.keys)
    async with Listener(app) as server:
        provider.issuer = str(server.make_url("/realm"))
        yield provider


@pytest.fixture
def serve_with(serve, provider):
    def start(**oidc):
        tools = [recorder("delete", "L2")[0], recorder("pay", roles=["财务"])[0]]
        return serve(tools=tools, server={"oidc": {"issuer": provider.issuer, "audience": "reach"} | oidc})

    return start


async def status(api, token):
    return (await api.client(token).get("/agent/tasks")).status_code


async def test_only_a_token_that_is_right_in_every_way_is_taken(serve_with, provider):
    api = await serve_with()
    assert await status(api, provider.token()) == 200
    for wrong in (
        provider.token(exp=time.time() - 60),
        provider.token(exp=None),
        provider.token(nbf=time.time() + 600),
        provider.token(aud="another"),
        provider.token(aud=None),
        provider.token(iss=provider.issuer[:-1]),
        provider.token(sub=None),
        provider.token(sub=""),
        provider.token("ec"),
        provider.token("ec", kid="rsa"),
        provider.token("HS256", kid="rsa"),
        provider.token("none", kid="rsa"),
        provider.token()[:-9],
        "a.b.c",
    ):
        assert await status(api, wrong) == 401


async def test_an_algorithm_outside_the_settings_is_refused(serve_with, provider):
    provider.listed = ["rsa", "ec"]
    api = await serve_with(algorithms=["ES256"], jwks_url=f"{provider.issuer}/keys")
    assert [await status(api, provider.token(signer)) for signer in ("ec", "rsa")] == [200, 401]


async def test_keys_rotate_and_unknown_ones_do_not_flood_the_provider(serve_with, provider, clock):
    api = await serve_with()
    assert [await status(api, provider.token(kid=str(number))) for number in range(3)] == [401] * 3
    assert provider.fetches == 1
    provider.listed = ["rsa", "ec"]
    clock.advance(6)
    assert await status(api, provider.token("ec")) == 200
    provider.listed = ["ec"]
    clock.advance(301)
    assert await status(api, provider.token("rsa")) == 401


async def test_known_keys_outlast_an_outage_for_a_day(serve_with, provider, clock):
    api = await serve_with()
    await status(api, provider.token())
    provider.is_down = True
    clock.advance(3600)
    assert await status(api, provider.token()) == 200
    clock.advance(86_400)
    assert (await status(api, provider.token()), (await api.admin.get("/agent/tasks")).status_code) == (
        503,
        200,
    )


async def test_a_subject_cannot_pass_for_a_key_s_principal_or_the_operator(serve_with, provider):
    api = await serve_with()
    for name, client in (("buyer", await api.user("buyer")), ("operator", api.admin)):
        await client.call("delete")
        namesake = api.client(provider.token(sub=name))
        assert await namesake.every("/agent/tasks") == []
        assert (await namesake.call("delete"))["waits"][0]["requested_by"] == f"oidc:{name}"
    with pytest.raises(ReachError, match="oidc:"):
        await api.keys.create("oidc:buyer")


@pytest.mark.parametrize(
    ("claim", "claims"),
    [
        ("roles", {"roles": ["财务", 7]}),
        ("realm_access.roles", {"realm_access": {"roles": ["财务"]}}),
        ("https://example.com/roles", {"https://example.com/roles": "财务"}),
    ],
)
async def test_roles_come_from_the_claim(serve_with, provider, claim, claims):
    api = await serve_with(roles_claim=claim)
    assert (await api.client(provider.token(**claims)).call("pay"))["status"] == "success"
    assert (await api.client(provider.token(realm_access=3)).call("pay"))["status"] == "denied"


async def test_a_token_settles_only_with_that_scope(serve_with, provider):
    api = await serve_with()
    agent, person = (
        api.client(provider.token(scope="openid settle")),
        api.client(provider.token(scp=["reach:settle"])),
    )
    path = f"/agent/wait/{(await agent.call('delete'))['waits'][0]['id']}"
    answers = [await client.post(path, json={"decision": "approve"}) for client in (agent, person)]
    assert [answer.status_code for answer in answers] == [403, 200]


async def test_an_mcp_client_is_told_where_to_get_a_token(serve_with, provider):
    api = await serve_with()
    challenge = (await api.stranger.post("/mcp")).headers["www-authenticate"]
    metadata = await api.stranger.fetch(challenge.split('resource_metadata="')[1].rstrip('"'))
    assert (metadata["resource"], metadata["authorization_servers"]) == (
        "http://localhost/mcp",
        [provider.issuer],
    )


async def test_claims_become_attributes_where_they_fit(serve, provider):
    @tool(risk="L0")
    def whoami(context: ToolContext):
        return context.principal.attributes

    claims = {"tenant_claim": "org.id", "attribute_claims": {"desk": "desk"}}
    api = await serve(
        tools=[whoami], server={"oidc": {"issuer": provider.issuer, "audience": "reach"} | claims}
    )
    good = provider.token(
        name="李雷", email="li@example.com", zoneinfo="Asia/Shanghai", org={"id": 7}, desk=[4]
    )
    assert (await api.client(good).call("whoami"))["data"] == {
        "name": "李雷",
        "email": "li@example.com",
        "timezone": "Asia/Shanghai",
        "tenant": "7",
        "desk": [4],
    }
    unfit = provider.token(name=[], email="li@example.com", email_verified=False, zoneinfo="Mars")
    assert (await api.client(unfit).call("whoami"))["data"] == {}
