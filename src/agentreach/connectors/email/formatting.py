"""A body in Markdown as HTML and as plain text.

Only the body is parsed. What a table brings is escaped and never read as Markdown, so data stays text.
Styles stand on the elements, since many mail programs drop a style sheet.
"""

import re
from collections.abc import Mapping, Sequence
from html import escape
from textwrap import indent
from typing import Any, NamedTuple
from urllib.parse import unquote

from markdown_it.tree import SyntaxTreeNode as Node

from agentreach import File, Table, ToolError
from agentreach.connectors.common import excerpt, has_chinese
from agentreach.connectors.email.embeds import Grid, Picture
from agentreach.i18n import phrase
from agentreach.markdown import MAX_CHARACTERS, MAX_NESTING, Parser, host_of

MAX_EMBEDS = 10  # tables, and as many images
MAX_UNBROKEN_CHARACTERS = 10  # in a cell

_FONT = "font-family:'Segoe UI',Helvetica,Arial,'PingFang SC','Microsoft YaHei',sans-serif;font-size:14px"
_CODE = "font-family:Consolas,Menlo,monospace;font-size:13px;background:#f3f4f6"
_STYLES = {
    "h1": "font-size:22px;margin:20px 0 10px",
    "h2": "font-size:18px;margin:20px 0 8px",
    **dict.fromkeys(("h3", "h4", "h5", "h6"), "font-size:15px;margin:16px 0 6px"),
    "p": "margin:0 0 12px",
    "blockquote": "margin:0 0 12px;padding-left:12px;border-left:3px solid #d0d7de;color:#57606a",
}
_TABLE = (
    '<table border="1" cellpadding="6" cellspacing="0" bordercolor="#d0d7de" '
    f'style="border-collapse:collapse;border:1px solid #d0d7de;margin:0 0 12px;{_FONT}">'
)


class _Parser(Parser):
    def validateLink(self, url: str) -> bool:
        """A target with no scheme may name a table or an image."""
        return ":" not in url or super().validateLink(url)


_parser = _Parser().enable("image")


class Formatted(NamedTuple):
    html: str
    text: str
    shown: dict[str, Any]  # for an approver
    pictures: list[Picture]
    rows_left_out: dict[str, int]


def formatted(body: str, tables: Sequence[Table], images: Sequence[File]) -> Formatted:
    if len(body) > MAX_CHARACTERS:
        raise _bad(phrase("mail.body_too_long", most=MAX_CHARACTERS))
    if max(len(tables), len(images)) > MAX_EMBEDS:
        raise _bad(phrase("mail.many_embeds", tables=MAX_EMBEDS, images=MAX_EMBEDS))
    language = "zh" if has_chinese(body) else "en"
    grids = {f"table{at}": Grid.of(it, language) for at, it in enumerate(tables, 1)}
    pictures = {f"image{at}": Picture.of(it) for at, it in enumerate(images, 1)}
    aliases = {it.name: name for name, it in zip(pictures, images, strict=True)}
    given: list[Table | File] = [*tables, *images]
    aliases |= {it.handle: name for name, it in zip([*grids, *pictures], given, strict=True) if it.handle}
    document = _Document(body, grids | pictures, aliases)
    html = (
        f'<!DOCTYPE html>\n<html lang="{language}"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width"></head>\n'
        f'<body><div style="{_FONT};line-height:1.6;color:#1f2328">\n{document.html()}</div></body></html>\n'
    )
    shown = {
        "body": excerpt(document.text(with_rows=False), 20_000),
        **{name: grid.shown() for name, grid in grids.items()},
        **{
            name: {"file": it.file.name, "bytes": it.file.path.stat().st_size}
            for name, it in pictures.items()
        },
    }
    left_out = {name: grid.rows_left_out for name, grid in grids.items() if grid.rows_left_out}
    return Formatted(html, document.text(with_rows=True), shown, list(pictures.values()), left_out)


class _Document:
    def __init__(self, body: str, embeds: Mapping[str, Grid | Picture], aliases: Mapping[str, str]) -> None:
        """`aliases` leads from a handle or a file's name to the name of its embed."""
        self._aliases = aliases
        self._embeds = embeds
        self._root = _parsed(body)
        placed = [self._embed_name(node) for node in self._root.walk() if node.type == "image"]
        if twice := [name for name in embeds if placed.count(name) > 1]:
            raise _bad(phrase("mail.embed_twice", target=twice[0]))
        self._nodes = [
            *self._root.children,
            *_parsed("\n\n".join(f"![]({name})" for name in embeds if name not in placed)).children,
        ]

    def html(self) -> str:
        return "\n".join(map(self._html, self._nodes))

    def text(self, *, with_rows: bool) -> str:
        return "\n\n".join(self._text(node, with_rows) for node in self._nodes)

    def _embed_name(self, node: Node) -> str | None:
        """None for an image on the web, which becomes a link: showing it would call its server."""
        target = unquote(str(node.attrs["src"]))
        if target in self._embeds:
            return target
        if target in self._aliases:
            return self._aliases[target]
        if host_of(target):
            return None
        given = ", ".join(self._embeds) or "none"
        raise _bad(phrase("mail.unknown_embed", target=target[:100], given=given))

    def _html(self, node: Node) -> str:
        inner = "".join(map(self._html, node.children))
        match node.type:
            case "text":
                return escape(node.content)
            case "softbreak" | "hardbreak":
                return "<br>\n"
            case "code_inline":
                return f'<code style="{_CODE}">{escape(node.content)}</code>'
            case "fence" | "code_block":
                return f'<pre style="{_CODE};padding:10px;white-space:pre-wrap">{escape(node.content)}</pre>'
            case "image" if name := self._embed_name(node):
                embed = self._embeds[name]
                return embed.html(_words(node)) if isinstance(embed, Picture) else _grid(embed, _words(node))
            case "image" | "link":
                return _link(node)
            case "hr":
                return '<hr style="border:0;border-top:1px solid #d0d7de">'
            case "table":
                return f"{_TABLE}{inner}</table>"
            case "th" | "td":
                return _cell(node.tag, inner, str(node.attrs.get("style", "")).partition(":")[2])
            case "list_item" if node.info not in ("", "1"):  # the number as written: it may be an id
                return f'<li value="{int(node.info)}">{inner}</li>'
            case "paragraph" if any(it.type == "image" for it in node.walk()):  # a table cannot be in a <p>
                return f'<div style="{_STYLES["p"]}">{inner}</div>'
            case _ if node.type == "inline" or node.hidden:
                return inner
        style = f' style="{_STYLES[node.tag]}"' if node.tag in _STYLES else ""
        return f"<{node.tag}{style}>{inner}</{node.tag}>"

    def _text(self, node: Node, with_rows: bool) -> str:
        parts = [self._text(child, with_rows) for child in node.children]
        match node.type:
            case "text" | "code_inline" | "fence" | "code_block":
                return node.content.rstrip("\n")
            case "softbreak" | "hardbreak":
                return "\n"
            case "image" if name := self._embed_name(node):
                embed = self._embeds[name]
                if not with_rows:
                    note = embed.note if isinstance(embed, Grid) else ""
                    return " ".join(filter(None, [f"[{name}]", _words(node), note]))
                return embed.text(_words(node))
            case "image" | "link":
                url = _target(node)
                return _words(node) if _says_its_target(node) else f"{_words(node)} <{url}>".lstrip()
            case "hr":
                return "---"
            case "s":
                return f"~~{''.join(parts)}~~"
            case "list_item":
                marker = f"{node.info}. " if node.info else "- "
                return marker + indent("\n".join(parts), " " * len(marker)).lstrip()
            case "blockquote":
                return indent("\n".join(parts), "> ")
            case "tr":
                return " | ".join(parts)
            case "table" | "thead" | "tbody" | "bullet_list" | "ordered_list":
                return "\n".join(parts)
        return "".join(parts)


def _parsed(body: str) -> Node:
    """Refuses what the parser would drop without a word."""
    tokens = _parser.parse(body)
    levels = (it.level for token in tokens for it in (token, *(token.children or ())))
    if max(levels, default=0) >= MAX_NESTING - 1:
        raise _bad(phrase("mail.body_too_deep"))
    root = Node(tokens)
    lines = re.split(r"\r\n?|\n", body)
    for row in root.walk():
        if row.type == "tr" and row.map:
            line = lines[row.map[0]].lstrip("> \t").rstrip().strip("|")
            if len(re.findall(r"(?<!\\)\|", line)) >= len(row.children) and row.children[0].type == "td":
                raise _bad(phrase("mail.extra_cells", line=row.map[0] + 1))
    return root


def _words(node: Node) -> str:
    return "".join(map(_words, node.children)) if node.children else node.content or " " * (node.tag == "br")


def _target(node: Node) -> str:
    return str(node.attrs.get("href", node.attrs.get("src")))


def _says_its_target(node: Node) -> bool:
    return node.markup == "autolink" or _words(node) == _target(node)


def _link(node: Node) -> str:
    """Its words may claim any site, so the real one follows them."""
    url = _target(node)
    words = escape(_words(node))
    if (host := host_of(url)) is None:
        return words if _says_its_target(node) else f"{words} ({escape(unquote(url))})"
    link = f'<a href="{escape(url)}" style="color:#0969da">{words or escape(url)}</a>'
    is_plain = _words(node) in ("", url) and "@" not in url
    return link if is_plain else f'{link} <span style="color:#57606a">({escape(host)})</span>'


def _grid(grid: Grid, title: str) -> str:
    def row(tag: str, texts: Sequence[str]) -> str:
        cells = (
            _cell(tag, escape(text).replace("\n", "<br>"), side, _would_break_badly(text))
            for text, side in zip(texts, grid.alignments, strict=True)
        )
        return f"<tr>{''.join(cells)}</tr>\n"

    heading = f'<div style="font-weight:bold;margin:0 0 6px">{escape(title)}</div>' if title else ""
    note = f'<div style="color:#57606a">{escape(grid.note)}</div>' if grid.note else ""
    rows = "".join(row("td", it) for it in grid.rows)
    return f"{heading}{_TABLE}<thead>{row('th', grid.columns)}</thead><tbody>{rows}</tbody></table>{note}"


def _would_break_badly(text: str) -> bool:
    """In a narrow column, a date breaks at its hyphens and a Chinese word after each character."""
    return len(text) <= MAX_UNBROKEN_CHARACTERS and ("-" in text or not text.isascii())


def _cell(tag: str, inner: str, alignment: str, is_unbroken: bool = False) -> str:
    """Short, since Gmail cuts a mail off at about 100 KB."""
    nowrap = " nowrap" if is_unbroken else ""
    if tag == "th":
        return f'<th align="{alignment or "left"}" bgcolor="#f3f4f6"{nowrap}>{inner}</th>'
    return f'<td align="{alignment}"{nowrap}>{inner}</td>' if alignment else f"<td{nowrap}>{inner}</td>"


def _bad(message: str) -> ToolError:
    return ToolError(message, code="param_error")
