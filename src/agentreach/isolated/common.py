"""What the decoders give, and the limits that they share."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

MAX_CELLS = 10_000_000
MAX_CHARACTERS = 20_000_000
MAX_SCAN_CHARACTERS = 100  # on a page: what a scanner, or a footer, adds as text to an image

Area = tuple[int, int, int, int]  # top, left, bottom and right, from 0
Line = tuple[int, str]  # with the number of its page or paragraph
Note = tuple[str, str]  # in English and in Chinese


class Grid(NamedTuple):
    rows: list[list[Any]]
    merged: list[Area]
    notes: Sequence[Note] = ()
    texts: list[int] | None = None  # in a workbook that we exported: the columns that hold text


class Refusal(Exception):
    """`english` and `chinese` follow the name of the file. `choices` are what the caller may choose from."""

    def __init__(self, code: str, english: str, chinese: str, choices: Sequence[str] = ()) -> None:
        super().__init__(code, english, chinese, choices)
        self.code = code


def only_table(sizes: dict[str, tuple[int, int]]) -> str:
    """Passes over empty sheets and notes, which have one column."""
    filled = [name for name, size in sizes.items() if min(size) > 0]
    tables = [name for name in filled if sizes[name][1] > 1] or filled or list(sizes)[:1]
    if not tables:
        raise Refusal(
            "not_found", "holds no table. Use read_file for text.", "中没有表格。文本请用 read_file 读取。"
        )
    if len(tables) > 1:
        listed = ", ".join(f'"{name}" ({sizes[name][0]:,} lines)' for name in tables)
        raise Refusal(
            "ambiguous",
            f"holds {len(tables)} tables: {listed}. Pass one name as sheet.",
            f"中有 {len(tables)} 个表格：{'、'.join(tables)}。请用 sheet 指定其一。",
            tables,
        )
    return tables[0]


def bounded(lines: Iterable[Line]) -> list[Line]:
    kept = []
    characters = 0
    for line in lines:
        if (characters := characters + len(line[1])) > MAX_CHARACTERS:
            raise Refusal(
                "too_large",
                f"holds over {MAX_CHARACTERS:,} characters. Split it.",
                f"超过 {MAX_CHARACTERS:,} 个字符。请拆分。",
            )
        kept.append(line)
    return kept
