"""Who is calling, as authentication found. It is in the ASGI scope, under `state` and `caller`."""

from msgspec import Struct

from agentreach.core.keys import Scope
from agentreach.core.principal import Principal


class Caller(Struct, frozen=True):
    principal: Principal
    scopes: frozenset[Scope]
