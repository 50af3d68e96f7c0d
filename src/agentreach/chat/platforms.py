"""The platforms that a `[chat.NAME]` table can name."""

from collections.abc import Mapping
from pkgutil import resolve_name
from typing import Any

from pydantic import SecretStr

from agentreach.chat.queues import cause_of, is_passing
from agentreach.chat.transport import Transport
from agentreach.core.errors import ConfigError, ToolError
from agentreach.core.masking import Scrubber
from agentreach.core.validation import validated
from agentreach.text.quantities import counted

TRANSPORTS = {
    "feishu": "agentreach.chat.feishu.transport:Feishu",
    "lark": "agentreach.chat.feishu.transport:Feishu",
    "dingtalk": "agentreach.chat.dingtalk.transport:DingTalk",
}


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


async def check_bot(name: str, table: Mapping[str, Any], scrubber: Scrubber) -> str:
    """For `reach doctor`."""
    transport = transport_for(name, table, scrubber)
    try:
        found = await transport.check()
    except Exception as error:
        if isinstance(error, ToolError) or not is_passing(error):
            raise
        raise ToolError(f"The platform cannot be reached. {cause_of(error)}") from None
    finally:
        await transport.close()
    if users := transport.settings.users:
        return f"{found}; {counted(len(users), 'user')}"
    return f"{found}; no users yet. Write to the bot, and it tells you the id for [chat.{name}.users]"
