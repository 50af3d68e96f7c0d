"""An answer as HTML. A stranger's text may have steered the model, so it gets no raw HTML and no images."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from markdown_it.token import Token
from markupsafe import Markup, escape

from agentreach.markdown import Parser, host_of

_MAX_CHARACTERS = 20_000  # a longer answer is shown as plain text, since parsing it would stall the server
_UNVERIFIED = re.compile(r"\[unverified\]|【未核实】")
# 12 is no figure of its own in 120, 3.12, A12 or 2026-12-01.
_NOTHING_BEFORE = r"(?<![0-9A-Za-z])(?<![0-9A-Za-z][-.,:/])"
_NOTHING_AFTER = rf"(?![0-9A-Za-z%]|[-.,:/][0-9]| ?(?:{_UNVERIFIED.pattern}))"


def _marked(text: str) -> str:
    return _UNVERIFIED.sub(r"<mark>\g<0></mark>", str(escape(text)))


def _with_sources(text: str, sources: Mapping[str, str]) -> str:
    figures = "|".join(map(re.escape, sorted(sources, key=len, reverse=True)))
    # Every second piece is a figure.
    pieces = re.split(f"{_NOTHING_BEFORE}({figures}){_NOTHING_AFTER}", text) if sources else [text]
    return "".join(
        f'<a class="figure" href="{escape(sources[it])}">{escape(it)}</a>' if place % 2 else _marked(it)
        for place, it in enumerate(pieces)
    )


def _text(_: Any, tokens: Sequence[Token], at: int, __: Any, env: dict[str, Any]) -> str:
    return _with_sources(tokens[at].content, {} if env.get("is_in_link") else env["sources"])


def _link(_: Any, tokens: Sequence[Token], at: int, __: Any, env: dict[str, Any]) -> str:
    """The style sheet shows the host after the link, whatever its words say."""
    env["is_in_link"] = True
    url = str(tokens[at].attrs["href"])
    return f'<a href="{escape(url)}" data-host="{escape(host_of(url))}" rel="noreferrer" target="_blank">'


def _link_end(_: Any, tokens: Sequence[Token], at: int, __: Any, env: dict[str, Any]) -> str:
    env["is_in_link"] = False
    return "</a>"


def _cell(_: Any, tokens: Sequence[Token], at: int, *__: Any) -> str:
    """Its alignment as a class, since the content security policy allows no style attribute."""
    is_right = "right" in str(tokens[at].attrs.get("style"))
    return f'<{tokens[at].tag} class="number">' if is_right else f"<{tokens[at].tag}>"


_parser = Parser()
_RULES = {"text": _text, "link_open": _link, "link_close": _link_end, "th_open": _cell, "td_open": _cell}
for _name, _rule in _RULES.items():
    _parser.add_render_rule(_name, _rule)


def render_answer(text: str, sources: Mapping[str, str] | None = None) -> Markup:
    """`sources` gives figures the addresses that they link to."""
    if len(text) > _MAX_CHARACTERS:
        return Markup(f'<p class="verbatim">{_marked(text)}</p>')
    return Markup(_parser.render(text, {"sources": sources or {}}))
