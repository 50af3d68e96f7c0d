"""The line that a tool declares for its successful calls, such as "Mailed {attachments} to {to}"."""

from collections.abc import Mapping, Sequence
from string import Formatter
from typing import Any

from msgspec import Struct

from agentreach.core.errors import did_you_mean

MAX_TEMPLATE_CHARACTERS = 300
LANGUAGES = ("en", "zh")

# One template, several of which the first that can be filled is used, or either of these for each language.
DeclaredReceipt = str | Sequence[str] | Mapping[str, str | Sequence[str]]

_BESIDE_ARGUMENTS = ("result", "before", "after", "records")
_EXAMPLE = '"Refunded order {order_id}"'


class ReceiptTemplates(Struct, frozen=True, omit_defaults=True):
    """An intent stores them, so a receipt keeps its words when its tool changes or goes."""

    en: tuple[str, ...] = ()
    zh: tuple[str, ...] = ()
    defaults: dict[str, Any] = {}  # of the parameters that they name

    def in_language(self, code: str) -> tuple[str, ...]:
        return (self.zh if code == "zh" else self.en) or self.en or self.zh


def parse_receipt(
    declared: DeclaredReceipt, parameters: Mapping[str, Any], defaults: Mapping[str, Any]
) -> ReceiptTemplates:
    """Raises ValueError, with the mend, for what could never be filled."""
    by_language = declared if isinstance(declared, Mapping) else {"en": declared}
    if not by_language or by_language.keys() - set(LANGUAGES):
        raise ValueError('receipt: the languages are "en" and "zh". Give one or both.')
    templates = {code: _as_tuple(given) for code, given in by_language.items()}
    names = {name for some in templates.values() for template in some for name in _names_in(template)}
    known = [*parameters.get("properties", ()), *_BESIDE_ARGUMENTS]
    if "properties" in parameters and (unknown := names.difference(known)):
        name = min(unknown)
        raise ValueError(f"receipt: {{{name}}} is not a parameter. {did_you_mean(name, known)}")
    named_defaults = {name: value for name, value in defaults.items() if name in names}
    return ReceiptTemplates(templates.get("en", ()), templates.get("zh", ()), named_defaults)


def pieces(template: str) -> list[tuple[str, list[str]]]:
    """Each stretch of text, with the path of the value that follows it. The last may have none."""
    found = []
    for text, field, format_spec, conversion in Formatter().parse(template):
        path = [] if field is None else field.split(".")
        if format_spec or conversion or not all(path) or "[" in (field or ""):
            raise ValueError("braces hold only a name or a path, such as {to} or {result.id}")
        found.append((text, path))
    return found


def _as_tuple(given: Any) -> tuple[str, ...]:
    templates = (given,) if isinstance(given, str) else given
    if not (isinstance(templates, Sequence) and templates and all(isinstance(it, str) for it in templates)):
        raise ValueError(f"receipt: give a text, such as {_EXAMPLE}, or a list of texts.")
    return tuple(templates)


def _names_in(template: str) -> list[str]:
    if not template.strip() or len(template.splitlines()) > 1 or len(template) > MAX_TEMPLATE_CHARACTERS:
        raise ValueError(
            f"receipt: write one line of at most {MAX_TEMPLATE_CHARACTERS} characters, such as {_EXAMPLE}."
        )
    try:
        return [path[0] for _, path in pieces(template) if path]
    except ValueError as error:
        raise ValueError(
            f'receipt: "{template}" cannot be read: {error}. For a brace itself, write it twice.'
        ) from None
