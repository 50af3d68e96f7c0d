"""Reads the operations of Swagger 2.0 and OpenAPI 3 into one form."""

import keyword
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from yarl import URL

from agentreach import ConfigError
from agentreach.connectors.common import excerpt
from agentreach.connectors.openapi.document import Document, Node, Unusable, as_dict, as_list, as_text, is_set
from agentreach.net.hosts import Hosts

_SUMMARY_CHARACTERS = 200
_DESCRIPTION_CHARACTERS = 600

_READING = "Use it to read (查询), not to change anything."
_CHANGING = "Use it to make this change (修改、更新), not to look things up."
# A POST may only search or calculate, so nothing here says that it writes.
_ACTING = "Use it for what it says, not for another job."
_USES = {
    "GET": _READING,
    "HEAD": "Use it to see if something exists (是否存在), not for its content.",
    "POST": _ACTING,
    "PUT": _CHANGING,
    "PATCH": _CHANGING,
    "DELETE": "Use it to remove this (删除), never unasked.",
}
_POST_IN_CHINESE = "提交、创建"  # so that a Chinese request finds an operation that is described in English
METHODS = ("get", "head", "post", "put", "patch", "delete", "options", "trace")
FORM = "application/x-www-form-urlencoded"
MULTIPART = "multipart/form-data"
JSON = "application/json"
VARIABLE = re.compile(r"\{([^{}]+)\}")


@dataclass(frozen=True)
class Parameter:
    name: str
    location: str  # also "field" of a form, "file" of a multipart body, or "body"
    style: str = "form"  # also "json"
    explode: bool = True
    media_type: str = ""


@dataclass
class Operation:
    name: str
    method: str
    path: str
    given: Node  # as in the document, with what its path says for all methods
    parameters: dict[str, Parameter] = field(default_factory=dict)  # by the name of the argument
    schemas: Node = field(default_factory=dict)  # likewise, as in the document
    required: list[str] = field(default_factory=list)
    media_type: str = ""  # of the body
    fields: dict[str, Parameter] = field(default_factory=dict)  # of a form, where they are not as usual

    def __str__(self) -> str:
        return f"{self.method} {self.path}"

    @cached_property
    def pattern(self) -> str:
        """The path in lower case, with a * for each variable."""
        return VARIABLE.sub("*", re.split("[?#]", self.path)[0]).lower().rstrip("/")

    @cached_property
    def steps(self) -> list[str]:
        return [step for step in self.pattern.split("/") if step]

    @cached_property
    def tags(self) -> list[str]:
        return list(filter(None, map(as_text, as_list(self.given.get("tags")))))

    def add(self, parameter: Parameter, schema: Any, description: str, required: bool) -> None:
        # An argument's name keeps to letters, digits and a few marks, and a file's to what Python takes.
        allowed = r"\w" if parameter.location == "file" else r"\w.-"
        name = re.sub(rf"[^{allowed}]+", "_", parameter.name).strip("_")[:60] or "value"
        if parameter.location == "file" and (keyword.iskeyword(name) or not name.isidentifier()):
            name = "file"
        is_taken = name in self.parameters
        is_lost = name != parameter.name and parameter.name not in description
        if is_lost and (is_taken or re.search("[<>=!~]", parameter.name)):
            # The marks were what told it apart, as with Sent< and Sent>.
            description = f'{description} The API calls it "{parameter.name}".'.strip()
        if is_taken or (name == "body" and parameter.location != "body"):
            name = f"{parameter.location}_{name}"
        name = _unused(name, self.parameters)
        self.parameters[name] = parameter
        self.schemas[name] = {"allOf": [schema], "description": description}
        self.required += [name] if required else []


def is_json(media_type: str) -> bool:
    return bool(re.match(r"(application|text)/([^;]*[+-])?json *(;|$)", media_type, re.IGNORECASE))


def operations_in(document: Document) -> Iterator[Operation]:
    """Named, but with no arguments yet: a name must not depend on which operations are chosen."""
    names: set[str] = set()
    for path, entry in as_dict(document.root.get("paths")).items():
        try:
            shared = {} if path.startswith("x-") else document.resolved(entry)
        except Unusable as error:
            document.omit(path, error)
            continue
        for key, given in shared.items():
            if (method := key.lower()) not in METHODS:
                continue
            try:
                if not isinstance(given, dict):
                    raise Unusable("it is not an object")
                own: Node = {"servers": shared.get("servers")} | document.resolved(given)
            except Unusable as error:
                document.omit(f"{method.upper()} {path}", error)
                continue
            own["parameters"] = [*as_list(shared.get("parameters")), *as_list(own.get("parameters"))]
            document.count("parameters", len(own["parameters"]))
            names.add(name := _name(as_text(own.get("operationId")), method, path, names))
            yield Operation(name, method.upper(), "/" + path.strip().removeprefix("/"), own)
    for name in as_dict(document.root.get("webhooks")):
        document.omit(f"the webhook {name}", "it is a request that the API sends")


def _name(identifier: str, method: str, path: str, taken: Collection[str]) -> str:
    by_path = f"{method}_" + VARIABLE.sub(r"by_\1", path)
    given, made = (re.sub(r"[^\w-]+|_{3,}", "_", text).strip("_")[:128] for text in (identifier, by_path))
    return given if given and given not in taken else _unused(re.sub("_+", "_", made), taken)


def _unused(name: str, taken: Collection[str]) -> str:
    while name in taken:
        name += f"_{len(taken) + 1}"
    return name


def description_of(operation: Operation, api: str, notes: str) -> str:
    summary, details = (as_text(operation.given.get(key)) for key in ("summary", "description"))
    lines = [
        "Deprecated." if is_set(operation.given.get("deprecated")) else "",
        "" if details.startswith(summary.rstrip(".。")) else excerpt(summary, _SUMMARY_CHARACTERS),
        excerpt(details, _DESCRIPTION_CHARACTERS),
        f"{excerpt(str(operation), 300)} in {api}. {_USES.get(operation.method, _READING)}",
        _POST_IN_CHINESE if operation.method == "POST" and (summary + details).isascii() else "",
        notes,
    ]
    return "\n".join(filter(None, lines))


def address_of(text: str) -> URL | None:
    with suppress(ValueError):
        url = URL(text.strip())
        if url.scheme in ("http", "https") and url.user is None and not set("{}*") & set(text):
            Hosts([str(url.origin())])
            return url
    return None


def server_of(operation: Operation, document: Document, source: URL | None) -> URL:
    """`source` is where the document was fetched, which a relative address counts from."""
    named = _swagger_server(document) if document.is_swagger else _first_server(operation, document)
    with suppress(ValueError):
        named = str(source.join(URL(named))) if source and "{" not in named else named
    if url := address_of(f"https:{named}" if named.startswith("//") else named):
        return url
    raise ConfigError(f'The document gives no whole address for the API, only "{named[:200]}". Set base_url.')


def _swagger_server(document: Document) -> str:
    host = as_text(document.root.get("host"))
    schemes = as_list(document.root.get("schemes"))
    scheme = "https:" if "https" in schemes else "http:" if "http" in schemes else ""
    return (f"{scheme}//{host}/" if host else "/") + as_text(document.root.get("basePath")).lstrip("/")


def _first_server(operation: Operation, document: Document) -> str:
    servers = as_list(operation.given.get("servers")) or as_list(document.root.get("servers"))
    server = as_dict(servers[0] if servers else None)
    defaults = {name: as_dict(it).get("default") for name, it in as_dict(server.get("variables")).items()}
    return VARIABLE.sub(
        lambda it: as_text(defaults[it[1]]) if it[1] in defaults else it[0], as_text(server.get("url")) or "/"
    )
