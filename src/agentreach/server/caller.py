"""Who is calling, as authentication found. It is in the ASGI scope, under `state` and `caller`."""

from typing import Literal

from msgspec import Struct

from agentreach.core.principal import Principal

# What a token may be used for. An agent's token has no "settle", so it cannot approve its own calls.
Scope = Literal["read", "run", "settle", "admin"]
DEFAULT_SCOPES: frozenset[Scope] = frozenset({"read", "run"})


class Caller(Struct, frozen=True):
    principal: Principal
    scopes: frozenset[Scope]
