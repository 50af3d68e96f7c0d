"""Excel's own charts. They refer to the cells of their sheet, so they follow a reader's edits."""

import math
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from agentreach import Table
from agentreach.connectors.export.cells import DATE_FORMAT, Cell, converters
from agentreach.connectors.export.plot import (
    COLOURS,
    MAX_MARKED_POINTS,
    Kind,
    Plot,
    label_of,
    read_plot,
    refusal,
)
from agentreach.i18n import phrase

_WIDTH_PIXELS = 720
_ROW_PIXELS = 20
_ROWS_FOR_A_CHART = 20
_MAX_UPRIGHT_BARS = 20


class NativeChart(BaseModel):
    model_config = ConfigDict(extra="forbid")

    sheet: str = Field("", description="By default the first.")
    kind: Kind = Field(description="Of chart.")
    x: str = Field(description="A column.")
    y: list[str] | str = Field(description="Columns.")
    title: str = Field("", description="Its heading.")


def with_sums(
    name: str, table: Table, charts: Sequence[NativeChart]
) -> Iterator[tuple[str, Table, list[NativeChart]]]:
    """The sheet with its charts. Excel adds nothing up, so a chart of sums gets a sheet of them after it."""
    plots = [(it, read_plot(table, it.kind, it.x, it.y)) for it in charts]
    yield name, table, [chart for chart, plot in plots if not plot.rows_added_up]
    for chart, plot in plots:
        if plot.rows_added_up:
            title = f"按{chart.x}求和" if plot.is_chinese else f"Sums by {chart.x}"
            yield title, _sums(table, plot), [chart]


def _sums(table: Table, plot: Plot) -> Table:
    x = plot.x_name
    rows = {label_of(row.get(x)): {x: row.get(x)} for row in table}
    for name, points in plot.series.items():
        for label, value in points:
            rows[label][name] = value
    labels = list(rows)
    if plot.kind == "line":
        labels.sort(key=lambda it: _position(plot.places[it]))
    return Table([rows[it] for it in labels], [x, *plot.series], {x: table.types.get(x, "mixed")}).raw()


def _position(place: float | datetime | None) -> float:
    return place.timestamp() if isinstance(place, datetime) else math.inf if place is None else place


def add_charts(book: Any, worksheet: Any, table: Table, charts: Sequence[NativeChart]) -> None:
    """To the right of the table, one below the other."""
    top = 1
    for wanted in charts:
        plot = read_plot(table, wanted.kind, wanted.x, wanted.y)
        chart = _chart(book, worksheet.get_name(), table, plot, wanted.title or plot.y_name)
        rows = len(plot.places) + 6 if _is_lying(plot) else _ROWS_FOR_A_CHART
        chart.set_size({"width": _WIDTH_PIXELS, "height": rows * _ROW_PIXELS})
        worksheet.insert_chart(top, len(table.columns) + 1, chart)
        top += rows + 1


def _chart(book: Any, sheet: str, table: Table, plot: Plot, title: str) -> Any:
    cells = _cells(table, [plot.x_name, *plot.series])
    for name in plot.series:
        _require_numbers(name, cells[name])
    is_dated = all(isinstance(it, tuple) and it[1] == DATE_FORMAT for it in cells[plot.x_name])
    form = _form(plot, cells[plot.x_name], is_dated)
    chart = book.add_chart(form)

    def below(name: str) -> list[Any]:
        return [sheet, 1, table.columns.index(name), len(table), table.columns.index(name)]

    for name, colour in zip(plot.series, COLOURS, strict=False):
        series = {"name": [sheet, 0, table.columns.index(name)], "values": below(name)}
        chart.add_series(series | {"categories": below(plot.x_name)} | _look(plot, colour))
    chart.set_title({"name": _literal(title), "none": not title})
    chart.set_legend({"none": plot.kind != "pie" and len(plot.series) == 1})
    x_axis = {"name": _literal(plot.x_name), "label_position": "low"}
    if plot.scale == "time" and isinstance(first := cells[plot.x_name][0], tuple):
        x_axis["num_format"] = first[1]
    y_axis: dict[str, Any] = {"major_gridlines": {"visible": True, "line": {"color": "#E0E0E0"}}}
    if plot.kind == "bar" and all(
        it is None or it >= 0 for points in plot.series.values() for _, it in points
    ):
        y_axis |= {"min": 0}  # or Excel cuts the bars short when they are alike
    if form["type"] == "bar":  # whose categories XlsxWriter calls the y axis
        chart.set_y_axis(x_axis | {"reverse": True})
        chart.set_x_axis(y_axis)
    else:
        chart.set_x_axis(x_axis | {"date_axis": is_dated and form["type"] == "line"})
        chart.set_y_axis(y_axis)
    return chart


def _form(plot: Plot, x_cells: list[Cell], is_dated: bool) -> dict[str, str]:
    if plot.kind == "bar":
        return {"type": "bar" if _is_lying(plot) else "column"}
    if plot.kind == "scatter":
        _require_numbers(plot.x_name, x_cells)
    if plot.kind == "line" and plot.scale != "text" and not is_dated:
        # Excel sorts only an axis of days, and spaces other categories evenly.
        places = [_position(it) for it in plot.places.values() if it is not None]
        if places != sorted(places):
            raise refusal(phrase("chart.sort_first", column=plot.x_name))
        if all(isinstance(it, tuple) for it in x_cells):
            return {"type": "scatter", "subtype": "straight"}
    return {"type": plot.kind}


def _is_lying(plot: Plot) -> bool:
    return plot.kind == "bar" and len(plot.places) > _MAX_UPRIGHT_BARS and plot.scale != "time"


def _look(plot: Plot, colour: str) -> dict[str, Any]:
    if plot.kind == "pie":
        return {"data_labels": {"percentage": True}}
    if plot.kind == "bar":
        return {"gap": 60, "fill": {"color": colour}}
    marker = {"type": "circle", "size": 5, "fill": {"color": colour}, "border": {"color": colour}}
    if plot.kind == "scatter":
        return {"marker": marker}
    is_marked = len(plot.places) <= MAX_MARKED_POINTS
    return {"line": {"color": colour, "width": 1.75}, "marker": marker if is_marked else {"type": "none"}}


def _cells(table: Table, names: list[str]) -> dict[str, list[Cell]]:
    convert = dict(zip(table.columns, converters(table), strict=True))
    return {name: [convert[name](row.get(name)) for row in table] for name in names}


def _require_numbers(column: str, cells: list[Cell]) -> None:
    if texts := [cell for cell in cells if isinstance(cell, str)]:
        raise refusal(phrase("chart.text_in_workbook", value=texts[0][:80], column=column))


def _literal(text: str) -> str:
    """XlsxWriter takes a title such as Q1!A1 for a reference, unless an invisible joiner parts it."""
    return "".join(it if it.isprintable() else " " for it in text[:250]).replace("!", "!\u2060")
