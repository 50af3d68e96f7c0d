"""Any name is a tool name. Providers take only some."""

import re

from agentreach.core.codec import digest

_ACCEPTED = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")


def wire_name(name: str) -> str:
    """Depends on the name alone, so it stays the same whichever other tools there are."""
    if _ACCEPTED.fullmatch(name):
        return name
    readable = re.sub(r"[^A-Za-z0-9_-]+", "_", name).strip("_-")
    return f"{readable if readable[:1].isalpha() else 'tool' + readable}"[:55] + f"_{digest(name)[:8]}"
