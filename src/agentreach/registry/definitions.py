"""The definition of an HTTP tool, as an admin registers it. docs/reference/registry.md explains each key."""

import re
import unicodedata
from functools import cached_property
from typing import Annotated, Any, Literal, Self
from urllib.parse import quote, unquote

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, field_validator, model_validator
from yarl import URL

from agentreach.connectors.common import HeaderName
from agentreach.core.codec import to_text
from agentreach.core.errors import ToolError, did_you_mean
from agentreach.core.masking import mask
from agentreach.core.receipt_templates import DeclaredReceipt
from agentreach.i18n import phrase
from agentreach.toolkit.tools import DEFAULT_RETRIES, Destinations, Risk

MAX_DESCRIPTION_CHARACTERS = 10_000
MAX_LABEL_CHARACTERS = 256

_PLACE = re.compile(r"\{([^{}]+)\}")
_PLACE_IN_PATH = re.compile(r"%7B(.+?)%7D")  # as URL writes the braces


def _checked_label(text: str) -> str:
    is_hidden = any(
        unicodedata.category(it) in ("Cc", "Cf", "Cs", "Co") for it in text[:MAX_LABEL_CHARACTERS]
    )
    if is_hidden or text != text.strip() or not 0 < len(text) <= MAX_LABEL_CHARACTERS:
        raise ValueError(phrase("http_tool.label", limit=MAX_LABEL_CHARACTERS))
    return text


Label = Annotated[str, AfterValidator(_checked_label)]


class HttpDefinition(BaseModel):
    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True)

    method: Literal["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"] = "GET"
    url: str
    query: list[str] = []
    body: list[str] = []
    headers: dict[HeaderName, str] = {}
    credential_header: HeaderName = "Authorization"
    credential_query: str | None = None
    idempotency_header: HeaderName | None = None  # set only if the API honours it

    # These are fields of `Tool`.
    name: Label
    version: Label = Field("1", coerce_numbers_to_str=True)
    description: str = Field(min_length=1, max_length=MAX_DESCRIPTION_CHARACTERS)
    parameters: dict[str, Any] = {}
    returns: dict[str, Any] | None = None
    purpose: str = ""
    category: str = ""
    receipt: DeclaredReceipt | None = None
    risk: Risk | None = None
    idempotent: bool = False
    outside_text: bool = True
    destinations: Destinations | None = None
    known_destinations: list[str] = []
    internal_destinations: list[str] = []
    credential: str | None = None
    roles: list[str] = []
    bounds: dict[str, Any] = {}
    requires: list[str] = []
    needs_approver: bool = False
    timeout: float | None = None
    retries: int = DEFAULT_RETRIES
    concurrency: int | None = None
    rate: str | None = None
    cache_seconds: float = 0

    @field_validator("method", mode="before")
    @classmethod
    def _in_capitals(cls, method: Any) -> Any:
        return method.upper() if isinstance(method, str) else method

    @cached_property
    def template(self) -> URL:
        return URL(self.url)

    @cached_property
    def places(self) -> dict[str, str]:
        """Where each parameter goes: into the "path", the URL's own "template" query, "query" or "body"."""
        usual = "query" if self.method in ("GET", "HEAD", "DELETE") else "body"
        places = dict.fromkeys(self.parameters.get("properties", {}), usual)
        places |= dict.fromkeys(self.query, "query") | dict.fromkeys(self.body, "body")
        places |= dict.fromkeys(_PLACE.findall(" ".join(self.template.query.values())), "template")
        return places | dict.fromkeys(map(unquote, _PLACE_IN_PATH.findall(self.template.raw_path)), "path")

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        properties = self.parameters.get("properties", {})
        required = self.parameters.get("required", [])
        if not isinstance(properties, dict) or not isinstance(required, list):
            raise ValueError(phrase("http_tool.schema_parts"))
        if self.parameters and not self.parameters.keys() & {"type", "properties"}:
            raise ValueError(phrase("http_tool.schema"))
        if not re.match(r"(?i)https?://[^/?#{}]+([/?]|$)", self.url):
            raise ValueError(phrase("http_tool.url"))
        fixed = {*self.template.query, self.credential_query}
        for name, place in self.places.items():
            if name not in properties:
                raise ValueError(
                    phrase("http_tool.no_parameter", name=name, hint=did_you_mean(name, properties))
                )
            if place == "query" and name in fixed:
                raise ValueError(phrase("http_tool.in_query", name=name))
        if self.body and self.method in ("GET", "HEAD"):
            raise ValueError(phrase("http_tool.no_body", method=self.method))
        constants = {key: value for key, value in self.template.query.items() if not _PLACE.search(value)}
        if mask([self.headers, constants]) != [self.headers, constants]:
            raise ValueError(phrase("http_tool.secret"))
        return self

    def schema_of_arguments(self) -> dict[str, Any]:
        """Closed, so that a call can add nothing to the request. What fills the path is required."""
        schema = {"type": "object", "properties": {}, **self.parameters, "additionalProperties": False}
        for name, place in self.places.items():
            declared = schema["properties"][name]
            required = schema.get("required", [])
            has_default = isinstance(declared, dict) and "default" in declared
            if place == "path" and not has_default and name not in required:
                schema["required"] = [*required, name]
        return schema

    def url_for(self, arguments: dict[str, Any]) -> URL:
        path = "/".join(_segment(segment, arguments) for segment in self.template.raw_path.split("/"))
        query = [
            (key, _PLACE.sub(lambda match: _text(arguments[match[1]]), value))
            for key, value in self.template.query.items()
            if all(arguments.get(name) is not None for name in _PLACE.findall(value))
        ]
        for name, value in self._placed("query", arguments).items():
            values = value if isinstance(value, list) else [value]
            query += [(name, _text(item)) for item in values if item is not None]
        return self.template.with_path(path, encoded=True).with_query(query)

    def body_for(self, arguments: dict[str, Any]) -> dict[str, Any] | None:
        return self._placed("body", arguments) if "body" in self.places.values() else None

    def _placed(self, place: str, arguments: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in arguments.items() if self.places.get(name) == place}


def _segment(template: str, arguments: dict[str, Any]) -> str:
    def fill(match: re.Match[str]) -> str:
        name = unquote(match[1])
        value = arguments.get(name)
        text = "" if value is None or isinstance(value, dict | list) else _text(value)
        # An escaped slash is no safer, since a proxy may decode it before it routes.
        if not text.strip(". ") or "/" in text or "\\" in text:
            message = phrase("http.bad_path_step", field=name)
            raise ToolError(message, code="param_error")
        return quote(text, safe="")

    return _PLACE_IN_PATH.sub(fill, template)


def _text(value: Any) -> str:
    whole = isinstance(value, float) and value.is_integer()  # JSON Schema takes 7.0 for an integer
    return value if isinstance(value, str) else to_text(int(value) if whole else value)
