"""Seeded inputs of any size, in Chinese and English."""

import csv
import random
import sqlite3
from contextlib import closing
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import docx
import xlsxwriter

WORDS = """order invoice refund gateway deploy timeout warehouse contract supplier policy the of and is to
订单 发票 退款 网关 部署 超时 仓库 合同 供应商 报销 审批 流程""".split()  # noqa: SIM905


def sentences(count: int, seed: int = 0, words: list[str] = WORDS) -> list[str]:
    """Each has about 100 bytes."""
    pick = random.Random(seed)
    return [f"{' '.join(pick.choices(words, k=13))} {pick.randrange(10**6)}." for _ in range(count)]


def orders(count: int) -> list[dict[str, Any]]:
    pick = random.Random(count)
    return [
        {
            "id": number,
            "单号": f"SO-{pick.randrange(10**8):08}",
            "地区": pick.choice(["华东", "华北", "华南"]),
            "customer": f"客户 {pick.randrange(count)}",
            "quantity": pick.randrange(1, 50),
            "金额": pick.randrange(10**7) / 100,
            "paid_at": str(datetime(2026, 1, 1) + timedelta(seconds=pick.randrange(3 * 10**7))),
            "note": pick.choice([None, "加急", "call first, please"]),
        }
        for number in range(1, count + 1)
    ]


def database(path: Path, count: int) -> None:
    rows = orders(count)
    with closing(sqlite3.connect(path)) as shop, shop:
        shop.execute(f"CREATE TABLE orders ({', '.join(rows[0])})")
        shop.executemany(
            "INSERT INTO orders VALUES (?, ?, ?, ?, ?, ?, ?, ?)", [[*it.values()] for it in rows]
        )


def gbk_csv(path: Path, count: int) -> None:
    """As Chinese Excel saves it."""
    rows = [
        row | {"金额": f"¥{row['金额']:,.2f}", "paid_at": row["paid_at"].replace("-0", "/").replace("-", "/")}
        for row in orders(count)
    ]
    with path.open("w", encoding="gb18030", newline="") as file:
        csv.writer(file).writerows([["订单明细"], rows[0], *(row.values() for row in rows)])


def workbook(path: Path, count: int) -> None:
    rows = [row | {"paid_at": datetime.fromisoformat(row["paid_at"])} for row in orders(count)]
    with xlsxwriter.Workbook(path, {"default_date_format": "yyyy-mm-dd hh:mm"}) as book:
        sheet = book.add_worksheet()
        for number, row in enumerate([rows[0], *(row.values() for row in rows)]):
            sheet.write_row(number, 0, row)


def word(path: Path, paragraphs: int) -> None:
    document = docx.Document()
    for sentence in sentences(paragraphs):
        document.add_paragraph(sentence)
    document.save(path)


def pdf(path: Path, pages: int) -> None:
    """With no index, which readers rebuild."""
    kids = " ".join(f"{4 + 2 * page} 0 R" for page in range(pages))
    objects = ["<</Type/Catalog/Pages 2 0 R>>", f"<</Type/Pages/Kids[{kids}]/Count {pages}>>"]
    objects.append("<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>")
    for page in range(pages):
        lines = " ".join(f"({line})'" for line in sentences(40, page, [it for it in WORDS if it.isascii()]))
        drawn = f"BT /F 9 Tf 12 TL 20 780 Td {lines} ET"
        objects += [
            "<</Type/Page/Parent 2 0 R/MediaBox[0 0 600 800]/Resources<</Font<</F 3 0 R>>>>"
            f"/Contents {len(objects) + 2} 0 R>>",
            f"<</Length {len(drawn)}>>stream\n{drawn}\nendstream",
        ]
    body = "".join(f"{number} 0 obj\n{it}\nendobj\n" for number, it in enumerate(objects, 1))
    path.write_text(f"%PDF-1.4\n{body}trailer<</Root 1 0 R>>\n%%EOF")


def log(path: Path, kilobytes: int) -> None:
    lines = sentences(min(kilobytes * 8, 8000))
    block = "".join(
        f"2026-03-01 09:00 {'INFO' if at % 50 else 'ERROR'} {it}\n" for at, it in enumerate(lines)
    )
    path.write_text(block * max(1, kilobytes // 1000), "utf-8")


def documents(folder: Path, count: int, paragraphs: int = 10) -> None:
    for number in range(count):
        (path := folder / f"team{number % 20}/note{number}.md").parent.mkdir(parents=True, exist_ok=True)
        path.write_text("\n\n".join([f"# Note {number}", *sentences(paragraphs, number)]), "utf-8")


def page(kilobytes: int) -> str:
    block = '<div class="item"><h2>{0}</h2><p>{1} <a href="/item/{0}">more</a></p><ul><li>{0}</li></ul></div>'
    items = (block.format(*numbered) for numbered in enumerate(sentences(kilobytes * 5)))
    return f"<html><head><title>公告</title></head><body>{''.join(items)}</body></html>"
