"""Cuts a document into passages short enough to be searched by meaning, each with its place."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from agentreach.connectors.files.documents import Lines

PASSAGE_BYTES = 600  # about 100 English words or 200 Chinese characters

_HEADING = re.compile(r"(#{1,6}) +(\S.*)")
# Up to a sentence's end if there is one, or else a word's: half a credential would escape scrubbing.
_PIECE = re.compile(
    r"(?s).{1,200}\Z|.{50,200}(?:[。；！？]|[.;!?]\s)|.{50,200}[\s，、]|.{1,200}[!-~]{0,4000}"
)


class Passage(NamedTuple):
    place: str  # such as "page 3" or "lines 10-14"
    section: str  # the headings above it
    text: str


class _Piece(NamedTuple):
    number: int
    section: str
    text: str
    table_header: str


def passages_of(document: Lines) -> Iterator[Passage]:
    held: list[_Piece] = []
    size = 0
    for piece in _pieces(document):
        size += len(piece.text.encode())
        if held and (size > PASSAGE_BYTES or _is_break(held[-1], piece, document.unit)):
            yield _passage(held, document.unit)
            held = []
            size = len(piece.text.encode())
        held.append(piece)
    if held:
        yield _passage(held, document.unit)


def _is_break(last: _Piece, piece: _Piece, unit: str) -> bool:
    """At a new page or section. A heading stays with the subheading right under it."""
    if unit == "page":
        return piece.number != last.number
    is_bare_heading = last.text.startswith("#") and piece.section.startswith(f"{last.section} > ")
    return piece.section != last.section and not is_bare_heading


def _pieces(document: Lines) -> Iterator[_Piece]:
    headings: dict[int, str] = {}
    in_code = False
    table_header = ""
    for number, line in document.numbered:
        in_code ^= line.lstrip().startswith(("```", "~~~"))
        if not in_code and document.unit != "page" and (heading := _HEADING.fullmatch(line)):
            level = len(heading[1])
            headings = {at: it for at, it in headings.items() if at < level}
            headings[level] = heading[2].strip()[:100]
        is_row = line.startswith("|") and len(line) < 2 * PASSAGE_BYTES
        table_header = table_header if is_row else ""
        if line.strip():
            for text in [line + "\n"] if is_row else _PIECE.findall(line + "\n"):
                yield _Piece(number, " > ".join(headings.values()), text, table_header)
        if is_row and not table_header:
            table_header = line + "\n"


def _passage(pieces: list[_Piece], unit: str) -> Passage:
    """One that starts inside a table repeats the header, without which its rows mean nothing."""
    first = pieces[0]
    last = pieces[-1]
    place = (
        f"{unit} {first.number}" if first.number == last.number else f"{unit}s {first.number}-{last.number}"
    )
    return Passage(place, last.section, (first.table_header + "".join(it.text for it in pieces)).strip())
