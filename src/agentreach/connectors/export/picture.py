"""A plot as a PNG picture, drawn by Matplotlib with a font that is installed with it."""

import math
import threading
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import cache
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

import matplotlib.text
from matplotlib import dates, font_manager
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.ticker import FuncFormatter, MaxNLocator
from noto_cjk_sans_otc import FONT_PATH
from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from agentreach.connectors.common import has_chinese
from agentreach.connectors.export.plot import COLOURS, MAX_BARS, MAX_DATED_BARS, MAX_MARKED_POINTS, Plot

MAX_SLICES = 10

_DPI = 150
_INCHES = (10.0, 6.0)
_AXIS_CELLS = 100  # how many narrow characters fit along the x axis
_MAX_VALUE_LABELS = 120
_LINE_PIECE = 5000  # points; the renderer overflows on one long, jagged path
# By file, so that neither the machine's fonts nor the application's Matplotlib settings matter.
_FONTS = [
    font_manager.FontPath(str(FONT_PATH), 2),  # the face with Simplified Chinese forms
    font_manager.FontPath(str(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf")), 0),
]
_DATE_FORMATS = ["%Y", "%Y-%m", "%Y-%m-%d", "%m-%d %H:%M", "%H:%M", "%H:%M:%S.%f"]

_drawing = threading.Lock()  # Matplotlib's figures share caches, which are not safe across threads


def write_picture(path: Path, plot: Plot, title: str) -> dict[str, Any]:
    """Returns facts about the picture, among them all that it does not show in full."""
    with _drawing:
        picture = _Picture(plot, title)
        missing = _set_as_plain_text(picture.figure)
        picture.figure.savefig(path, format="png", dpi=_DPI, facecolor="white")
    width, height = (int(inches * _DPI) for inches in picture.figure.get_size_inches())
    notes = {
        "rows_added_up": plot.rows_added_up,
        "blank_points_not_drawn": plot.blanks,
        "smallest_slices_joined": picture.joined_slices,
        "labels_shortened": len(picture.shortened),
        "characters_not_in_the_font": "".join(sorted(missing)),
    }
    return {"width": width, "height": height} | {key: value for key, value in notes.items() if value}


def _set_as_plain_text(figure: Figure) -> set[str]:
    """Gives each text the font that suits it, and returns the characters that even that one lacks."""
    missing: set[str] = set()
    for text in figure.findobj(matplotlib.text.Text):
        lacking = {font: set(text.get_text()) - _characters(font) for font in _FONTS}
        font = min(lacking, key=lambda it: len(lacking[it]))
        missing |= lacking[font]
        properties = font_manager.FontProperties(fname=font, size=text.get_fontsize())
        text.set(fontproperties=properties, parse_math=False, usetex=False, color="#222222")
    return missing


@cache
def _characters(font: font_manager.FontPath) -> set[str]:
    return {"\n", *map(chr, font_manager.get_font(font).get_charmap())}


class _Picture:
    def __init__(self, plot: Plot, title: str) -> None:
        self.plot = plot
        self.figure = Figure(_INCHES, _DPI, layout=ConstrainedLayoutEngine(w_pad=0.15, h_pad=0.12))
        self.axes = self.figure.add_subplot(facecolor="white")
        self.joined_slices = 0
        self.shortened: set[str] = set()
        self._console = Console()
        self._is_chinese = plot.is_chinese or has_chinese(title)
        self.axes.spines[["top", "right"]].set_visible(False)
        self.axes.tick_params(labelsize=10, colors="#444444")
        self.axes.set_axisbelow(True)
        if heading := title or (plot.y_name if plot.kind == "pie" else ""):
            self.figure.suptitle(self._fitted(heading, 84, 3), fontsize=15)
        if plot.rows_added_up:  # which a reader must know, in case they were prices
            note = "“{}”相同的行已求和" if self._is_chinese else 'Rows with the same "{}" are added up.'
            self.figure.supxlabel(self._fitted(note.format(plot.x_name), 100, 1), fontsize=9)
        {"bar": self._bars, "line": self._points, "scatter": self._points, "pie": self._pie}[plot.kind]()

    def _bars(self) -> None:
        dated = _dated_places(self.plot)
        places = dated or {label: at for at, label in enumerate(self.plot.places)}
        is_upright = bool(dated) or len(places) * (max(map(cell_len, places)) + 2) <= _AXIS_CELLS
        values = [list(map(dict(points).get, places)) for points in self.plot.series.values()]
        figures = [["–" if it is None else _figure(it) for it in series] for series in values]
        slots = (max(places.values()) + 1) * len(values)
        longest = max(map(len, chain.from_iterable(figures)))
        has_room = slots * (longest + 1) <= _AXIS_CELLS if is_upright else slots <= _MAX_VALUE_LABELS
        thickness = 0.8 / len(values)
        draw = self.axes.bar if is_upright else self.axes.barh
        drawn = []
        for number, series in enumerate(values):
            middles = [at - 0.4 + thickness * (number + 0.5) for at in places.values()]
            drawn.append(draw(middles, [it or 0 for it in series], thickness, color=COLOURS[number]))
            if has_room:
                self.axes.bar_label(drawn[-1], figures[number], padding=2, fontsize=9)
        if is_upright:
            self._frame_upright(places)
        else:
            self._frame_lying(list(places))
        self._name_series(drawn)

    def _frame_upright(self, places: Mapping[str, float]) -> None:
        self._label_x(places)
        self._name_axes(self.axes.xaxis, self.axes.yaxis)
        self.axes.axhline(0, color="#444444", linewidth=0.8)
        self.axes.margins(x=0.02, y=0.08)

    def _frame_lying(self, labels: list[str]) -> None:
        """The picture grows, so that each bar keeps its label."""
        texts = [self._fitted(label, 50, 2) for label in labels]
        pitch = max(0.42 if "\n" in "".join(texts) else 0.24, 0.17 * len(self.plot.series))
        self.figure.set_figheight(min(max(_INCHES[1], math.ceil(1.5 + pitch * len(labels))), 44))
        self.axes.set_yticks(range(len(labels)), texts)
        self._name_axes(self.axes.yaxis, self.axes.xaxis)
        self.axes.axvline(0, color="#444444", linewidth=0.8)
        self.axes.margins(x=0.2)
        self.axes.set_ylim(len(labels) - 0.4, -0.6)

    def _points(self) -> None:
        places = {label: _position(it) for label, it in self.plot.places.items() if it is not None}
        drawn = []
        for colour, points in zip(COLOURS, self.plot.series.values(), strict=False):
            placed = sorted((places[x], math.nan if y is None else y) for x, y in points if x in places)
            xs = [x for x, _ in placed]
            ys = [y for _, y in placed]
            if self.plot.kind == "scatter":
                size, alpha = (30, 0.8) if len(points) <= 2000 else (4, 0.35)
                drawn.append(self.axes.scatter(xs, ys, size, color=colour, alpha=alpha, linewidths=0))
            else:
                drawn.append(self._line(xs, ys, colour))
        if self.plot.scale == "text" or (self.plot.kind == "line" and len(places) <= MAX_MARKED_POINTS):
            self._label_x(places)
        elif self.plot.scale == "time":
            self._mark_times()
        else:
            self._mark_numbers(self.axes.xaxis, separated_from=10_000)  # so that years stay years
        self._name_axes(self.axes.xaxis, self.axes.yaxis)
        self._name_series(drawn)

    def _line(self, xs: list[float], ys: list[float], colour: str) -> Any:
        """A blank is a gap, and a point between two gaps still shows."""
        width = 1.8 if len(xs) <= 1000 else 0.6
        for start in range(0, max(len(xs), 1), _LINE_PIECE):
            piece = slice(start, start + _LINE_PIECE + 1)
            [line] = self.axes.plot(xs[piece], ys[piece], color=colour, linewidth=width)
        is_gap = [True, *map(math.isnan, ys), True]
        marked = [at for at in range(len(xs)) if len(xs) <= MAX_MARKED_POINTS or is_gap[at] & is_gap[at + 2]]
        self.axes.scatter([xs[at] for at in marked], [ys[at] for at in marked], 16, color=colour)
        return line

    def _pie(self) -> None:
        [points] = self.plot.series.values()
        slices = [(self._fitted(label, 40, 2), value) for label, value in self._largest(points)]
        total = math.fsum(value for _, value in slices)
        shares = [
            f"{value / total:.1%}" if value / total >= 0.001 or not value else "<0.1%" for _, value in slices
        ]
        wedges = self.axes.pie(
            [value / total for _, value in slices],
            labels=[
                share if value / total >= 0.03 else ""
                for share, (_, value) in zip(shares, slices, strict=True)
            ],
            colors=COLOURS,
            startangle=90,
            counterclock=False,
            wedgeprops={"edgecolor": "white"},
        )[0]
        texts = [
            f"{label}  {_figure(value)} ({share})"
            for (label, value), share in zip(slices, shares, strict=True)
        ]
        self._legend(wedges, texts)

    def _largest(self, points: list[tuple[str, float | None]]) -> list[tuple[str, float]]:
        slices = sorted(((x, y) for x, y in points if y is not None), key=lambda it: -it[1])
        if len(slices) <= MAX_SLICES:
            return slices
        rest = [value for _, value in slices[MAX_SLICES - 1 :]]
        self.joined_slices = len(rest)
        name = f"其余 {len(rest):,} 项" if self._is_chinese else f"{len(rest):,} others"
        return [*slices[: MAX_SLICES - 1], (name, math.fsum(rest))]

    def _label_x(self, places: Mapping[str, float]) -> None:
        """With as many of the table's own labels as fit side by side."""
        ordered = sorted(places, key=places.__getitem__)
        cells = min(max(map(cell_len, ordered)), _AXIS_CELLS // min(len(ordered), 4) - 2)
        room = (places[ordered[-1]] - places[ordered[0]]) * (cells + 2) / _AXIS_CELLS
        shown = ordered[:1]
        for label in ordered[1:]:
            if places[label] - places[shown[-1]] >= room * (1 - 1 / len(ordered)):
                shown.append(label)
        texts = [self._fitted(label, max(cells, 8), 3) for label in shown]
        self.axes.set_xticks([places[label] for label in shown], texts)

    def _mark_times(self) -> None:
        zone = next(it for it in self.plot.places.values() if it).tzinfo or UTC
        locator = dates.AutoDateLocator(zone, minticks=3, maxticks=9)  # type: ignore[no-untyped-call]
        above = ["", "", "", "%Y", "%Y-%m-%d", "%Y-%m-%d"]
        if zone is not UTC:
            above = [f"{it} %Z" for it in above]
        formatter = dates.ConciseDateFormatter(  # type: ignore[no-untyped-call]
            locator, zone, _DATE_FORMATS, offset_formats=above, zero_formats=_DATE_FORMATS, usetex=False
        )
        self.axes.xaxis.set_major_locator(locator)
        self.axes.xaxis.set_major_formatter(formatter)

    def _mark_numbers(self, axis: Any, separated_from: int = 1000) -> None:
        """In full, since an offset or a power in a corner is easily missed."""

        def text(value: float, _: Any) -> str:
            low, high = axis.get_view_interval()
            places = max(0, 3 - math.floor(math.log10(abs(high - low))))
            written = f"{round(value, places) + 0.0:,.15g}"
            return written if abs(value) >= separated_from else written.replace(",", "")

        axis.set_major_locator(MaxNLocator(6 if axis is self.axes.xaxis else 8, steps=[1, 2, 5, 10]))
        axis.set_major_formatter(FuncFormatter(text))

    def _name_axes(self, of_labels: Any, of_values: Any) -> None:
        of_labels.set_label_text(self._fitted(self.plot.x_name, 60, 2))
        if self.plot.y_name:
            of_values.set_label_text(self._fitted(self.plot.y_name, 60, 2))
        self._mark_numbers(of_values)
        of_values.grid(True, color="#E5E5E5")

    def _name_series(self, drawn: list[Any]) -> None:
        if list(self.plot.series) != [self.plot.y_name]:
            lines = 2 if len(drawn) <= 10 else 1
            self._legend(drawn, [self._fitted(name, 26, lines) for name in self.plot.series])

    def _legend(self, drawn: Any, texts: list[str]) -> None:
        self.figure.legend(drawn, texts, loc="outside right center", frameon=False)

    def _fitted(self, label: str, cells: int, lines: int) -> str:
        """Wrapped, and if it is still too long, without its middle: labels often differ at their ends."""
        text = " ".join("".join(it if it.isprintable() else " " for it in label).split())
        text = text or ("（空白）" if self._is_chinese else "(blank)")
        kept = min(len(text), cells * lines)
        while True:
            short = (
                text if kept == len(text) else f"{text[: kept - kept // 2]}…{text[len(text) - kept // 2 :]}"
            )
            wrapped = [
                line.plain.rstrip() for line in Text(short).wrap(self._console, cells, overflow="fold")
            ]
            if len(wrapped) <= lines:
                break
            kept -= 1 + kept // 20
        if short != text:
            self.shortened.add(label)
        return "\n".join(wrapped)


def _dated_places(plot: Plot) -> dict[str, float]:
    """Where bars stand along time, in widths of a bar. Empty if the rows are a ranking, or are not dated."""
    if plot.scale != "time" or "" in plot.places:
        return {}
    days = {label: _position(place) for label, place in plot.places.items()}
    ordered = sorted(days.values())
    if len(days) <= MAX_BARS and list(days.values()) not in (ordered, ordered[::-1]):
        return {}
    step = min((later - earlier for earlier, later in pairwise(ordered)), default=1)
    if ordered[-1] - ordered[0] >= step * MAX_DATED_BARS:  # true to scale, they would be too thin to see
        return {label: at for at, label in enumerate(sorted(days, key=days.__getitem__))}
    return {label: (day - ordered[0]) / step for label, day in days.items()}


def _position(place: float | datetime) -> float:
    if isinstance(place, datetime):
        return float(dates.date2num(place))  # type: ignore[no-untyped-call]
    return place


def _figure(value: float) -> str:
    """With cents if it has any, and a small one with four digits that count."""
    if abs(value) < 1 or abs(value) >= 1e15:
        return f"{value + 0.0:.4g}"
    return f"{value:,.0f}" if value.is_integer() else f"{value:,.2f}"
