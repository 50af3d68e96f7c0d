"""The points of a chart, read from a table. What cannot be drawn truthfully is refused with its cause."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from agentreach import Table, ToolError
from agentreach.connectors.common import has_chinese
from agentreach.i18n import phrase

MAX_POINTS = 500_000
MAX_SERIES = 20
MAX_BARS = 100  # in each series, where each has its own label
MAX_DATED_BARS = 1000  # in each series
MAX_MAGNITUDE = 1e100
MAX_MARKED_POINTS = 60  # of a line
COLOURS = (  # one for each series: Matplotlib's tab20, with the strong ones first
    *("#1F77B4", "#FF7F0E", "#2CA02C", "#D62728", "#9467BD", "#8C564B", "#E377C2", "#7F7F7F", "#BCBD22"),
    *("#17BECF", "#AEC7E8", "#FFBB78", "#98DF8A", "#FF9896", "#C5B0D5", "#C49C94", "#F7B6D2", "#C7C7C7"),
    *("#DBDB8D", "#9EDAE5"),
)

Kind = Literal["bar", "line", "pie", "scatter"]
Scale = Literal["text", "number", "time"]

_YEARS = range(1000, 9000)  # others stand for "unknown" or "never", and an axis cannot reach them
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_MONTH = re.compile(r"\d{4}-\d\d", re.ASCII)
_DATE = re.compile(r"\d{4}-\d\d-\d\d", re.ASCII)


@dataclass
class Plot:
    """The label "" stands for a blank, and so does the value None."""

    kind: Kind
    x_name: str
    y_name: str
    scale: Scale
    places: dict[str, Any]  # each label of x, in the order of the rows, with its place on the scale
    series: dict[str, list[tuple[str, float | None]]]  # by name: labels of x with their values
    rows_added_up: int = 0  # those that share their point with another

    @property
    def is_chinese(self) -> bool:
        return has_chinese("".join([self.x_name, *self.series, *self.places]))

    @property
    def blanks(self) -> int:
        """Points that are not drawn, for want of a value or of a place."""
        needs_place = self.kind in ("line", "scatter")
        return sum(
            value is None or (needs_place and self.places[label] is None)
            for points in self.series.values()
            for label, value in points
        )


def read_plot(table: Table, kind: Kind, x: str, y: list[str] | str, by: str = "") -> Plot:
    y = [y] if isinstance(y, str) else list(dict.fromkeys(y))
    _check_request(table, kind, x, y, by)
    series: dict[str, list[tuple[str, float | None]]] = {}
    labels: dict[str, None] = {}
    for number, row in enumerate(table.raw(), 1):
        labels[label := label_of(row.get(x))] = None
        for column in y:
            points = series.setdefault(label_of(row.get(by)) if by else column, [])
            points.append((label, _value(row.get(column), column, number)))
        if len(series) > MAX_SERIES:
            raise refusal(phrase("chart.many_series", most=MAX_SERIES))
    plot = Plot(kind, x, y[0] if len(y) == 1 else "", *_placed(list(labels)), series)
    if kind != "scatter":
        _add_up(plot, len(y))
    if plot.blanks == sum(map(len, plot.series.values())):
        raise refusal(phrase("chart.no_values", x=_listed([x]), y=_listed(y)))
    _check_points(plot)
    return plot


def refusal(message: str) -> ToolError:
    return ToolError(message, code="param_error")


def _check_request(table: Table, kind: Kind, x: str, y: list[str], by: str) -> None:
    if not len(table):
        raise refusal(phrase("chart.no_rows"))
    if unknown := [name for name in (x, *y, *filter(None, [by])) if name not in table.columns]:
        raise refusal(phrase("chart.no_column", column=unknown[0], columns=_listed(table.columns[:50])))
    if not y:
        raise refusal(phrase("chart.no_y"))
    if kind == "pie" and (by or len(y) > 1):
        raise refusal(phrase("chart.one_series"))
    if by and len(y) > 1:
        raise refusal(phrase("chart.by_needs_one"))
    if len(table) * len(y) > MAX_POINTS:
        message = phrase("chart.many_points", most=MAX_POINTS)
        raise ToolError(message, code="too_large")


def _check_points(plot: Plot) -> None:
    if plot.scale == "time" and plot.kind in ("line", "scatter"):
        _check_years(plot)
    if plot.kind == "scatter":
        if plot.scale == "text":
            raise refusal(phrase("chart.scatter_needs", column=plot.x_name))
        return
    most = MAX_DATED_BARS if plot.scale == "time" and "" not in plot.places else MAX_BARS
    if plot.kind == "bar" and len(plot.places) > most:
        raise refusal(phrase("chart.many_bars", column=plot.x_name, values=len(plot.places), most=most))
    if plot.kind == "pie":
        [points] = plot.series.values()
        if negative := [label for label, value in points if value and value < 0]:
            raise refusal(phrase("chart.negative", value=negative[0][:80]))
        if not any(value for _, value in points):
            raise refusal(phrase("chart.all_zero"))


def _check_years(plot: Plot) -> None:
    if far := [label for label, moment in plot.places.items() if moment and moment.year not in _YEARS]:
        raise refusal(phrase("chart.too_far", value=far[0], column=plot.x_name))


def _add_up(plot: Plot, columns: int) -> None:
    """Leaves one point for each label of a series. Blanks alone add up to a blank."""
    shared = 0
    for name, points in plot.series.items():
        by_label: dict[str, list[float | None]] = defaultdict(list)
        for label, value in points:
            by_label[label].append(value)
        shared += sum(len(values) for values in by_label.values() if len(values) > 1)
        plot.series[name] = [(label, _sum(values)) for label, values in by_label.items()]
    plot.rows_added_up = shared // columns
    if shared and plot.x_name in plot.series:
        raise refusal(phrase("chart.x_is_y", column=plot.x_name))


def _sum(values: list[float | None]) -> float | None:
    numbers = [it for it in values if it is not None]
    return math.fsum(numbers) if numbers else None


def label_of(value: Any) -> str:
    return "" if value is None else str(value)


def _value(value: Any, column: str, row: int) -> float | None:
    if value is None or value == "":
        return None
    if (number := _number(str(value))) is None:
        raise refusal(phrase("chart.not_a_number", row=row, value=str(value)[:80], column=column))
    return number


def _placed(labels: list[str]) -> tuple[Scale, dict[str, Any]]:
    """A blank has no place among numbers or times."""
    readers: dict[Scale, Any] = {"number": _number, "time": _moment}
    for scale, read in readers.items():
        if any(labels) and all(read(label) is not None for label in labels if label):
            return scale, {label: read(label) for label in labels}
    return "text", {label: at for at, label in enumerate(labels)}


def _number(text: str) -> float | None:
    return float(text) if _NUMBER.fullmatch(text) and abs(float(text)) < MAX_MAGNITUDE else None


def _moment(text: str) -> datetime | None:
    day = f"{text}-01" if _MONTH.fullmatch(text) else text
    with suppress(ValueError):
        return datetime.fromisoformat(day) if _DATE.match(day) else None
    return None


def _listed(names: Sequence[str]) -> str:
    return ", ".join(f'"{name}"' for name in names)
