import warnings
from concurrent.futures import ThreadPoolExecutor

import noto_cjk_sans_otc
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text
from PIL import Image

from agentreach import Table, ToolContext


@pytest.fixture
async def export(connect):
    return await connect("export", folder="out")


def table(*rows, columns="xy"):
    return Table([dict(zip(columns, row, strict=True)) for row in rows], list(columns))


@pytest.fixture
def draw(export, monkeypatch):
    """Gives the facts, and the figure that was saved."""
    figures = []
    save = Figure.savefig
    monkeypatch.setattr(Figure, "savefig", lambda it, *a, **k: (figures.append(it), save(it, *a, **k)))

    def run(rows, kind, y="y", **more):
        return export.draw_chart(rows, kind, "x", list(y), ToolContext(), **more).facts, figures[-1]

    return run


def texts(figure):
    return {it.get_text() for it in figure.findobj(Text)}


def test_labels_are_text_in_the_font_that_we_install(draw, monkeypatch):
    monkeypatch.setenv("MPL_IGNORE_SYSTEM_FONTS", "1")
    rows = table(("华东", "1200.50", 1), ("臺灣", None, -2), ("$\\bad{$", 3, 0), (None, 4, 5), columns="xy_")
    with warnings.catch_warnings(action="error"):  # as of a missing glyph
        facts, figure = draw(rows, "bar", "y_", title="销售额 $a$")
    assert {"华东", "臺灣", "$\\bad{$", "（空白）", "销售额 $a$", "_", "1,200.50", "–"} <= texts(figure)
    assert {str(it.get_fontproperties().get_file()) for it in figure.findobj(Text) if it.get_text()} == {
        str(noto_cjk_sans_otc.FONT_PATH)
    }
    assert [bar.get_height() for bar in figure.axes[0].patches] == [1200.5, 0, 3, 4, 1, -2, 0, 5]
    assert facts == {"rows": 4, "width": 1500, "height": 900, "blank_points_not_drawn": 1}


def test_a_line_runs_in_the_order_of_time_with_a_gap_for_a_blank(draw):
    rows = [("2026-04", 4, "a"), ("2026-01", 1, "a"), ("2026-02", None, "a"), ("2026-01", 9, "b")]
    _, figure = draw(table(*rows, columns="xyz"), "line", by="z")
    first, second = figure.axes[0].lines
    assert [day - first.get_xdata()[0] for day in first.get_xdata()] == [0, 31, 90]
    assert (str(list(map(float, first.get_ydata()))), list(second.get_ydata())) == ("[1.0, nan, 4.0]", [9])


def test_rows_with_the_same_label_are_added_up_and_the_picture_says_so(draw):
    facts, figure = draw(table(("华东", 1), ("华北", 5), ("华东", "2.5"), ("华东", None)), "bar")
    assert [bar.get_height() for bar in figure.axes[0].patches] == [3.5, 5]
    assert facts["rows_added_up"] == 3 and "“x”相同的行已求和" in texts(figure)


def test_bars_leave_room_for_a_missing_day(draw):
    _, figure = draw(table(("2026-01-01", 1), ("2026-01-02", 2), ("2026-01-05", 3)), "bar")
    assert [round(bar.get_center()[0]) for bar in figure.axes[0].patches] == [0, 1, 4]


def test_each_of_many_bars_keeps_its_label_and_the_end_of_a_long_one(draw):
    facts, figure = draw(table(("长" * 200 + "甲", 1), *((f"customer {n}", n) for n in range(24))), "bar")
    first, *others = (it.get_text() for it in figure.axes[0].get_yticklabels())
    assert first.endswith("甲") and others == [f"customer {n}" for n in range(24)]
    assert facts["labels_shortened"] == 1 and facts["height"] > 900


def test_a_pie_joins_its_smallest_slices_and_says_so(draw):
    facts, figure = draw(table(("big", 89), *((f"small {n}", 1) for n in range(11))), "pie")
    assert {"big  89 (89.0%)", "3 others  3 (3.0%)"} <= texts(figure)
    assert facts["smallest_slices_joined"] == 3


@pytest.mark.filterwarnings("ignore:Glyph")
def test_a_scatter_has_every_point_and_the_result_names_what_the_font_lacks(draw):
    facts, figure = draw(table((1, 1), (1, 2), (None, 3), (2.5, "-4")), "scatter", title="ก")
    assert figure.axes[0].collections[0].get_offsets().tolist() == [[1, 1], [1, 2], [2.5, -4]]
    assert (facts["blank_points_not_drawn"], facts["characters_not_in_the_font"]) == (1, "ก")


@pytest.mark.parametrize(
    ("kind", "rows", "cause"),
    [
        ("bar", [], "no rows"),
        ("bar", [("a", None)], "nothing to draw"),
        ("bar", [("a", 1), ("b", "n/a")], 'Row 2 has "n/a" in "y"'),
        ("line", [("a", "Infinity")], "not a number"),
        ("bar", [(f"c{n}", n) for n in range(101)], "only 100 bars"),
        ("pie", [("a", 1), ("b", -1)], '"b" is negative'),
        ("line", [("2026-01-01", 1), ("9999-12-31", 2)], "9999-12-31.*too far"),
        ("pie", [("a", 0)], "zero"),
        ("scatter", [("a", 1)], "only numbers or only dates"),
    ],
)
def test_what_cannot_be_drawn_truthfully_is_refused(draw, refused, tmp_path, kind, rows, cause):
    with refused("param_error", cause):
        draw(table(*rows), kind)
    assert not list((tmp_path / "out").iterdir())


def test_an_unknown_column_lists_the_known(draw, refused):
    with refused("param_error", 'no column "z".*"x", "y"'):
        draw(table(("a", 1)), "bar", "z")


def test_charts_drawn_at_once_do_not_mix(export):
    def picture(number):
        return export.draw_chart(
            table(("甲", number), ("乙", 1)), "pie", "x", ["y"], ToolContext()
        ).read_bytes()

    with ThreadPoolExecutor(4) as pool:
        pictures = list(pool.map(picture, [1, 2, 1, 2]))
    assert pictures[:2] == pictures[2:] and pictures[0] != pictures[1]


async def test_a_chart_is_a_picture_with_a_handle_and_can_be_undone(open_reach, tmp_path):
    reach = await open_reach(connectors={"out": {"type": "export", "folder": str(tmp_path / "out")}})
    arguments = {"rows": [{"a": "甲", "b": 1}], "kind": "bar", "x": "a", "y": "b", "title": "销售/月"}
    task = await reach.call("draw_chart", arguments)
    file = (await reach.result(task.id, task.outcome.handle)).file()
    with Image.open(file.path) as image:
        assert (file.name, image.format, image.size) == ("销售_月.png", "PNG", (1500, 900))
    assert task.receipt[0].line == "Drew the chart 销售_月.png"
    await reach.undo(task.id)
    assert not list((tmp_path / "out").glob("*.png"))
