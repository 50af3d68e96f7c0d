"""The platforms that a `[chat.NAME]` table can name."""

from collections.abc import Mapping
from pkgutil import resolve_name
from typing import Any

from pydantic import SecretStr

from agentreach.api.bot_store import BotState
from agentreach.chat.queues import cause_of, is_passing
from agentreach.chat.transport import Transport
from agentreach.core.codec import clip
from agentreach.core.errors import ConfigError, ToolError
from agentreach.core.masking import Scrubber
from agentreach.core.validation import validated
from agentreach.text.quantities import counted

TRANSPORTS = {
    "feishu": "agentreach.chat.feishu.transport:Feishu",
    "lark": "agentreach.chat.feishu.transport:Feishu",
    "dingtalk": "agentreach.chat.dingtalk.transport:DingTalk",
    "wecom": "agentreach.chat.wecom.transport:WeCom",
    "slack": "agentreach.chat.slack.transport:Slack",
}

_UNKNOWN = BotState(is_running=None)


def transport_for(name: str, table: Mapping[str, Any], scrubber: Scrubber) -> Transport:
    """A table that is named after a platform needs no `type`."""
    kind = table.get("type", name)
    if not isinstance(kind, str) or kind not in TRANSPORTS:
        raise ConfigError(f"chat.{name}.type: set it to one of {', '.join(TRANSPORTS)}.")
    transport: type[Transport] = resolve_name(TRANSPORTS[kind])
    settings = validated(transport.Settings, {**table, "type": kind}, "chat", name)
    for _, value in settings:
        if isinstance(value, SecretStr):
            scrubber.learn(value.get_secret_value())
    return transport(settings)


async def check_bot(
    name: str, table: Mapping[str, Any], scrubber: Scrubber, state: BotState = _UNKNOWN
) -> str:
    """For `reach doctor`."""
    transport = transport_for(name, table, scrubber)
    would_evict = transport.check_evicts and state.is_running is not False
    found = _as_stored(state) if would_evict else await _checked(transport)
    if not (users := transport.settings.users):
        return f"{found}; no users yet. Write to the bot, and it tells you the id for [chat.{name}.users]"
    found = f"{found}; {counted(len(users), 'user')}"
    if transport.writes_first or not (silent := [it for it in users if it not in state.greeted]):
        return found
    advice = "Cards and private answers wait until a person has written to the bot once in private"
    return f"{found}. {advice}. Not yet seen to have done so: {clip(', '.join(silent), 500)}"


def _as_stored(state: BotState) -> str:
    if state.is_running is None:
        raise ToolError("It is not checked, since only the store tells whether that would evict a node.")
    if state.trouble:
        raise ToolError(f"The node that runs the bot has no connection. {state.trouble}")
    return "a node runs the bot and reports no fault, so its one connection was left alone"


async def _checked(transport: Transport) -> str:
    try:
        return await transport.check()
    except Exception as error:
        if isinstance(error, ToolError) or not is_passing(error):
            raise
        raise ToolError(f"The platform cannot be reached. {cause_of(error)}") from None
    finally:
        await transport.close()
