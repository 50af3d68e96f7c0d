"""An answer as HTML. A stranger's text may have steered the model, so it gets no raw HTML and no images."""

import re
from collections.abc import Sequence
from typing import Any

from markdown_it.token import Token
from markupsafe import Markup, escape

from agentreach.markdown import Parser, host_of

_MAX_CHARACTERS = 20_000  # a longer answer is shown as plain text, since parsing it would stall the server
_UNVERIFIED = re.compile(r"\[unverified\]|【未核实】")


def _marked(text: str) -> str:
    return _UNVERIFIED.sub(r"<mark>\g<0></mark>", str(escape(text)))


def _text(_: Any, tokens: Sequence[Token], at: int, *__: Any) -> str:
    return _marked(tokens[at].content)


def _link(_: Any, tokens: Sequence[Token], at: int, *__: Any) -> str:
    """The style sheet shows the host after the link, whatever its words say."""
    url = str(tokens[at].attrs["href"])
    return f'<a href="{escape(url)}" data-host="{escape(host_of(url))}" rel="noreferrer" target="_blank">'


def _cell(_: Any, tokens: Sequence[Token], at: int, *__: Any) -> str:
    """Its alignment as a class, since the content security policy allows no style attribute."""
    is_right = "right" in str(tokens[at].attrs.get("style"))
    return f'<{tokens[at].tag} class="number">' if is_right else f"<{tokens[at].tag}>"


_parser = Parser()
for _name, _rule in {"text": _text, "link_open": _link, "th_open": _cell, "td_open": _cell}.items():
    _parser.add_render_rule(_name, _rule)


def render_answer(text: str) -> Markup:
    if len(text) > _MAX_CHARACTERS:
        return Markup(f'<p class="verbatim">{_marked(text)}</p>')
    return Markup(_parser.render(text))
