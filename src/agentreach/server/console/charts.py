"""The geometry of the bar charts and of the dependency map. The templates draw them as SVG."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter

from agentreach.api.types import Link

NODE_WIDTH = 190
NODE_HEIGHT = 34
_GAP_ACROSS = 70
_GAP_DOWN = 14
MAX_LINKS_DRAWN = 40


@dataclass(frozen=True)
class Series:
    name: str
    colour: str  # a class
    values: Sequence[float | None]


@dataclass(frozen=True)
class Chart:
    title: str
    series: list[Series]
    label: Callable[[float], str]
    stacked: bool = True  # else each is drawn over the one before
    most: float = 0

    @property
    def top(self) -> float:
        """A round figure at or above the tallest bar, whose half is round too."""
        tallest = max(((sum if self.stacked else max)(column) for column in self._columns()), default=0)
        if self.most or not tallest:
            return self.most or 2
        unit = 10.0 ** math.floor(math.log10(tallest))
        return next(step * unit for step in (2, 4, 6, 8, 10) if step * unit >= tallest)

    def bars(self) -> list[list[tuple[str, float, float]]]:
        """For each period, the colour, top and height of each of its bars, in percent."""
        top = self.top
        drawn = []
        for column in self._columns():
            bars = []
            base = 0.0
            for series, value in zip(self.series, column, strict=True):
                if height := 100 * value / top:
                    bars.append((series.colour, round(100 - base - height, 2), round(height, 2)))
                    base += height * self.stacked
            drawn.append(bars)
        return drawn

    def _columns(self) -> list[list[float]]:
        columns = zip(*(series.values for series in self.series), strict=True)
        return [[value or 0 for value in column] for column in columns]


@dataclass(frozen=True)
class Diagram:
    """An arrow runs from a tool to what is called after it: what requires it, or its fallback."""

    nodes: dict[str, tuple[int, int]]
    arrows: list[tuple[str, str]]  # each a kind and an SVG path
    width: int
    height: int
    left_out: int


def groups_of(links: Iterable[Link]) -> list[list[Link]]:
    """The links that hang together."""
    touching = defaultdict(list)
    for link in links:
        touching[link.tool].append(link)
        touching[link.target].append(link)
    groups = []
    for first in list(touching):
        names = [first]
        group = dict[Link, None]()
        for name in names:
            for link in touching.pop(name, ()):
                group[link] = None
                names += [link.tool, link.target]
        if group:
            groups.append(list(group))
    return groups


def diagram_of(group: Sequence[Link]) -> Diagram:
    links = group[:MAX_LINKS_DRAWN]
    filled: dict[int, int] = defaultdict(int)
    nodes = {}
    for name, column in _columns_of(links).items():
        nodes[name] = (
            1 + column * (NODE_WIDTH + _GAP_ACROSS),
            1 + filled[column] * (NODE_HEIGHT + _GAP_DOWN),
        )
        filled[column] += 1
    arrows = [(str(link.kind), _path(*(nodes[name] for name in _ends(link)))) for link in links]
    width, height = (max(place) for place in zip(*nodes.values(), strict=True))
    return Diagram(
        nodes,
        arrows,
        width + NODE_WIDTH + _GAP_ACROSS // 2,
        height + NODE_HEIGHT + _GAP_DOWN,
        len(group) - len(links),
    )


def _path(first: tuple[int, int], then: tuple[int, int]) -> str:
    x1, y1 = first[0] + NODE_WIDTH, first[1] + NODE_HEIGHT // 2
    x2, y2 = then[0], then[1] + NODE_HEIGHT // 2
    half = _GAP_ACROSS // 2
    if x2 - x1 == _GAP_ACROSS:
        return f"M{x1} {y1}C{x1 + half} {y1} {x2 - half} {y2} {x2} {y2}"
    lane = y2 + (NODE_HEIGHT + _GAP_DOWN) // 2  # between two rows, so that it passes behind no tool
    out = f"C{x1 + half} {y1} {x1} {lane} {x1 + half} {lane}"
    return f"M{x1} {y1}{out}H{x2 - half}C{x2 - half // 2} {lane} {x2 - half} {y2} {x2} {y2}"


def _ends(link: Link) -> tuple[str, str]:
    return (link.target, link.tool) if link.kind == "requires" else (link.tool, link.target)


def _columns_of(links: Sequence[Link]) -> dict[str, int]:
    """Each tool stands to the right of all whose arrows reach it."""
    earlier: dict[str, list[str]] = defaultdict(list)
    for first, then in map(_ends, links):
        earlier[then].append(first)
    while True:
        try:
            order = list(TopologicalSorter(earlier).static_order())
            break
        except CycleError as error:  # the two kinds together may go in a circle; one arrow then points back
            first, then, *_ = error.args[1]
            earlier[then].remove(first)
    columns: dict[str, int] = {}
    for name in order:
        columns[name] = max((columns[it] + 1 for it in earlier.get(name, ())), default=0)
    return columns
