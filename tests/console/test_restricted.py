"""No page or route shows an auditor what only the requester's role may see."""

from agentreach import Principal, ToolContext, tool

PHONE = "13800001111"


@tool(risk="L0")
def phones(context: ToolContext) -> list[dict]:
    """Look up the phone numbers."""
    context.restrict_to("support")
    return [{"phone": PHONE}]


@tool(risk="L0")
def echo(text: str) -> str:
    """Say it again."""
    return text


async def test_an_auditor_needs_the_role_too(open_site):
    site = await open_site(tools=[phones, echo])
    options = {"principal": Principal("sue", ["support"]), "session": "s"}
    await site.reach.call("phones", **options)
    task = await site.reach.call("echo", {"text": "$r1[0].phone"}, **options)
    own = [f"/tasks/{task.id}{rest}" for rest in ("", "/calls/c1", "/results/r1", "/results/r2")]
    own += [f"/ask/{task.id}", f"/agent/task/{task.id}"]
    for name, roles in [("al", ["auditor"]), ("cleo", ["auditor", "support"])]:
        person = await site.person(name, roles=roles)
        person.headers["Authorization"] = f"Bearer {(await site.keys.create(name, roles=roles))[1]}"
        is_cleared = "support" in roles
        for path in own:
            response = await person.get(path)
            assert (response.status_code, PHONE in response.text) == (
                200 if is_cleared else 403,
                is_cleared,
            ), path
        for path in ("/tasks", "/audit", "/overview", "/tools/echo", "/agent/audit"):
            response = await person.get(path)
            assert response.status_code == 200 and (is_cleared or PHONE not in response.text), path
