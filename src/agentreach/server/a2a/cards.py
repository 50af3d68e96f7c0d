"""Agent cards. The public one says how to call, and nothing of what is here."""

from collections.abc import Iterable
from urllib.parse import quote

from a2a import types

from agentreach.toolkit.agents import AgentTool
from agentreach.toolkit.tools import Tool

_NAME = "Agent-Reach"
_DESCRIPTION = "Carries out a request with its tools, and answers with a receipt of what was done."
_MODES = ["text/plain", "application/json"]
_MAX_SKILLS = 100


def public_card(base_url: str) -> types.AgentCard:
    return _card(_NAME, _DESCRIPTION, f"{base_url}/a2a", [_any_request()])


def app_card(base_url: str, tools: Iterable[Tool]) -> types.AgentCard:
    """With a skill for each of the caller's agents, and then for its other tools."""
    listed = sorted(tools, key=lambda tool: not isinstance(tool, AgentTool))[:_MAX_SKILLS]
    return _card(_NAME, _DESCRIPTION, f"{base_url}/a2a", [_any_request(), *map(_skill, listed)])


def agent_card(base_url: str, agent: AgentTool) -> types.AgentCard:
    url = f"{base_url}/a2a/{quote(agent.name, safe='')}"
    return _card(agent.name, agent.description, url, [_skill(agent)], agent.version)


def _any_request() -> types.AgentSkill:
    return types.AgentSkill(id="request", name="Any request", description=_DESCRIPTION, tags=["general"])


def _skill(tool: Tool) -> types.AgentSkill:
    is_agent = isinstance(tool, AgentTool)
    # The further lines of a tool's description are for the model that calls it.
    description = tool.description if is_agent else tool.description.partition("\n")[0]
    tags = ["agent" if is_agent else "tool"]
    return types.AgentSkill(id=tool.name, name=tool.name, description=description or tool.name, tags=tags)


def _card(
    name: str, description: str, url: str, skills: list[types.AgentSkill], version: str = "1"
) -> types.AgentCard:
    bearer = types.HTTPAuthSecurityScheme(scheme="Bearer", description="An API key or an OIDC JWT.")
    return types.AgentCard(
        name=name,
        description=description,
        version=version,
        supported_interfaces=[
            types.AgentInterface(url=url, protocol_binding="JSONRPC", protocol_version=protocol)
            for protocol in ("1.0", "0.3")
        ],
        capabilities=types.AgentCapabilities(streaming=True, extended_agent_card=True),
        security_schemes={"token": types.SecurityScheme(http_auth_security_scheme=bearer)},
        security_requirements=[types.SecurityRequirement(schemes={"token": types.StringList()})],
        default_input_modes=[*_MODES, "*/*"],
        default_output_modes=_MODES,
        skills=skills,
    )
