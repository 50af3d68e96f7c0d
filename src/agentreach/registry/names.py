"""Any name is a tool name. Providers take only some."""

import re

from agentreach.core.codec import digest

_ACCEPTED = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")


def has_an_address(name: str) -> bool:
    """Whether it can end a URL's path. Clients resolve dots, and /tools/-/ holds the reports."""
    steps = name.split("/")
    return steps[0] != "-" and not {"", ".", ".."}.intersection(steps)


def wire_name(name: str) -> str:
    """Depends on the name alone, so it stays the same whichever other tools there are."""
    if _ACCEPTED.fullmatch(name):
        return name
    readable = re.sub(r"[^A-Za-z0-9_-]+", "_", name).strip("_-")
    return f"{readable if readable[:1].isalpha() else 'tool' + readable}"[:55] + f"_{digest(name)[:8]}"
