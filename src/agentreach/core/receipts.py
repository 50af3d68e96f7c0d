"""What the journal says of one call, as data and as a line for a person.

A tool's own words claim that something was done, so they are used only for a call that succeeded and stands.
A line is worded when it is read, so a task whose receipt nobody reads pays nothing for it.
"""

import re
from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import Struct

from agentreach.core import codec
from agentreach.core.labels import Labels, Names, spelt_out
from agentreach.core.masking import HIDDEN, mask
from agentreach.core.outcome import Stored
from agentreach.core.receipt_templates import ReceiptTemplates, pieces
from agentreach.i18n import Language, language_for

MAX_VALUE_CHARACTERS = 80
MAX_LISTED = 5  # items of a list, or fields of an object

_REFERENCE = re.compile(r"\$(r\d+|REF_TO_PREV)(?!\w)")


class Undone(Struct, frozen=True):
    task_id: str  # of the undo
    by: str
    is_certain: bool = True  # False while the undo's own outcome is unknown


class LineFacts(Struct, frozen=True):
    """What a line needs beside its entry. It is not masked, so it stays out of JSON and of `repr`."""

    templates: ReceiptTemplates | None = None
    resolved: Any = None  # the arguments, if the call got that far
    result: Any = None  # if it is small
    stored: Stored | None = None
    preview: Any = None  # of the arguments that ran
    records: int = 0
    note: str = ""  # the message of a success
    referred: Mapping[str, Stored | None] = {}  # by handle, for arguments that were never resolved
    labels: Labels | None = None

    def __repr__(self) -> str:
        return "…"


class ReceiptEntry(Struct, frozen=True):
    """What the journal says of one call."""

    call_id: str
    tool: str
    status: str  # the outcome's, or else "pending", "running" or "waiting"
    code: str | None
    risk: str | None  # None if there is no such tool
    arguments: Any
    handle: str | None
    summary: str
    approved_by: str | None
    attempts: int
    degraded: bool
    seconds: float | None
    task_id: str = ""
    agent: str | None = None  # if a child task made the call
    preview: Any = None  # of a write that a dry run only showed
    edited_by: str | None = None
    undoes: tuple[str, str] | None = None  # a task, and its call
    undone: Undone | None = None
    facts: LineFacts = LineFacts()

    @property
    def line(self) -> str:
        return self.line_in("en")

    def line_in(self, language: Language | str) -> str:
        """The call in one line, such as "Stock of webcam: 29 → 79". `language` is "en" or "zh"."""
        language = language_for(language) if isinstance(language, str) else language
        words = _Line(self, language).words()
        return language.say("receipt.edited", line=words, who=self.edited_by) if self.edited_by else words

    @property
    def standing(self) -> str:
        """Its status as a person would put it. To them, a dry run is no denial, and a cancel no error."""
        if self.undone:
            return "undone" if self.undone.is_certain else "maybe_undone"
        if self.code in ("dry_run", "cancelled") and self.status != "unknown":
            return self.code
        return self.status

    def to_json(self, language: str = "en") -> dict[str, Any]:
        fields = {name: it for name, it in msgspec.structs.asdict(self).items() if name != "facts"}
        plain: dict[str, Any] = codec.decode(codec.encode(fields | {"line": self.line_in(language)}))
        return plain


def described(value: Any, language: Language) -> str | None:
    """A file's name or a table's length, if the value is how resolved arguments describe one."""
    if not (isinstance(value, dict) and "sha256" in value):
        return None
    keys = value.keys() - {"sha256", "handle", "path"}
    if keys == {"file", "bytes"}:
        return _short(str(value["file"]))
    if keys == {"columns", "rows"} and type(value["rows"]) is int:
        return language.say("receipt.rows", count=value["rows"])
    if keys == {"bytes", "items"} and type(value["items"]) is int:
        return language.say("receipt.items", count=value["items"])
    return language.say("receipt.earlier_result") if keys == {"bytes"} and "handle" in value else None


class _Line:
    def __init__(self, entry: ReceiptEntry, language: Language) -> None:
        self._entry = entry
        self._facts = entry.facts
        self._language = language
        self._names = Names(entry.tool, entry.facts.labels, language)
        arguments = mask(entry.facts.resolved) or entry.arguments
        self._arguments = arguments if isinstance(arguments, dict) else {}
        self._result = mask(entry.facts.result)

    def words(self) -> str:
        entry = self._entry
        language = self._language
        if entry.standing != "success":
            call = language.say("receipt.undo_of", call=self._call()) if entry.undoes else self._call()
            return language.say(f"receipt.of.{entry.standing}", call=call)
        if entry.undoes:
            return language.say("receipt.undid", call=self._call())
        templates = self._facts.templates.in_language(language.code) if self._facts.templates else ()
        if declared := next(filter(None, map(self._filled, templates)), None):
            return declared
        if ending := self._ending():
            return language.say("receipt.ran_and_gave", call=self._call(), ending=ending)
        return language.say("receipt.ran", call=self._call())

    def _call(self) -> str:
        action = self._names.action
        if fields := self._fields(self._arguments):
            return self._language.say("receipt.call", action=action, fields=fields)
        return action

    def _ending(self) -> str:
        before, after = self._change()
        if isinstance(before, dict) and isinstance(after, dict):
            changes = {
                name: _arrow(self._text(before.get(name), 1), self._text(value, 1))
                for name, value in after.items()
                if value != before.get(name)
            }
            return self._fields(changes)
        if before != after and not isinstance(before, list | dict) and not isinstance(after, list | dict):
            return _arrow(self._text(before), self._text(after))
        if stored := self._of_stored(self._facts.stored):
            return stored
        if isinstance(self._result, dict):  # what it only repeats is said already
            return self._fields({k: it for k, it in self._result.items() if it != self._arguments.get(k)})
        return self._text(self._result)

    def _change(self) -> tuple[Any, Any]:
        """The result tells what happened, and the preview only what was expected."""
        if HIDDEN in self._arguments.values():  # then "after" may be that secret, under another name
            return None, None
        for told in (self._result, mask(self._facts.preview)):
            if isinstance(told, dict) and told.keys() >= {"before", "after"}:
                return told["before"], told["after"]
        return None, None

    def _filled(self, template: str) -> str | None:
        """None if the call lacks one of its values."""
        line = ""
        for text, path in pieces(template):
            value = self._value_at(path) if path else ""
            if path and not value:
                return None
            line += text + value
        return line

    def _value_at(self, path: list[str]) -> str:
        assert self._facts.templates is not None
        stored = self._facts.stored
        before, after = self._change()
        records = f"{self._facts.records:,}" if self._facts.records else None
        value: Any = {
            "result": self._of_stored(stored) or self._result,
            "before": before,
            "after": after,
            "records": records,
            **mask(self._facts.templates.defaults),
            **self._arguments,
        }
        if len(path) > 1 and path[0] == "result" and "result" not in self._arguments:
            value = {"result": self._result}
        for key in path:
            value = _under(value, key)
        return self._text(value)

    def _text(self, value: Any, depth: int = 0) -> str:
        """Empty for a value that says nothing."""
        language = self._language
        match value:
            case None:
                return ""
            case bool():
                return language.say("receipt.yes" if value else "receipt.no")
            case str() if self._facts.resolved is None and _REFERENCE.match(value):
                stored = self._facts.referred.get(value)
                return self._of_stored(stored) or language.say("receipt.earlier_result")
            case dict():
                return described(value, language) or ("…" if depth > 1 else self._fields(value, depth + 1))
            case list() | tuple():
                return self._list(value, depth)
        return _short(str(value))

    def _list(self, items: list[Any] | tuple[Any, ...], depth: int) -> str:
        first = items[:MAX_LISTED]
        if any(isinstance(it, list | dict) and not described(it, self._language) for it in first):
            return self._language.say("receipt.items", count=len(items))
        texts = [self._text(it, depth) for it in first]
        return self._listed(texts, len(items), self._language.say("receipt.between_items"))

    def _fields(self, fields: Mapping[str, Any], depth: int = 0) -> str:
        label = spelt_out if depth else self._names.field
        given = [(name, it) for name, it in fields.items() if it not in (None, "", [], {})]
        texts = [
            self._language.say("receipt.field", name=label(name), value=self._text(value, depth))
            for name, value in given[:MAX_LISTED]
        ]
        return self._listed(texts, len(given), self._language.say("receipt.between_fields"))

    def _listed(self, texts: list[str], count: int, separator: str) -> str:
        listed = separator.join(filter(None, texts))
        more = count - len(texts)
        return self._language.say("receipt.and_more", listed=listed, count=more) if more else listed

    def _of_stored(self, stored: Stored | None) -> str:
        if stored and stored.kind == "table":
            return self._language.say("receipt.rows", count=stored.rows)
        return _short(stored.name) if stored and stored.kind == "file" else ""


def _under(value: Any, key: str) -> Any:
    if isinstance(value, list):
        return [item.get(key) for item in value if isinstance(item, dict)]
    return value.get(key) if isinstance(value, dict) else None


def _arrow(before: str, after: str) -> str:
    return f"{before or '–'} → {after or '–'}"


def _short(text: str) -> str:
    return codec.clip(" ".join(text[: 4 * MAX_VALUE_CHARACTERS].split()), MAX_VALUE_CHARACTERS)
