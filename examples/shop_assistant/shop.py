"""The shop's tools, on a sample database. Put calls to your own systems in their place."""

import sqlite3
from contextlib import closing
from pathlib import Path

from pydantic import BaseModel, Field

from agentreach import ToolError, tool

HERE = Path(__file__).parent


def sql(statement: str, *values: object) -> list[dict]:
    with closing(sqlite3.connect(HERE / ".reach/shop.db")) as db, db:
        db.executescript((HERE / "shop.sql").read_text("utf-8"))
        db.row_factory = sqlite3.Row
        return [dict(row) for row in db.execute(statement, values)]


@tool(risk="L0")
def read_sales() -> list[dict]:
    """Get yesterday's sales of each product, with its usual sales, its stock and its ad keyword."""
    rows = sql("SELECT sku, name, sold, usual, sold * price AS yuan, stock, keyword, bid FROM products")
    # Code decides what an anomaly is, so the rule is the same every day.
    return [row | {"anomaly": not row["usual"] / 2 <= row["sold"] <= row["usual"] * 2} for row in rows]


class Bid(BaseModel):
    keyword: str
    yuan: float = Field(ge=0, description="The new bid for a click. 0 pauses the ad.")


# It spends money, so it is L2. `requires` is enforced, whatever the model plans.
@tool(risk="L2", requires=["read_sales"], idempotent=True, affects=lambda bids: len(bids))
def adjust_ad_keywords(bids: list[Bid]) -> list[dict]:
    """Set the bids of ad keywords.

    Args:
        bids: Only those that change.
    """
    before = {row["keyword"]: row["bid"] for row in sql("SELECT keyword, bid FROM products")}
    if unknown := {bid.keyword for bid in bids} - before.keys():
        # ToolError says that nothing happened, so it comes before the first change.
        raise ToolError(f"No keyword {', '.join(unknown)}. Choose from: {', '.join(before)}.")
    for bid in bids:
        sql("UPDATE products SET bid = ? WHERE keyword = ?", bid.yuan, bid.keyword)
    return [{"keyword": bid.keyword, "before": before[bid.keyword], "after": bid.yuan} for bid in bids]


@tool(risk="L1", idempotent=True)
def update_stock() -> list[dict]:
    """Set the stock that the shop shows to the warehouse's latest count."""
    return sql("UPDATE products SET stock = counted RETURNING sku, stock")


@tool(risk="L0")
def look_up_product(sku: str) -> dict:
    """Get a product's stock, usual daily sales, supplier and lead time.

    Args:
        sku: The product's code, such as TEA-1.
    """
    found = sql(
        "SELECT sku, name, counted AS stock, usual, supplier, lead_days FROM products WHERE sku = ?", sku
    )
    if not found:
        raise ToolError(f"No product {sku}. Use the sku in the event.")
    return found[0]
