"""A declared command, and how its arguments become the words of a program's argument list."""

import re
from collections.abc import Mapping
from itertools import pairwise
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, model_validator

from agentreach import Folders, ToolError
from agentreach.i18n import phrase

MAX_VALUE_CHARACTERS = 10_000
MAX_LIST_ITEMS = 1000

_PLACEHOLDER = re.compile(r"\{(\w+)\}")
# An option, an option in the older style, and a file to read options from.
_OPTION_STARTS = ("-", "+", "@")
# For each, the option after which a word is code.
_INTERPRETERS = {
    r"(ba|da|a|z|k|c|tc|fi)?sh|su|python[\d.]*": r"-[a-zA-Z]*c",
    r"perl|ruby|node": r"-[a-zA-Z]*[eE]|--eval",
}


class Argument(BaseModel):
    model_config = ConfigDict(extra="forbid")

    description: str
    """The description of the argument that the model sees."""
    type: Literal["string", "path", "integer", "number", "boolean"] = "string"
    """The type of the value. A `path` must stay inside the command's folder."""
    many: bool = False
    """Whether the argument is a list. Its word in `run` is then repeated for each item."""
    enum: list[str | int] | None = None
    """The values that are allowed."""
    pattern: re.Pattern[str] | None = None
    """A regular expression that the whole value must match."""
    minimum: int | float | None = None
    """The lowest value that is allowed."""
    maximum: int | float | None = None
    """The highest value that is allowed."""
    flag: str | None = None
    """The word to pass when a `boolean` is true, such as `-i`."""
    default: Any = None
    """The value when none is given."""
    optional: bool = False
    """Whether it can be omitted. The inner list of `run` that contains it is then left out."""

    @model_validator(mode="after")
    def _flags_are_booleans(self) -> Self:
        if (self.type == "boolean") != (self.flag is not None):
            raise ValueError('type = "boolean" and flag go together, as in flag = "--verbose"')
        return self

    @property
    def is_required(self) -> bool:
        return self.default is None and not self.optional and self.type != "boolean"

    def json_schema(self) -> dict[str, Any]:
        is_text = self.type in ("string", "path")
        value = _given(
            type="string" if is_text else self.type,
            enum=self.enum,
            pattern=self.pattern and f"^(?:{self.pattern.pattern})$",
            minimum=self.minimum,
            maximum=self.maximum,
            maxLength=MAX_VALUE_CHARACTERS if is_text and not self.enum else None,
        )
        many = {"type": "array", "items": value, "minItems": 1, "maxItems": MAX_LIST_ITEMS}
        return (many if self.many else value) | _given(description=self.description, default=self.default)

    def texts(self, value: Any) -> list[str]:
        if value is None or value is False:
            return []
        values = value if self.many else [value]
        return [self.flag or str(int(each) if self.type == "integer" else each) for each in values]


class Command(BaseModel):
    model_config = ConfigDict(extra="forbid")

    description: str
    """The description that the model sees. Say when to use the command, and when not to."""
    run: list[str | list[str]] = Field(min_length=1)
    """The command line as a list, with `{name}` for an argument. Put optional ones in an inner list."""
    arguments: dict[Annotated[str, Field(pattern=r"^[^\W_]\w*$")], Argument] = {}
    """The arguments that the model can fill in, by name."""
    purpose: str = ""
    """Why the team has this tool."""
    risk: Literal["L0", "L1", "L2"] = "L2"
    """L0 only reads, L1 is an ordinary action, and L2 is sensitive."""
    idempotent: bool = False
    """Whether running it twice has the same effect as running it once, so that it can be retried."""
    timeout: PositiveFloat | None = None
    """The timeout in seconds. The default is 10 for a read and 60 for a write."""
    trusted: bool = False
    """Set it if no stranger can write what the command prints. The output is then not outside text."""
    destinations: Literal["local", "internal"] | list[str] | None = None
    """The arguments that say where the command sends data, or `local` if it sends none."""
    host: str | None = None
    """The name of the entry under `hosts` to run it on. By default it runs on this machine."""
    success_codes: list[int] = [0]
    """Exit codes that mean success."""
    unchanged_codes: list[int] = []
    """Exit codes that mean a write has failed without changing anything."""

    @model_validator(mode="after")
    def _values_stay_data(self) -> Self:
        if not isinstance(self.run[0], str) or not self.run[0] or self._names(self.run[0]):
            raise ValueError("run must start with a program, which no argument may choose")
        words = [word for group in self._groups for word in group]
        if unused := self.arguments.keys() - {name for word in words for name in self._names(word)}:
            name = min(unused)
            raise ValueError(f"run does not use the argument {name}. Write {{{name}}} where it goes")
        for word in words:
            if len(names := self._names(word)) > 1 and any(self.arguments[name].many for name in names):
                raise ValueError(f'"{word}" holds a list and another argument. Give the list its own word')
        for name in [name for word in self.run if isinstance(word, str) for name in self._names(word)]:
            if self.arguments[name].optional:
                raise ValueError(
                    f'{name} is optional, so put it in an inner list, as in ["-n", "{{{name}}}"]'
                )
        for script in _scripts(words):
            if self._names(script):
                raise ValueError(
                    "run puts an argument inside a script, where it would be code. "
                    """Pass it after the script, as in ["sh", "-c", 'wc -l "$1"', "sh", "{file}"]"""
                )
        return self

    @property
    def program(self) -> str:
        return str(self.run[0])

    @property
    def _groups(self) -> list[list[str]]:
        return [[part] if isinstance(part, str) else part for part in self.run]

    def parameters(self) -> dict[str, Any]:
        return {
            "type": "object",
            "properties": {name: argument.json_schema() for name, argument in self.arguments.items()},
            "required": [name for name, argument in self.arguments.items() if argument.is_required],
            "additionalProperties": False,
        }

    def words(self, values: Mapping[str, Any], local_folder: Path | None) -> list[str]:
        folder = None if self.host else local_folder  # it confines paths, and another host has its own
        texts = {name: self._texts(name, values.get(name), folder) for name in self.arguments}
        groups = [[self._filled(word, texts) for word in group] for group in self._groups]
        return [word for group in groups if all(group) for words in group for word in words]

    def remote_paths(self, values: Mapping[str, Any]) -> list[str]:
        """For the other host to follow their links."""
        names = [name for name, argument in self.arguments.items() if argument.type == "path"]
        return [path for name in names for path in self._texts(name, values.get(name), None)]

    def _texts(self, name: str, value: Any, folder: Path | None) -> list[str]:
        argument = self.arguments[name]
        texts = argument.texts(argument.default if value is None else value)
        if any("\0" in text for text in texts):
            raise ToolError(phrase("shell.null_character", name=name), code="param_error")
        return [_confined(text, folder) for text in texts] if argument.type == "path" else texts

    def _filled(self, word: str, texts: Mapping[str, list[str]]) -> list[str]:
        """One word for each item of a list, and none if a value is missing."""
        names = self._names(word)
        if not all(texts[name] for name in names):
            return []
        filled = [
            _PLACEHOLDER.sub(lambda at: texts[at[1]][item] if at[1] in texts else at[0], word)  # noqa: B023
            for item in range(len(texts[names[0]]) if names else 1)
        ]
        is_free = any(not (self.arguments[name].enum or self.arguments[name].flag) for name in names)
        signs = [text[0] for text in filled if text.startswith(_OPTION_STARTS)]
        if signs and is_free and not word.startswith(_OPTION_STARTS):
            message = phrase("shell.like_an_option", name=names[0], sign=signs[0])
            raise ToolError(message, code="param_error")
        return filled

    def _names(self, word: str) -> list[str]:
        return [name for name in _PLACEHOLDER.findall(word) if name in self.arguments]


def _given(**keys: Any) -> dict[str, Any]:
    return {key: value for key, value in keys.items() if value is not None}


def _scripts(words: list[str]) -> list[str]:
    """The words that a well-known interpreter would run as code."""
    scripts = []
    for at, word in enumerate(words):
        name = PurePosixPath(word).name
        later = words[at + 1 :]
        scripts += later if name == "ssh" and at == 0 else []
        for program, option in _INTERPRETERS.items():
            if re.fullmatch(program, name):
                scripts += [code for before, code in pairwise(later) if re.fullmatch(option, before)][:1]
    return scripts


def _confined(path: str, folder: Path | None) -> str:
    """Relative, and starting with "./", so that no program takes it for an option, a URL or a host."""
    if folder:
        folders = Folders([folder])
        return f"./{folders.locate(path).relative_to(folders.roots[0])}"
    remote = PurePosixPath(path)
    if remote.is_absolute() or any(part.startswith(".") for part in remote.parts):
        raise ToolError(phrase("shell.path_denied", path=path), code="path_denied")
    return f"./{remote}"
