"""From what people type to values: arguments, JSON files and times."""

import re
import sys
import unicodedata
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from pathlib import Path
from typing import Any

import msgspec

from agentreach import Reach, api
from agentreach.cli.maintenance import seconds_of
from agentreach.core import codec
from agentreach.core.cards import Card
from agentreach.core.errors import ReachError
from agentreach.core.inputs import MAX_REQUEST_BYTES
from agentreach.i18n import phrase

_NOT_JSON = (msgspec.DecodeError, RecursionError, UnicodeError)
_PAIR = re.compile(r"([^=＝]+)[=＝](.*)", re.DOTALL)


def read_text(source: str) -> str:
    """A file's text, or for "-" that of standard input."""
    name = "Standard input" if source == "-" else source
    try:
        with Path(source).expanduser().open("rb") if source != "-" else sys.stdin.buffer as file:
            content = file.read(MAX_REQUEST_BYTES + 1)
        if len(content) > MAX_REQUEST_BYTES:
            raise ReachError(f"{name} is over 8 MB. Pass large data as a file that a tool reads.")
        return decoded(content, name)
    except OSError as error:
        raise ReachError(f"Cannot read {name}: {error.strerror}. Check the path.") from None


def decoded(content: bytes, name: str) -> str:
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ReachError(f"{name} is not UTF-8. Save it again with that encoding.") from None


def read_json(source: str) -> Any:
    return parse_json(read_text(source), source)


def parse_json(text: str, subject: str) -> Any:
    try:
        return codec.decode(text)
    except _NOT_JSON as error:
        hint = 'Names and text go in straight double quotes, as in {"sku": "A1"}.'
        raise ReachError(f"{codec.clip(subject, 80)} is not valid JSON: {error}. {hint}") from None


def json_or_text(text: str) -> Any:
    try:
        return codec.decode(text)
    except _NOT_JSON:
        return text


def split_pair(word: str) -> tuple[str, str]:
    if not (pair := _PAIR.fullmatch(word)):
        raise ReachError(f'"{codec.clip(word, 80)}" is not NAME=VALUE. Quote a value that has spaces.')
    return pair[1].strip(), pair[2]


def parse_arguments(
    words: Iterable[str] | None, texts: Collection[str] = (), start: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """A JSON object gives all the arguments, and a pair changes one. Those named in `texts` stay text."""
    arguments = dict(start or {})
    for word in words or ():
        if word.lstrip().startswith(("{", "[", "@")):
            arguments = read_json(word[1:]) if word.startswith("@") else parse_json(word, word)
            if not isinstance(arguments, dict):
                raise ReachError('Arguments are a JSON object, such as {"sku": "A1"}, or NAME=VALUE pairs.')
        else:
            name, text = split_pair(word)
            arguments[name] = text if name in texts else json_or_text(text)
    return arguments


async def text_parameters(reach: Reach, tool: str) -> set[str]:
    """Those that take nothing but text, for which 12345 is an id and no number."""

    def types(schema: Any) -> set[Any]:
        if not isinstance(schema, dict):
            return {None}
        if branches := schema.get("anyOf") or schema.get("oneOf"):
            return set().union(*map(types, branches))
        return set(kind) if isinstance(kind := schema.get("type"), list) else {kind}

    parameters = (await api.tools.current(reach)).parameters(tool) or {}
    properties = parameters.get("properties", {})
    return {name for name, schema in properties.items() if types(schema) - {"null"} == {"string"}}


def parse_time(text: str, option: str, *, ahead: bool = False, day_end: bool = False) -> datetime:
    """A date, a local or zoned time, or a span from now: back, unless `ahead`."""
    with suppress(ValueError, OverflowError):
        day = datetime.combine(date.fromisoformat(text.strip()), time())
        return (day + timedelta(days=day_end)).astimezone()
    with suppress(ValueError, OverflowError):
        return datetime.fromisoformat(text.strip()).astimezone()
    with suppress(ReachError, ValueError, OverflowError):
        return datetime.now().astimezone() + timedelta(seconds=seconds_of(text)) * (1 if ahead else -1)
    raise ReachError(
        f'{option} is "{codec.clip(text, 40)}". '
        "Give a date (2030-01-31), a time (2030-01-31T09:00) or a span (30d, 12h, 15min)."
    )


def waits_named(card: Card, texts: Iterable[str]) -> list[str]:
    """The card's waits that the texts list, by their own ids or by those of their calls."""
    ids = {name: wait.id for wait in card.waits for name in (wait.id, wait.call_id)}
    names = re.findall(r"[^\s,、]+", unicodedata.normalize("NFKC", " ".join(texts)).lower())
    if not names:  # which would approve them all
        raise ReachError(phrase("card.name_one"))
    if unknown := [name for name in names if name not in ids]:
        raise ReachError(phrase("card.not_on_it", id=unknown[0][:60]))
    return [ids[name] for name in names]
