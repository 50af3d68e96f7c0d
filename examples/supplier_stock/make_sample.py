"""Write stock.db, and the supplier's sheet, which disagrees with it on 3,000 of 3,600 products."""

import random
import sqlite3
from contextlib import closing
from itertools import groupby
from typing import NamedTuple

import xlsxwriter

CATEGORIES = {"茶叶": 900, "茶具": 780, "咖啡": 660, "零食": 540, "礼盒": 420, "包装耗材": 300}


class Product(NamedTuple):
    sku: str
    name: str
    category: str
    quantity: int
    price: float


def supplier_products() -> list[Product]:
    chance = random.Random(1)
    categories = [category for category, count in CATEGORIES.items() for _ in range(count)]
    return [
        Product(
            sku=f"SKU-{number:04}",
            name=f"{category} {number} 号",
            category=category,
            quantity=chance.randint(50, 2000),
            price=chance.randint(500, 200_000) / 100,
        )
        for number, category in enumerate(categories, 1)
    ]


def out_of_date(number: int, product: Product) -> Product:
    """Of every six products, one is right, one has an old price, and four have an old quantity."""
    if number % 6 == 0:
        return product
    if number % 6 == 1:
        return product._replace(price=round(product.price - 1.5, 2))
    return product._replace(quantity=product.quantity + number % 40 + 1)


def write_database(products: list[Product]) -> None:
    with closing(sqlite3.connect("stock.db")) as database, database:
        database.execute("DROP TABLE IF EXISTS stock")
        database.execute(
            "CREATE TABLE stock (sku TEXT PRIMARY KEY, name TEXT, category TEXT, quantity INT, price REAL)"
        )
        rows = [out_of_date(number, product) for number, product in enumerate(products)]
        database.executemany("INSERT INTO stock VALUES (?, ?, ?, ?, ?)", rows)


def write_sheet(products: list[Product]) -> None:
    rows = [["华东供应链 库存与报价表"], ["制表：销售部", "", "单价含税"], []]
    rows.append(["品类", "货号", "品名", "可供数量", "单价"])
    for category, grouped in groupby(products, lambda it: it.category):
        group = list(grouped)
        rows += [[category, it.sku, it.name, f"{it.quantity:,}", f"¥{it.price:,.2f}"] for it in group]
        rows += [[f"{category} 小计", "", "", sum(it.quantity for it in group)], []]
    rows.append(["合计", "", "", sum(it.quantity for it in products)])
    with xlsxwriter.Workbook("供应商库存.xlsx") as workbook:
        sheet = workbook.add_worksheet("库存")
        for number, row in enumerate(rows):
            sheet.write_row(number, 0, row)


def main() -> None:
    products = supplier_products()
    write_database(products)
    write_sheet(products)


if __name__ == "__main__":
    main()
