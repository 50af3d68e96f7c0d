"""The templates, and the filters that they show values with. Whatever is not Markup is escaped."""

import re
from collections.abc import Iterable, Sequence
from datetime import datetime
from functools import cache, partial
from importlib.resources import files
from typing import Any

import msgspec
from jinja2 import Environment, PackageLoader, StrictUndefined, pass_context
from jinja2.runtime import Context
from markupsafe import Markup, escape

from agentreach.api import catalogue
from agentreach.api.types import CHANNELS
from agentreach.core import codec
from agentreach.core.cards import splittable
from agentreach.core.labels import Labels, Names, spelt_out
from agentreach.core.masking import mask
from agentreach.core.views import moment, readable
from agentreach.core.waits import Wait
from agentreach.server.console.fields import fields_of
from agentreach.server.console.markdown import render_answer
from agentreach.text import quantities, reasons, receipts, schedules
from agentreach.text.printable import printable
from agentreach.text.values import changes_first, in_words
from agentreach.text.waits import needs, obstacle

_MAX_CELLS = 2000


@cache
def assets() -> dict[str, bytes]:
    return {file.name: file.read_bytes() for file in files(__package__).joinpath("assets").iterdir()}


@cache
def assets_version() -> str:
    return codec.digest(assets())[:8]


def text(value: Any) -> str:
    """Text as it is, and anything else as JSON on one line."""
    return printable(value if isinstance(value, str) else msgspec.json.format(codec.to_text(value), indent=0))


def pretty(value: Any) -> str:
    return text(msgspec.json.format(codec.to_text(value), indent=2))


def with_code(message: str) -> Markup:
    """The runtime's messages put names and commands in backticks."""
    return Markup(re.sub(r"`([^`\n]{1,200})`", r"<code>\1</code>", str(escape(text(message)))))


def masked(raw: str) -> str:
    """Arguments as the model wrote them, unless they hold what views hide."""
    value = readable(raw)
    return raw if mask(value) == value else codec.to_text(mask(value))


def columns(value: Any) -> list[str]:
    """Of a list of objects that is small enough to draw as a table; else none."""
    if not (isinstance(value, list) and all(isinstance(row, dict) for row in value)):
        return []
    names = all_keys(value)
    return names if len(names) * len(value) <= _MAX_CELLS else []


def all_keys(objects: Iterable[dict[str, Any]]) -> list[str]:
    return list(dict.fromkeys(name for it in objects for name in it))


def count(number: float) -> str:
    return f"{number:,.0f}"


def percent(shares: Sequence[float]) -> str:
    """Of a part and its whole. Only none shows as 0%, and only all as 100%."""
    part, whole = shares
    share = min(max(100 * part / whole, 0.1), 99.9) if 0 < part < whole else 100 * bool(part)
    return f"{share:.1f}%".replace(".0%", "%") if whole else "–"


@pass_context
def duration(context: Context, seconds: float | None) -> str:
    told: str = context["page"].language.retell(quantities.duration(seconds))
    return told


@pass_context
def local(context: Context, at: datetime | float) -> datetime:
    return (at if isinstance(at, datetime) else moment(at)).astimezone(context["page"].zone)


@pass_context
def names_of(context: Context, tool: str, labels: Labels | None = None) -> Names:
    """With the labels that a call has stored, or else with those that the tool has now."""
    page = context["page"]
    return Names(tool, labels, page.language) if labels else catalogue.names(page.reach, tool, page.language)


@pass_context
def schedule_card(context: Context, wait: Wait) -> dict[str, Any] | None:
    return schedules.card(wait, context["page"].language, partial(names_of, context))


templates = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    auto_reload=False,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
templates.filters |= {
    it.__name__: it
    for it in (text, pretty, with_code, masked, columns, all_keys, percent, duration, quantities.size, local)
}
templates.filters |= {"number": count, "clip": codec.clip, "markdown": render_answer}
templates.filters |= {"mask": mask, "spelt_out": spelt_out, "in_words": in_words}
templates.globals |= {
    "channels": list(CHANNELS),
    "fields_of": fields_of,
    "names_of": names_of,
    "changes_first": changes_first,
    "zip": zip,
    "receipts": receipts,
    "schedule_card": schedule_card,
    "wording": reasons,
    "splittable": splittable,
    "obstacle": obstacle,
    "needs": needs,
    "assets_version": assets_version,
}
