"""Signing in through a real OpenID Connect provider, which runs on loopback."""

import base64
import hashlib
import html
import re
import warnings

import httpx2
import pytest

from agentreach.server.console.sessions import PROVIDER_SESSION_SECONDS
from tests.console.conftest import words
from tests.console.shop import plan

with warnings.catch_warnings(record=True):  # of Authlib's old names, which it insists on
    mock = pytest.importorskip("oidc_provider_mock")
    flask = pytest.importorskip("flask")

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

PEOPLE = {
    "lead": {"name": "采购主管", "realm": {"roles": ["approver"]}},
    "buyer": {"name": "采购员"},
    "root": {"realm": {"roles": ["admin"]}},
}
CALLBACK = "http://localhost/reach/sign-in/callback"


@pytest.fixture(scope="module")
def provider():
    users = [mock.User(sub=sub, claims=claims) for sub, claims in PEOPLE.items()]
    with (
        mock.run_server_in_thread(
            require_client_registration=True, require_nonce=True, user_claims=users
        ) as server,
        httpx2.Client(base_url=f"http://localhost:{server.server_port}", trust_env=False) as client,
    ):
        client.exchanges, app = [], server.app
        app.before_request(lambda: client.exchanges.append(flask.request.form.to_dict()))
        yield client


@pytest.fixture
def open_with(open_site, provider):
    def start(method="client_secret_basic", **changed):
        wanted = {"redirect_uris": [CALLBACK], "token_endpoint_auth_method": method}
        client = provider.post("/oauth2/clients", json=wanted).json()
        oidc = {"issuer": str(provider.base_url), "audience": "reach", "roles_claim": "realm.roles"}
        oidc |= {"client_id": client["client_id"], "client_secret": client["client_secret"]}
        return open_site(prefix="/reach", server={"oidc": oidc | changed})

    return start


async def leave(browser, page):
    """Presses the button of a sign-in page. Returns the provider's address."""
    link = html.unescape(re.search(r'href="/reach(/sign-in/provider.*?)"', page.text)[1])
    return httpx2.URL((await browser.get(link, follow_redirects=False)).headers["location"])


async def way_back(provider, browser, start="/tasks", **answer):
    reply = provider.post(await leave(browser, await browser.get(start)), data=answer)
    assert reply.is_redirect, reply.text
    return reply.headers["location"]


async def signed_in(site, provider, sub, start="/tasks"):
    browser = site.stranger()
    page = await browser.get(await way_back(provider, browser, start, sub=sub))
    assert page.url.raw_path.decode() == f"/reach{start}", words(page)
    browser.csrf = re.search(r'name="csrf" value="(\w+)"', page.text)[1]
    return browser


async def test_a_link_leads_through_the_provider_and_its_claims_give_the_roles(open_with, provider):
    site = await open_with()
    task = await site.reach.run(plan(["set_stock", {"quantity": 1}], "Set."), principal="owner")
    link = f"/inbox/{task.waits[0].id}"
    buyer = await signed_in(site, provider, "buyer", "/tasks?q=a.b")
    await buyer.send_form(link, 404, decision="approve")
    lead = await signed_in(site, provider, "lead", link)
    assert "采购主管" in (await lead.send_form(link, decision="approve")).text
    assert (await site.reach.wait(task.id)).receipt[0].approved_by == "oidc:lead"
    await lead.send_form("/tools/-/change", 403, name="echo", action="disable")
    await (await signed_in(site, provider, "root")).send_form(
        "/tools/-/change", name="echo", action="disable"
    )


async def test_only_the_browser_that_began_a_sign_in_finishes_it_and_only_once(open_with, provider):
    site = await open_with()
    browser, fresh, busy = site.stranger(), site.stranger(), site.stranger()
    back = httpx2.URL(await way_back(provider, browser, sub="lead"))
    other_tab = httpx2.URL(await way_back(provider, browser, "/inbox", sub="lead"))
    await way_back(provider, busy, sub="buyer")
    state = back.params["state"]
    for who, url in [
        (fresh, back),
        (busy, back),
        (browser, back.copy_remove_param("state")),
        (browser, back.copy_set_param("state", "错")),
        (browser, back.copy_set_param("state", state.replace("/tasks", "/audit"))),
        (browser, other_tab.copy_set_param("state", state)),  # a code with another attempt's nonce
    ]:
        assert "not begun in this browser" in await who.read(url, 400)
        assert (await who.get("/tasks")).url.path == "/reach/sign-in"
    assert (await browser.get(back)).url.path == "/reach/tasks"
    assert "invalid_grant" in await browser.read(back, 400)


async def test_a_public_client_proves_itself_with_pkce(open_with, provider, monkeypatch):
    monkeypatch.setattr("authlib.oauth2.rfc6749.AuthorizationCodeGrant.TOKEN_ENDPOINT_AUTH_METHODS", ["none"])
    site = await open_with("none", client_secret=None)
    browser = site.stranger()
    asked = await leave(browser, await browser.get("/tasks"))
    page = await browser.get(provider.post(asked, data={"sub": "buyer"}).headers["location"])
    assert page.url.path == "/reach/tasks", words(page)
    verifier = [form["code_verifier"] for form in provider.exchanges if "code_verifier" in form][-1]
    challenge = base64.urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest()).decode()
    assert challenge == asked.params["code_challenge"] + "=" and verifier not in str(asked)


async def test_a_sign_in_ends_with_a_sign_out_or_the_working_day(open_with, provider, clock):
    site = await open_with()
    left, stayed = await signed_in(site, provider, "lead"), await signed_in(site, provider, "buyer")
    copied = site.stranger(cookie="; ".join(map("=".join, left.cookies.items())))
    assert (await leave(left, await left.send_form("/sign-out"))).params["prompt"] == "login"
    assert (await copied.get("/tasks")).url.path == "/reach/sign-in"
    clock.advance(PROVIDER_SESSION_SECONDS - 600)
    assert (await stayed.get("/tasks")).url.path == "/reach/tasks"
    clock.advance(600)
    refused = await stayed.post("/ask", data={"csrf": stayed.csrf, "request": plan("Hello.")})
    assert "Not done" in words(refused) and not await site.reach.tasks()


async def test_a_refusal_and_a_wrong_secret_are_explained(open_with, provider):
    browser = (await open_with(client_secret="wrong")).stranger(**{"accept-language": "zh"})
    assert "未允许你登录（invalid_client）" in await browser.read(
        await way_back(provider, browser, sub="lead"), 400
    )
    asked = await leave(browser, await browser.get("/tasks"))
    declined = {"error": "access_denied", "state": asked.params["state"]}
    assert "（access_denied）" in await browser.read("/sign-in/callback", 400, **declined)


async def test_a_provider_that_cannot_be_used_is_named_in_the_log(open_with, provider, caplog):
    site = await open_with(issuer=f"{provider.base_url}/elsewhere")
    assert "cannot be reached" in await site.stranger().read("/sign-in/provider", 503)
    assert "/elsewhere/.well-known/openid-configuration answered 404" in caplog.text


async def test_without_a_client_the_provider_is_not_offered(open_with):
    browser = (await open_with(client_id=None)).stranger()
    assert "company account" not in await browser.read("/sign-in")
    assert "client_id" in await browser.read("/sign-in/callback", 404)
