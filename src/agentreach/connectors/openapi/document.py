"""A parsed document and its `$ref`s. Any value in it may be of the wrong type, so all are read leniently."""

import re
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from agentreach import ConfigError
from agentreach.connectors.common import MB, excerpt
from agentreach.connectors.openapi.parsing import parse

MAX_BYTES = 100 * MB
# Counted at each use, since a `$ref` lets a small document stand for a huge one.
MAX_USES = {"parameters": 250_000, "fields": 2_000_000}

_MAX_HOPS = 50
_INDEX = re.compile("[0-9]{1,9}")
_SUFFIXES = (".json", ".yaml", ".yml")

Node = dict[str, Any]


class Unusable(Exception):
    """Why a part of the document is left out."""


def as_dict(value: Any) -> Node:
    return value if isinstance(value, dict) else {}


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def as_text(value: Any) -> str:
    return value.strip() if isinstance(value, str) else str(value) if type(value) in (int, float) else ""


def is_set(flag: Any) -> bool:
    return flag is True or as_text(flag).lower() in ("true", "yes", "on")


def read(path: Path) -> Any:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ConfigError(f"{path} is over {MAX_BYTES // MB} MB. Use a version that keeps its $refs.")
        return parse(path.read_bytes(), str(path))
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}. Correct the path.") from None


class Document:
    def __init__(self, root: Any, path: Path | None = None) -> None:
        self.root = as_dict(root)
        self.version = as_text(self.root.get("openapi") or self.root.get("swagger"))
        if not self.version.startswith(("2", "3")):
            raise ConfigError(
                'spec has no "openapi: 3.x" or "swagger: 2.0" at its top. Give the document itself, '
                "such as /openapi.json or /v3/api-docs, and not the page that shows it."
            )
        self.is_swagger = self.version.startswith("2")
        self.title = excerpt(as_text(as_dict(self.root.get("info")).get("title")), 60) or "the API"
        self.omissions: dict[str, None] = {}  # what was left out, and why
        self._path = path.resolve() if path else None
        self._files: dict[Path | None, Any] = {self._path: self.root}
        self.target = cache(self._follow)
        self._uses_left = dict(MAX_USES)

    def omit(self, what: str, reason: object) -> None:
        self.omissions[f"{excerpt(what, 200)}: {reason}"] = None

    def count(self, kind: str, uses: int) -> None:
        self._uses_left[kind] -= uses
        if self._uses_left[kind] < 0:
            raise ConfigError(
                f"With its $refs written out, spec has over {MAX_USES[kind]:,} {kind}. Use a part of it."
            )

    def resolved(self, node: Any) -> Node:
        """What a parameter, body, response or path stands for. Keys beside a `$ref` win."""
        found = as_dict(node)
        for _ in range(_MAX_HOPS):
            if "$ref" not in found:
                return found
            beside = {key: value for key, value in found.items() if key != "$ref"}
            found = as_dict(self.target(as_text(found["$ref"])))
            self.count("fields", len(found))
            found = found | beside if beside else found
        raise Unusable("its $ref goes in a circle")

    def _follow(self, reference: str) -> Any:
        file, _, pointer = reference.partition("#")
        node = self._file(unquote(file)) if file else self.root
        if not file and not pointer.startswith("/"):
            raise Unusable(f'$ref "{excerpt(reference, 200)}" is no JSON pointer')
        for step in pointer.split("/")[1:]:
            key = step.replace("~1", "/").replace("~0", "~")
            if isinstance(node, list) and _INDEX.fullmatch(key) and int(key) < len(node):
                node = node[int(key)]
            else:
                node = as_dict(node).get(key, as_dict(node).get(unquote(key)))
        if node is None:
            raise Unusable(f'$ref "{excerpt(reference, 200)}" names nothing')
        return node

    def _file(self, name: str) -> Any:
        """Only one in the document's own folder: nothing is fetched, and no other file shown to a model."""
        if self._path is None or "://" in name or name.startswith("//"):
            raise Unusable(f'"{excerpt(name, 200)}" is not fetched; bundle the document into one file')
        try:
            path = (self._path.parent / name).resolve()
            if path not in self._files:
                if not path.is_relative_to(self._path.parent) or path.suffix not in _SUFFIXES:
                    raise Unusable(f'"{excerpt(name, 200)}" is no JSON or YAML file in the folder of spec')
                self._files[path] = None  # a broken file is read once
                self._files[path] = _rebased(read(path), path)
        except (ConfigError, OSError, ValueError, RuntimeError) as error:
            raise Unusable(str(error)) from None
        return self._files[path]


def _rebased(root: Any, path: Path) -> Any:
    """Makes each `$ref` of a further file say which file it counts from."""
    pending = [root]
    seen = set()
    while pending:
        node = pending.pop()
        if not isinstance(node, dict | list) or id(node) in seen:
            continue
        seen.add(id(node))
        pending += node.values() if isinstance(node, dict) else node
        reference = as_dict(node).get("$ref")
        if isinstance(reference, str) and "://" not in reference:
            file, _, pointer = reference.partition("#")
            as_dict(node)["$ref"] = f"{quote(str(path.parent / unquote(file) if file else path))}#{pointer}"
    return root
