"""What we export, `read_table` reads back equal."""

import random
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal

import pytest

from agentreach import tool

PIECES = [
    "=1+1",
    "+86 138",
    "-",
    "@a",
    "'",
    "''=",
    '"',
    ",",
    ";",
    "\t",
    "\n",
    " ",
    "华东",
    "合计",
    "Total",
    "_x0041_",
    "<b>",
    "é",
]
LOOKALIKES = ["120", "00123", "1e5", "1,000", "$9.00", "50%", "true", "N/A", "(5)"]


def text(draw):
    return "".join(draw.choices(PIECES, k=draw.randint(0, 3))) + draw.choice("a甲")


def moment(draw):
    return datetime(2026, 1, 1) + timedelta(seconds=draw.randrange(10**8))


COLUMNS = {
    "=text": lambda draw: text(draw).strip(),
    "phone": lambda draw: f"+86138{draw.randrange(10**8):08}",
    "code": lambda draw: f"00{draw.randrange(1000)}",
    "身份证": lambda draw: str(draw.randrange(10**17, 10**18)),
    "count": lambda draw: draw.randint(-(10**14), 10**14),
    "ratio": lambda draw: draw.uniform(-1, 1) * 10 ** draw.randint(-8, 8),
    "金额": lambda draw: Decimal(draw.randint(-(10**9), 10**9)) / 100,
    "paid": lambda draw: draw.random() < 0.5,
    "day": lambda draw: moment(draw).date(),
    "at": moment,
    "exact": lambda draw: moment(draw).replace(microsecond=draw.randrange(1, 1000)),
    "zoned": lambda draw: moment(draw).replace(tzinfo=timezone(timedelta(hours=draw.choice([8, -5])))),
}
# CSV has no types, so only a workbook tells digits from numbers. The reader trims a CSV file's cells.
ONLY_IN_EXCEL = {
    "padded": lambda draw: f" {text(draw)} ",
    "lookalike": lambda draw: draw.choice(LOOKALIKES),
    "digits": lambda draw: str(draw.randrange(999)),
}


def comparable(value, written):
    """A number or a time may come back in another class or spelling, but not with another value."""
    if value is None or isinstance(written, str | bool):
        return value
    if isinstance(written, date):
        return datetime.fromisoformat(str(value)).isoformat()
    return Decimal(str(value))


@pytest.mark.parametrize("export", ["export_to_csv", "export_to_excel"])
async def test_an_export_reads_back_equal(open_reach, tmp_path, export):
    columns = COLUMNS | (ONLY_IN_EXCEL if export == "export_to_excel" else {})

    @tool(risk="L0")
    def made_up(seed: int) -> list[dict]:
        draw = random.Random(seed)
        return [
            {"id": n} | {name: make(draw) if draw.random() < 0.9 else None for name, make in columns.items()}
            for n in range(draw.choice([1, 3, 40]))
        ]

    (tmp_path / "out").mkdir()
    folder = str(tmp_path / "out")
    connectors = {"out": {"type": "export", "folder": folder}, "in": {"type": "files", "folders": [folder]}}
    reach = await open_reach(tools=[made_up], connectors=connectors)
    for seed in range(8):
        for name, arguments in [
            ("made_up", {"seed": seed}),
            (export, {"rows": "$r1"}),
            ("read_table", {"path": "$r2"}),
        ]:
            task = await reach.call(name, arguments, session=f"s{seed}")
            assert task.status == "success", task.outcome
        read = (await reach.result(task.id, "$r3")).value()
        for written, back in zip(made_up(seed), read, strict=True):
            assert {name: comparable(it, written[name]) for name, it in back.items()} == {
                name: comparable(it, it) for name, it in written.items()
            }
