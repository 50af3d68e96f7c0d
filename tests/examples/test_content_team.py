from pathlib import Path

import pytest

from agentreach import Reach
from agentreach.core.messages import Reply
from agentreach.testing import ScriptedModel, call
from tests.support.tasks import decide

DRAFT = "# Brewing tea\n\n龙井 likes water at 80 degrees."
PLAN = '{"title": "Brewing tea", "points": ["龙井 likes 80 degrees"]}'
# By how their instructions begin. A call of an agent takes a handle, and so does each call that it makes.
SCRIPTS = {
    "You are the editor": [
        call("plan_article", task="How to brew tea."),
        call("write_article", title="$r1.title", points="$r1.points"),
        call("illustrate_article", task="Chart the table $r2."),
        call("review_article", task="Review the draft $r4."),
        call("publish_article", draft="$r4", picture="$r6"),
        "Finished.",
    ],
    "Find the facts": [call("find_facts"), PLAN],
    "Write about": [call("save_draft", markdown=DRAFT), "It is $r4."],
    "Draw one chart": [call("draw_chart", rows="$r2"), "It is $r6."],
    "Read the draft": [call("read_draft", draft="$r4"), '{"approved": true, "remarks": "It holds."}'],
}


def next_turn(request):
    [script] = (turns for start, turns in SCRIPTS.items() if request.system.startswith(start))
    return script[sum(isinstance(message, Reply) for message in request.messages)]


@pytest.fixture
async def team(enter_example):
    enter_example("content_team")
    async with Reach.from_config(
        model=ScriptedModel(*[next_turn] * 6), routing={"keywords_only": True}
    ) as reach:
        yield reach


async def test_four_agents_make_one_article_and_pass_it_on_by_handle(team):
    task = await team.run("Publish an article on brewing tea.")
    assert [wait.tool for wait in task.waits] == ["publish_article"] and not Path("articles").exists()
    task = await decide(team, task, "approve")
    assert {task.status, *(entry.status for entry in task.receipt)} == {"success"}
    assert [(entry.agent, entry.tool) for entry in task.receipt if entry.agent] == [
        ("plan_article", "find_facts"),
        ("write_article", "save_draft"),
        ("illustrate_article", "draw_chart"),
        ("review_article", "read_draft"),
    ]
    [folder] = Path("articles").iterdir()
    assert (folder / "article.md").read_text("utf-8").startswith(DRAFT)
    assert "Longjing 龙井: 80" in (folder / "chart.svg").read_text("utf-8")
    asked = {request.system[:11]: repr(request.messages) for request in team.runtime.model().requests}
    assert "龙井 likes 80 degrees" in asked["Write about"]
    assert "likes water" in asked["Read the dr"]


async def test_each_agent_is_found_by_its_contract(team):
    needs = {
        "research the topic and outline it": "plan_article",
        "write the text from this plan": "write_article",
        "draw a picture for the article": "illustrate_article",
        "check the draft against the facts": "review_article",
    }
    assert {need: (await team.find_tools(need, k=1))[0].name for need in needs} == needs
