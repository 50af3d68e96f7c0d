"""The team's tools. A table or a file that one agent makes reaches the next by its handle."""

from html import escape
from pathlib import Path

from agentreach import File, Table, ToolContext, ToolError, tool

ARTICLES = Path(__file__).parent / "articles"


def working_file(name: str, text: str, context: ToolContext) -> File:
    path = context.scratch() / f"{context.call_id}-{name}"
    path.write_text(text, "utf-8")
    return File(path, name)


@tool(risk="L0")
def find_facts() -> list[dict]:
    """Get the shop's brewing notes: the water's temperature and the steeping time for each tea."""
    return [
        {"tea": "Longjing 龙井", "celsius": 80, "seconds": 120},
        {"tea": "Tieguanyin 铁观音", "celsius": 95, "seconds": 45},
        {"tea": "Pu'er 普洱", "celsius": 100, "seconds": 20},
    ]


# It changes nothing outside the task, so it is L0.
@tool(risk="L0")
def save_draft(markdown: str, context: ToolContext) -> File:
    """Keep a draft under a handle.

    Args:
        markdown: Its whole text.
    """
    return working_file("article.md", markdown, context)


@tool(risk="L0")
def read_draft(draft: File) -> str:
    """Get the text of a draft."""
    return draft.read_bytes().decode()


@tool(risk="L0")
def draw_chart(rows: Table, context: ToolContext, label: str = "tea", value: str = "celsius") -> File:
    """Make a bar chart, as SVG.

    Args:
        rows: The handle of a table.
        label: The column that names each bar.
        value: The column of numbers.
    """
    try:
        bars = [(escape(str(row[label])), float(row[value])) for row in rows]
    except (KeyError, TypeError, ValueError):
        raise ToolError(f"Choose label, and a value with numbers, from: {', '.join(rows.columns)}.") from None
    longest = max((size for _, size in bars), default=0) or 1
    shapes = "".join(
        f'<rect y="{30 * place}" width="{400 * size / longest:.0f}" height="24" fill="#9c9"/>'
        f'<text x="6" y="{30 * place + 17}">{name}: {size:g}</text>'
        for place, (name, size) in enumerate(bars)
    )
    svg = f'<svg xmlns="http://www.w3.org/2000/svg" width="400" height="{30 * len(bars)}">{shapes}</svg>'
    return working_file("chart.svg", svg, context)


# L2, so a person confirms it. `requires` refuses it until there has been a review.
@tool(risk="L2", requires=["review_article"], idempotent=True)
def publish_article(draft: File, picture: File, context: ToolContext) -> str:
    """Put an approved draft and its picture on the blog."""
    folder = ARTICLES / context.idempotency_key  # the same on a retry, so it is published once
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "chart.svg").write_bytes(picture.read_bytes())
    (folder / "article.md").write_bytes(draft.read_bytes() + b"\n\n![Chart](chart.svg)\n")
    return f"articles/{folder.name}/article.md"
