"""A database's URL, and the engine that it names."""

from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from pydantic import SecretStr, TypeAdapter, ValidationInfo

from agentreach import ConfigPath, extras
from agentreach.connectors.sql.database import SqlDatabase
from agentreach.connectors.sql.sqlite import SQLite
from agentreach.i18n import phrase

# Each is the name of a module here, and of the extra that installs its driver.
_ENGINES = {"postgresql": "postgres", "postgres": "postgres", "mysql": "mysql", "mariadb": "mysql"}
_SHAPE = (
    'it must look like "sqlite:///shop.db", "postgresql://USER:PASSWORD@HOST/NAME" or '
    '"mysql://USER:PASSWORD@HOST/NAME". In a password, write / ? # % [ ] as %2F %3F %23 %25 %5B %5D'
)


@dataclass(eq=False, repr=False)
class Address(SecretStr):
    """Its secret is the password alone, which may turn up without the rest of the URL."""

    engine: str
    database: str
    login: dict[str, Any] = field(default_factory=dict)  # host, port, user, password and the URL's options

    def __post_init__(self) -> None:
        super().__init__(self.login.get("password", ""))

    def open(self) -> SqlDatabase:
        if self.engine == "sqlite":
            return SQLite(Path(self.database))
        extras.require(self.engine, phrase("extra.for_database"))
        module = import_module(f"agentreach.connectors.sql.{self.engine}")
        database: SqlDatabase = module.Server(self.database, self.login)
        return database


def parse_address(url: Any, info: ValidationInfo) -> Address:
    text = url.get_secret_value() if isinstance(url, SecretStr) else str(url).strip()
    scheme, _, path = text.partition(":///")
    if scheme == "sqlite" and path not in ("", ":memory:"):
        return Address("sqlite", str(TypeAdapter(ConfigPath).validate_python(path, context=info.context)))
    try:
        parts = urlsplit(text)
        engine = _ENGINES[parts.scheme.partition("+")[0]]
        port = parts.port
    except (KeyError, ValueError):
        raise ValueError(_SHAPE) from None  # the parser's own message may quote the password
    if "@" in parts.path + parts.query + parts.fragment or not parts.path[1:]:
        raise ValueError(_SHAPE)
    named = {"host": parts.hostname, "user": parts.username, "password": parts.password}
    login: dict[str, Any] = {key: unquote(value) for key, value in named.items() if value}
    login |= ({"port": port} if port else {}) | dict(parse_qsl(parts.query))
    return Address(engine, unquote(parts.path[1:]), login)
