"""`reach doctor` finds the tool that a provider refuses."""

from agentreach.api.doctor import Doctor
from tests.models.providers import KEY, Canned, Provider

TOOLS = """
from agentreach import Tool

for number in range(70):
    globals()[f"t{number}"] = Tool(name=f"tool_{number}", description="Look.", handler=print, risk="L0")
"""


class Picky(Provider):
    def _refusal(self, path, headers, body, size):
        if any(tool["function"]["name"] == "tool_41" for tool in body["tools"]):
            return Canned(400, {"error": {"message": "Invalid schema"}})
        return super()._refusal(path, headers, body, size)


async def test_each_model_is_sent_the_real_tools_and_the_refused_one_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("CLOUD_LOGIN", KEY)
    (tmp_path / "seventy_tools.py").write_text(TOOLS)
    with Picky("glm", "OK") as first, Provider("kimi", "OK") as second:
        (tmp_path / "reach.toml").write_text(f"""
            modules = ["seventy_tools"]
            credentials.cloud = {{ type = "env", variable = "CLOUD_LOGIN" }}
            [model]
            name = "glm:test"
            base_url = "{first.base_url}"
            credential = "cloud"
            fallback = {{ name = "kimi:test", base_url = "{second.base_url}", api_key = "{KEY}" }}
        """)
        found = {it.part: it for it in await Doctor(tmp_path / "reach.toml").examine()}
    assert [found[it].status for it in ("model", "model.tools", "model.fallback.tools")] == [
        "ok",
        "error",
        "ok",
    ]
    assert found["model.tools"].detail.count("tool_") == found["model.tools"].detail.count("tool_41: ") == 1
    sent = {tool["function"]["name"] for body in second.requests for tool in body["tools"]}
    assert sent >= {"fetch_more", *(f"tool_{number}" for number in range(70))}
