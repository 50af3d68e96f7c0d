"""The shop's own tools. `reach demo` copies this file beside shop.db, where you can change it."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from agentreach import File, ToolContext, ToolError, tool
from agentreach.demo.mailbox import local_mail

HERE = Path(__file__).parent


@contextmanager
def transaction() -> Iterator[sqlite3.Connection]:
    with closing(sqlite3.connect(HERE / "shop.db")) as db, db:
        db.execute("BEGIN IMMEDIATE")
        yield db


def in_stock(db: sqlite3.Connection, product: str) -> int:
    stock: dict[str, int] = dict(db.execute("SELECT product, quantity FROM stock"))
    if product.lower() not in stock:
        raise ToolError(f'No product "{product}". Choose from: {", ".join(stock)}.')
    return stock[product.lower()]


@tool(
    risk="L0",
    receipt={"en": "Stock of {product}: {result.quantity}", "zh": "{product} 的库存：{result.quantity}"},
)
def get_stock(product: str) -> dict[str, Any]:
    """Tell the stock of one product. 查询库存。"""
    with transaction() as db:
        return {"product": product, "quantity": in_stock(db, product)}


def preview_stock(product: str, quantity: int) -> dict[str, Any]:
    with transaction() as db:
        return {"before": in_stock(db, product), "after": quantity}


def restore_stock(product: str, result: dict[str, Any]) -> dict[str, Any]:
    with transaction() as db:
        if (now := in_stock(db, product)) != result["after"]:
            raise ToolError(f"The stock of {product} has changed since, to {now}. Set it by hand.")
        db.execute("UPDATE stock SET quantity = ? WHERE product = ?", (result["before"], product))
    return {"product": product, "before": now, "after": result["before"]}


@tool(
    risk="L2",
    affects=lambda: 1,
    preview=preview_stock,
    undo=restore_stock,
    receipt={"en": "Stock of {product}: {before} → {after}", "zh": "{product} 的库存：{before} → {after}"},
)
def set_stock(product: str, quantity: Annotated[int, Field(ge=0, le=1_000_000)]) -> dict[str, Any]:
    """Change the stock of a product to a new quantity. Only when asked to. 修改库存。"""
    with transaction() as db:
        before = in_stock(db, product)
        db.execute("UPDATE stock SET quantity = ? WHERE product = ?", (quantity, product))
    return {"product": product, "before": before, "after": quantity}


@tool(
    risk="L1",
    destinations="local",  # whatever the address, the mail stays in the folder `mailbox`
    receipt={
        "en": ["Mailed {attachments} to {to}", "Mailed “{subject}” to {to}"],
        "zh": ["已将 {attachments} 发给 {to}", "已将邮件“{subject}”发给 {to}"],
    },
)
async def send_email(
    to: str, subject: str, body: str, context: ToolContext, attachments: Sequence[File] = ()
) -> dict[str, Any]:
    """Send an email. Only when asked to. 发送邮件。

    Args:
        to: An address, or ops.
        attachments: Handles of files, such as $r2.
    """
    async with local_mail(HERE / "mailbox") as mail:
        return await mail.send_email(to, subject, body, context, attachments)
