"""Rows of a report as bar charts, side by side in one SVG."""

from collections.abc import Iterator

from benchmarks.steps.measures import Row
from benchmarks.steps.report import Report, number
from benchmarks.steps.roster import REACH

CHARTED = ("CPU ms a step, 10-step task, async read", "Tasks a second")

_NAMES_WIDTH, _PANEL_WIDTH, _BAR_WIDTH, _LINE_HEIGHT = 150, 360, 280, 28


def svg(report: Report) -> str:
    rows = [row for row in report.samples if row.title.startswith(CHARTED)]
    titles = [each.title for each in report.medians(rows[0]) if each.peer or each is REACH]
    width, height = _NAMES_WIDTH + _PANEL_WIDTH * len(rows), _LINE_HEIGHT * (len(titles) + 2)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}"'
        ' font-family="sans-serif" font-size="13" fill="#24292f">',
        '<rect width="100%" height="100%" fill="white"/>',
        *(_text(10, line, title) for line, title in enumerate(titles, 1)),
        *(part for at, row in enumerate(rows) for part in _panel(report, row, titles, at)),
    ]
    return "\n".join([*parts, "</svg>\n"])


def _panel(report: Report, row: Row, titles: list[str], place: int) -> Iterator[str]:
    values = {each.title: value for each, value in report.medians(row).items() if each.title in titles}
    left = _NAMES_WIDTH + _PANEL_WIDTH * place
    yield _text(left, 0, row.title)
    for line, title in enumerate(titles, 1):
        length = _BAR_WIDTH * values[title] / max(values.values())
        colour = "#0969da" if title == REACH.title else "#afb8c1"
        top = line * _LINE_HEIGHT + 14
        yield f'<rect x="{left}" y="{top}" width="{length:.0f}" height="18" fill="{colour}"/>'
        yield _text(left + length + 6, line, number(values[title]))


def _text(left: float, line: int, text: str) -> str:
    return f'<text x="{left:.0f}" y="{(line + 1) * _LINE_HEIGHT}">{text}</text>'
