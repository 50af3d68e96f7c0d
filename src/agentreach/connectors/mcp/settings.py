"""How to reach a server: the keys of reach.toml, or an entry of an `mcpServers` file."""

import json
import os
import re
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, Self
from urllib.parse import parse_qsl, unquote, urlsplit

from pydantic import BaseModel, ConfigDict, Field, SecretStr, model_validator

from agentreach import ConfigPath
from agentreach.connectors.common import HeaderName, secret_headers
from agentreach.secret_names import is_secret_name

_VARIABLE = re.compile(r"\$\{(?:env:)?([^}:]+(?::[^}-][^}]*)?)(?::-([^}]*))?\}")


class ServerSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", validate_default=True, hide_input_in_errors=True)

    command: list[str] = Field(default_factory=list, repr=False)
    """The program and its arguments. It is looked up on `PATH`, and then beside the running Python."""
    env: dict[str, str] = Field(default_factory=dict, repr=False)
    """Environment variables for the program. It inherits only a few, such as `PATH` and `HOME`."""
    cwd: ConfigPath = Path()
    """The program's working folder."""
    url: str = Field(default="", repr=False)
    """The URL of a remote server, to use instead of `command`."""
    headers: dict[HeaderName, str] = Field(default_factory=dict, repr=False)
    """Headers to send with each request to `url`."""
    transport: Literal["http", "sse"] | None = None
    """The transport for `url`. The default is `sse` if `url` ends in `/sse`, and `http` otherwise."""
    credential: str | None = None
    """The name of the credential to send with calls."""
    credential_header: HeaderName = "Authorization"
    """The header that carries the credential, for a server at `url`."""
    credential_env: str | None = None
    """The environment variable that carries the credential, for a server run by `command`."""
    secrets: list[SecretStr] = Field(default_factory=list)
    """Secret values to scrub, in addition to those that are detected in the other keys."""

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.url and not re.match(r"https?://[^/?#\s]+\S*$", self.url):
            raise ValueError("url must be a whole address, such as https://mcp.example.com/mcp")
        if self.command and (self.url or self.headers or self.transport):
            raise ValueError("give command or url, not both; headers and transport go with url")
        if self.url and (self.env or self.credential_env):
            raise ValueError("env and credential_env go with command; a url takes headers")
        if self.command and bool(self.credential) != bool(self.credential_env):
            raise ValueError("give both credential and credential_env, the variable that the server reads")
        self.secrets += secret_headers(self.headers).values()
        self.secrets += map(SecretStr, self._secret_values())
        return self

    @property
    def is_sse(self) -> bool:
        return self.transport == "sse" or (not self.transport and urlsplit(self.url).path.endswith("/sse"))

    @property
    def title(self) -> str:
        """Names the server without what may be secret: the arguments, or the rest of the URL."""
        return Path(self.command[0]).name if self.command else urlsplit(self.url).netloc.rpartition("@")[2]

    def _secret_values(self) -> Iterator[str]:
        named = [
            *self.env.items(),
            *((flag, value) for flag, value in pairwise(self.command) if re.fullmatch(r"-[\w-]+", flag)),
            *(word.partition("=")[::2] for word in self.command),
        ]
        for text in (self.url, *self.env.values(), *self.command):
            named += parse_qsl(text.partition("?")[2]) if "://" in text else []
            for password in re.findall(r"://[^/:@\s]*:([^/\s]+)@", text):
                yield from (password, unquote(password))
        for name, value in named:
            is_named = is_secret_name(name) or re.search("headers?$", name, re.I)
            # A short value, as in GROUP_KEY=id, is an ordinary word unless it is called a password.
            if is_named and (len(value) >= 8 or re.search("pass|pwd", name, re.I)):
                yield from (value, *re.findall(r"(?:Bearer|Basic) +([\w.~+/=-]+)", value))


def servers_in(path: Path) -> dict[str, Any]:
    """The enabled entries of a file as other MCP clients keep it, by name."""
    try:
        found = json.loads(path.read_bytes())
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}. Correct the path") from None
    except (ValueError, RecursionError) as error:
        hint = "It must be UTF-8, with no comments, no comma at the end of a list, and \\\\ for a backslash"
        raise ValueError(f"{path} is not valid JSON: {error}. {hint}") from None
    entries = found.get("mcpServers", found.get("servers")) if isinstance(found, dict) else None
    if not (isinstance(entries, dict) and all(isinstance(entry, dict) for entry in entries.values())):
        raise ValueError(f'{path} must hold {{"mcpServers": {{"NAME": {{"command": …}}}}}}')
    return {name: entry for name, entry in entries.items() if not entry.get("disabled")}


def settings_of(name: str, entry: dict[str, Any], folder: Path) -> dict[str, Any]:
    """An entry in our keys. Those of other clients, such as `autoApprove`, are dropped."""

    def filled(match: re.Match[str]) -> str:
        if (value := os.environ.get(match[1], match[2])) is None:
            raise ValueError(f'server "{name}" uses {match[0]}, which is not set. Export it, or fill it in')
        return value

    def expanded(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: expanded(item) for key, item in value.items()}
        if isinstance(value, list):
            return [expanded(item) for item in value]
        return _VARIABLE.sub(filled, value) if isinstance(value, str) else json.dumps(value)

    command = entry.get("command")
    arguments = entry.get("args") or []
    url = entry.get("url") or entry.get("serverUrl") or entry.get("httpUrl") or entry.get("baseUrl")
    if not (command or url) or not isinstance(arguments, list):
        raise ValueError(f'server "{name}" needs a "command", with "args" as a list, or a "url"')
    if command:
        ours = {"command": [command, *arguments], "env": entry.get("env") or {}}
        return {**expanded(ours), "cwd": folder / Path(expanded(entry.get("cwd") or ".")).expanduser()}
    is_sse = "sse" in (entry.get("type"), entry.get("transport"))
    ours = {"url": url, "headers": entry.get("headers") or {}}
    return {**expanded(ours), "transport": "sse" if is_sse else None}
