"""A model's Markdown, written again in a platform's own. Only the layout carries over.

Every piece of text is escaped, so nothing in it can mention a person or make a button. A link shows its
whole address, so it cannot pass for another.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import msgspec
from markdown_it.token import Token
from markdown_it.tree import SyntaxTreeNode

from agentreach.chat_text import parts_of
from agentreach.markdown import Parser, host_of

_PARSER = Parser()
_BARE_ADDRESS = re.compile(r"(https?://[\w\-.~:/?#@!$&+,;=%]*[\w/=])", re.ASCII)
_UNSAFE_IN_ADDRESS = re.compile(r"[^\w\-.~:/?#@!$&+,;=%]", re.ASCII)


def _size_in_json(markup: str) -> int:
    return len(msgspec.json.encode(markup))


@dataclass(frozen=True, kw_only=True)
class Dialect:
    escape: Callable[[str], str]  # so that text is shown as it is
    escape_code: Callable[[str], str]  # the same inside code, where a platform may read no escapes
    link: Callable[[str], str]  # a link that shows its address, which holds no bracket, space or quote
    room: int  # for one message, as `size` counts
    size: Callable[[str], int] = _size_in_json
    bold: str = "**"
    italic: str = "*"
    struck: str = "~~"
    line_break: str = "\n"
    max_tables: int = 0  # in one answer. Any more are written as a list


class _Block(NamedTuple):
    body: str
    head: str = ""  # each part of a body that is split gets the head and the tail
    tail: str = ""


def messages_of(dialect: Dialect, markdown: str, *lines: str) -> Iterator[str]:
    """The Markdown and then the lines, which are plain text, in as many messages as they take."""
    writer = _Writer(dialect)
    blocks = list(writer.blocks(SyntaxTreeNode(_without_inline_trees(_PARSER.parse(markdown))).children))
    if lines:
        blocks.append(_Block(writer.text("\n".join(lines))))
    message: list[str] = []
    used = 0
    for piece in (piece for block in blocks for piece in _pieces(dialect, block)):
        size = dialect.size(piece + "\n\n")
        if message and used + size > dialect.room:
            yield "\n\n".join(message)
            message = []
            used = 0
        message.append(piece)
        used += size
    if message:
        yield "\n\n".join(message)


def _without_inline_trees(tokens: list[Token]) -> list[Token]:
    """Emphasis can nest without limit, so its tokens stay a flat list."""
    for token in tokens:
        token.meta = {"inline": token.children or []}
        token.children = None
    return tokens


def _pieces(dialect: Dialect, block: _Block) -> Iterator[str]:
    body, head, tail = block
    if dialect.size(head) > dialect.room // 2:
        body = head + body
        head = ""
    for part in parts_of(body, dialect.room - dialect.size(head + tail), dialect.size):
        yield head + part.rstrip("\n") + tail


def _holding(written: list[str], at: int, nesting: int) -> str:
    """In CommonMark `**注意：**库存` is not bold, unless a zero-width space parts the mark from the colon."""
    before, after = "".join(written[max(at - 1, 0) : at])[-1:], "".join(written[at + 1 : at + 2])[:1]
    inside, outside = (after, before) if nesting > 0 else (before, after)
    mark = written[at]
    if not (mark.startswith(("*", "~")) and outside.isalnum()) or inside.isalnum():
        return mark
    return f"{mark}\u200b" if nesting > 0 else f"\u200b{mark}"


class _Writer:
    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect
        self._tables_left = dialect.max_tables
        self._marks = {"strong": dialect.bold, "em": dialect.italic, "s": dialect.struck}

    def blocks(self, nodes: Sequence[SyntaxTreeNode]) -> Iterator[_Block]:
        for node in nodes:
            if node.type in ("fence", "code_block"):
                code = re.sub("(?<=`)(?=`)", "\u200b", self._dialect.escape_code(node.content))
                yield _Block(code, "```\n", "\n```")
            elif node.type == "table":
                yield self._table(node)
            elif node.type == "blockquote":
                yield from self.blocks(node.children)
            elif lines := list(self._lines(node)):
                yield _Block(self._dialect.line_break.join(lines))

    def text(self, text: str) -> str:
        pieces = _BARE_ADDRESS.split(text)
        written = (self._address(it) if n % 2 else self._dialect.escape(it) for n, it in enumerate(pieces))
        return "".join(written).replace("\n", self._dialect.line_break)

    def _lines(self, node: SyntaxTreeNode) -> Iterator[str]:
        match node.type:
            case "inline":
                yield self._inline(node)
            case "heading":
                if title := self._inline(node.children[0], with_emphasis=False):
                    yield self._dialect.bold + title + self._dialect.bold
            case "fence" | "code_block":
                yield from map(self._code, node.content.splitlines())
            case "table":
                yield from self._as_list(self._cells(node))
            case "bullet_list" | "ordered_list":
                for item in node.children:
                    marker = f"{item.info}. " if node.type == "ordered_list" else "- "
                    for number, line in enumerate(self._lines(item)):
                        yield ("    " if number else marker) + line
            case _:
                for child in node.children:
                    yield from self._lines(child)

    def _inline(self, node: SyntaxTreeNode, with_emphasis: bool = True) -> str:
        written: list[str] = []
        address = ""
        label_from = 0
        marks: dict[int, int] = {}  # 1 for each that opens and -1 for each that closes, by its place
        for token in node.meta["inline"]:
            if token.type == "link_open":
                address = self._address(token.attrs["href"])
                label_from = len(written)
            elif token.type == "link_close":
                written.append("" if "".join(written[label_from:]) == address else f" ({address})")
            elif token.tag in self._marks:
                marks[len(written)] = token.nesting
                written.append(self._marks[token.tag] if with_emphasis else "")
            elif token.type == "code_inline":
                written.append(self._code(token.content))
            else:
                written.append(self.text("\n" if token.tag == "br" else token.content))
        return "".join(
            _holding(written, at, marks[at]) if at in marks else it for at, it in enumerate(written)
        )

    def _code(self, code: str) -> str:
        """As text if it could end the code or its table's cell, or would be markup outside them."""
        if not code.strip() or re.search(r"[`|<\[\\]", code):
            return self.text(code)
        return f"`{self._dialect.escape_code(code)}`"

    def _address(self, address: str) -> str:
        if not host_of(address):
            return self._dialect.escape(address)
        return self._dialect.link(_UNSAFE_IN_ADDRESS.sub(lambda it: f"%{ord(it[0]):02X}", address))

    def _table(self, node: SyntaxTreeNode) -> _Block:
        rows = self._cells(node)
        if len(rows) == 1 or not self._tables_left:
            return _Block(self._dialect.line_break.join(self._as_list(rows)))
        self._tables_left -= 1
        header, *lines = ["| " + " | ".join(row) + " |\n" for row in rows]
        return _Block("".join(lines), header + "|" + " --- |" * len(rows[0]) + "\n")

    def _cells(self, table: SyntaxTreeNode) -> list[list[str]]:
        rows = (row for section in table.children for row in section.children)
        return [[self._inline(cell.children[0]) for cell in row.children] for row in rows]

    def _as_list(self, rows: list[list[str]]) -> Iterator[str]:
        names, *records = rows
        if not records:
            yield " · ".join(names)
        for record in records:
            yield "- " + " · ".join(f"{name}: {it}" for name, it in zip(names, record, strict=True) if it)
