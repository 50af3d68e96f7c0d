"""Chooses how an operation is authenticated, and puts each secret in its place."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from agentreach import ConfigError
from agentreach.connectors.openapi.document import Document, Node, Unusable, as_dict, as_list, as_text
from agentreach.connectors.openapi.operations import Operation


@dataclass(frozen=True)
class Scheme:
    location: str
    name: str
    prefix: str = ""

    def written(self, secret: str) -> str:
        """A value that starts with a word of its own, such as "Token abc", is left alone."""
        if self.prefix == "Basic" and ":" in secret:
            return f"Basic {base64.b64encode(secret.encode()).decode()}"
        return f"{self.prefix} {secret}" if self.prefix and " " not in secret else secret


# Each scheme with its fixed secret, or with None for the caller's credential.
SchemeCredentials = list[tuple[Scheme, str | None]]

_BEARER = Scheme("header", "Authorization", "Bearer")


class Security:
    def __init__(
        self,
        document: Document,
        operations: Sequence[Operation],
        fixed: Mapping[str, str],
        has_credential: bool,
        credential_scheme: str | None,
    ) -> None:
        self._document = document
        self._fixed = fixed
        self.schemes = _schemes_in(document)
        if unknown := {*fixed, *filter(None, [credential_scheme])} - self.schemes.keys():
            known = ", ".join(self.schemes) or "none, so use headers or credential_header"
            raise ConfigError(f'The document has no security scheme "{min(unknown)}". It has: {known}.')
        free = [name for name in self.schemes if name not in fixed]
        free.sort(key=lambda name: self.schemes[name].prefix == "Basic")
        for_credential = ([credential_scheme] if credential_scheme else free) if has_credential else []
        self._ranks = {name: rank for rank, name in enumerate(for_credential)}
        self._has_credential = has_credential
        self._is_silent = not any(map(self._requirements, operations))

    def login_of(self, operation: Operation) -> SchemeCredentials:
        if self._is_silent:  # the document never says what is needed, so all that is configured goes
            login: SchemeCredentials = [(self.schemes[name], secret) for name, secret in self._fixed.items()]
            scheme = self.schemes[next(iter(self._ranks))] if self._ranks else _BEARER
            return [*login, (scheme, None)] if self._has_credential else login
        ways = [list(as_dict(way)) for way in self._requirements(operation)]
        self._document.count("fields", len(ways) + sum(map(len, ways)))
        # A user's own identity comes before a shared one.
        possible = [found for way in ways if way and (found := self._ranked(way))]
        _, own, way = min(possible, key=lambda found: found[0], default=(0, None, []))
        return [(self.schemes[name], None if name == own else self._fixed[name]) for name in way]

    def _ranked(self, way: list[str]) -> tuple[int, str | None, list[str]] | None:
        """If we have all its secrets: its rank, and the scheme that the credential is for."""
        own = min((name for name in way if name in self._ranks), key=self._ranks.__getitem__, default=None)
        if any(name != own and name not in self._fixed for name in way):
            return None
        return (len(self._ranks) if own is None else self._ranks[own]), own, way

    def needs_login(self, operation: Operation) -> bool:
        ways = self._requirements(operation)
        return bool(ways) and all(ways)

    def _requirements(self, operation: Operation) -> list[Node]:
        return as_list(operation.given.get("security", self._document.root.get("security")))


def _schemes_in(document: Document) -> dict[str, Scheme]:
    root = document.root
    schemes = {}
    declared = root.get("securityDefinitions") or as_dict(root.get("components")).get("securitySchemes")
    for name, given in as_dict(declared).items():
        try:
            schemes[name] = _scheme(document.resolved(given))
        except Unusable as error:
            document.omit(f"the security scheme {name}", error)
    return schemes


def _scheme(given: Node) -> Scheme:
    kind, location, name = (as_text(given.get(key)) for key in ("type", "in", "name"))
    word = as_text(given.get("scheme")).lower() if kind == "http" else kind.lower()
    if word == "apikey" and location in ("header", "query", "cookie") and name.isprintable() and name:
        return Scheme(location, name)
    if word == "basic":
        return Scheme("header", "Authorization", "Basic")
    if word in ("bearer", "oauth2", "openidconnect"):
        return _BEARER
    if word == "token":
        return Scheme("header", "Authorization", "Token")
    raise Unusable(f'"{word[:40]}" is not supported')
