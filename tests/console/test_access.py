"""Who gets in, and what they may see and do."""

import re

import pytest
from sqlalchemy import select

from agentreach.server.console.app import PAGES
from agentreach.server.console.sessions import INVITATION_SECONDS, SESSION_SECONDS, Sessions
from agentreach.store.database import Query
from agentreach.store.schema import documents
from tests.console.conftest import words
from tests.console.shop import plan
from tests.server.deployment import ADMIN_TOKEN

SCOPES = {"read", "run", "settle", "admin"}
SECRET = "only-for-the-owner"


def address(page, **names):
    return re.sub(r"{(\w+)(:path)?}", lambda match: names.get(match[1], "x"), page.path)


async def belongings(site):
    """A task of "owner" that has a result and waits."""
    request = plan(["echo", {"note": SECRET}], ["set_stock", {"quantity": 1, "note": SECRET}], "Done.")
    task = await site.reach.run(request, principal="owner")
    return {"task_id": task.id, "wait_id": task.waits[0].id, "call_id": "c1", "handle": "r1", "name": "echo"}


async def test_every_page_needs_a_session_and_its_scope_and_every_form_its_token(site, admin):
    assert {page.path for page in PAGES if not page.scope} == {
        "/sign-in",
        "/sign-in/provider",
        "/sign-in/callback",
        "/sign-out",
        "/preferences",
        "/assets/{name}",
    }
    lacking = {it: await site.person("root", roles=["admin"], scopes=SCOPES - {it}) for it in SCOPES}
    stranger = site.stranger(authorization=f"Bearer {ADMIN_TOKEN}")
    for page in (page for page in PAGES if page.scope):
        assert (await stranger.request(page.method, address(page))).url.path == "/sign-in"
        person = lacking[page.scope]
        refused = await person.request(page.method, address(page), data={"csrf": person.csrf})
        assert (refused.status_code, f'lacks the scope "{page.scope}"' in words(refused)) == (403, True)
        assert (page.method == "GET") == (page.scope == "read")
        for token in ("", "错", person.csrf) if page.method == "POST" else ():
            assert "out of date" in words(await admin.send_form(address(page), 403, csrf=token))


async def test_a_session_does_not_open_the_api(admin):
    assert (await admin.get("/agent/tasks")).status_code == 401


async def test_no_link_changes_anything(site, admin):
    names = await belongings(site)
    before = await site.reach.verify_audit()
    query = {"decision": "approve", "csrf": admin.csrf, "action": "disable", "request": "Go.", **names}
    for page in PAGES:
        response = await admin.get(address(page, **names), params=query)
        assert response.status_code in (200, 404), page.path
        assert "default-src 'none'" in response.headers["content-security-policy"]
    assert await site.reach.verify_audit() == before
    assert "Approve" in await admin.read(f"/inbox/{names['wait_id']}")


async def test_nothing_of_anothers_shows_or_changes(site):
    names, other = await belongings(site), await site.person("other", scopes=SCOPES)
    before = await site.reach.verify_audit()
    prying = {"by": "owner", "asked_by": "owner", "decision": "approve", "action": "disable", "tool": "echo"}
    for page in (page for page in PAGES if page.scope and page.path != "/tools/-/try"):
        sent = {"params": prying} if page.method == "GET" else {"data": prying | names | {"csrf": other.csrf}}
        response = await other.request(page.method, address(page, **names), **sent)
        assert SECRET not in response.text, page.path
        assert response.status_code == 404 or not re.search("task_id|wait_id", page.path), page.path
    assert await site.reach.verify_audit() == before
    assert "read_payroll" not in await other.read("/tools")
    await other.read("/tools/read_payroll", 404)
    await other.read("/tools/-/lint", 403)


async def test_an_approver_sees_the_wait_and_an_auditor_the_task(site):
    names = await belongings(site)
    approver = await site.person("lead", roles=["approver"], scopes=["read", "settle"])
    inbox = await approver.read("/")
    assert "set_stock" in inbox and inbox.count("echo") == 1  # in the request, and not as a call
    await approver.read(f"/tasks/{names['task_id']}", 404)
    auditor = await site.person("audit", roles=["auditor"], scopes=SCOPES)
    assert SECRET in await auditor.read(f"/tasks/{names['task_id']}")
    await auditor.send_form(f"/inbox/{names['wait_id']}", 404, decision="approve")
    await auditor.send_form(f"/tasks/{names['task_id']}/cancel", 403)
    assert site.shop.writes == []


async def test_a_session_ends_with_its_key_its_time_or_a_sign_out(site, clock):
    key, token = await site.keys.create("buyer")
    revoked, expired, left = site.stranger(), await site.person(), await site.person()
    cookie = (await revoked.sign_in(f" {token}\n")).history[0].headers["set-cookie"]
    assert "HttpOnly" in cookie and "SameSite=lax" in cookie and token not in cookie
    store = site.reach.runtime.store
    stored = repr(
        [tuple(row) for row in await store.db.read(lambda tx: tx.all(Query(select(documents))))]
    ).encode()
    stored += b"".join(path.read_bytes() for path in store.folder.parent.glob("reach.db*") if path.is_file())
    assert not any(it.encode() in stored for it in (token, *revoked.cookies.values()))
    assert (await revoked.get("/tasks")).url.path == "/tasks"

    await site.keys.revoke(key.id)
    assert (await revoked.get("/tasks")).url.path == "/sign-in"
    assert "revoked" in words(await revoked.sign_in(token))
    copied = site.stranger(cookie="; ".join(map("=".join, left.cookies.items())))
    assert (await copied.get("/tasks")).url.path == "/tasks"
    await left.send_form("/sign-out")
    assert (await copied.get("/tasks")).url.path == "/sign-in"
    clock.advance(SESSION_SECONDS)
    assert (await expired.get("/tasks")).url.path == "/sign-in"


async def test_an_invitation_works_once_and_not_for_long(site, clock):
    code, late = [await Sessions(site.service).invite() for _ in range(2)]
    assert (await site.stranger().sign_in("", code=code)).url.path == "/"
    assert "has been used" in words(await site.stranger().sign_in("", code=code))
    assert (await site.stranger().sign_in("", code=ADMIN_TOKEN)).status_code == 401
    clock.advance(INVITATION_SECONDS)
    assert (await site.stranger().sign_in("", code=late)).status_code == 401


async def test_signing_in_is_for_our_own_pages_and_leads_to_them(site):
    for target in ("//example.com", "https://example.com", "/\\example.com", "/a/..//example.com", "/a\r\nb"):
        response = await site.stranger().sign_in(ADMIN_TOKEN, next=target)
        assert response.history[0].headers["location"] == "/"
    assert (await site.stranger(origin="https://example.com").sign_in(ADMIN_TOKEN)).status_code == 403
    behind_tls = await site.stranger(origin="https://localhost").sign_in(ADMIN_TOKEN)
    assert "Secure" in behind_tls.history[0].headers["set-cookie"]
    assert (await site.stranger().sign_in("x" * 100_000)).status_code == 413


async def test_a_pasted_key_is_not_stored(site):
    _, token = await site.keys.create("buyer")
    await (buyer := site.stranger()).sign_in(token)
    await buyer.send_form("/ask", request=plan(f"My key is {token}"))
    assert [line.request for line in await site.reach.tasks()] == [plan("My key is [redacted]")]


@pytest.mark.parametrize(
    "path",
    [
        *("/tasks?before=x", "/tools?offset=-1", "/tools?offset=" + "9" * 30, "/audit?page=x"),
        *("/audit?since=0001-01-01", "/audit/export?until=9999-12-31", "/inbox?at=x&path=1&self=2"),
    ],
)
async def test_a_bad_address_is_explained(admin, path):
    assert "That did not work" in await admin.read(path, 400)
