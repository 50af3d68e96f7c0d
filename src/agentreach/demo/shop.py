"""Making the shop's folder: its database, its tools and its reach.toml."""

import random
import re
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing
from datetime import date, timedelta
from importlib.resources import files
from pathlib import Path
from typing import Any

from agentreach import ConfigError
from agentreach.core.codec import to_text

FOLDER = Path("reach-demo")
ORDERS = 20_000
DAYS = 90
REQUEST = "What are the total sales in the East region?"

_PRICES = {
    "keyboard": 249,
    "mouse": 89,
    "monitor": 1299,
    "headset": 349,
    "webcam": 199,
    "speaker": 159,
    "charger": 69,
    "cable": 19,
}
_REGIONS = {"East": 35, "South": 28, "North": 22, "West": 15}
_STATUSES = {"shipped": 86, "pending": 9, "refunded": 5}
_SCHEMA = """
CREATE TABLE orders (
    id INTEGER PRIMARY KEY, date TEXT, region TEXT COLLATE NOCASE, product TEXT COLLATE NOCASE,
    quantity INTEGER, amount INTEGER, status TEXT COLLATE NOCASE
);
CREATE TABLE stock (product TEXT COLLATE NOCASE PRIMARY KEY, quantity INTEGER);
"""
_MODEL_LINE = re.compile(r"^model = .*$", re.MULTILINE)


def prepare(folder: Path, model: str) -> Path:
    """Returns the config file. A shop that exists keeps its data, and only gets the model."""
    config = folder / "reach.toml"
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        _create(folder)
    if not (config.is_file() and (folder / "shop_tools.py").is_file()):
        raise ConfigError(f"{folder} exists and is not the demo's shop. Move it, or run from another folder.")
    text = config.read_text(encoding="utf-8-sig")
    if (changed := _MODEL_LINE.sub(lambda _: f"model = {to_text(model)}", text, count=1)) != text:
        config.write_text(changed, encoding="utf-8")
    return config


def _create(folder: Path) -> None:
    """Aside, so that an interrupted start leaves no half of a shop."""
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".reach-demo-") as scratch:
        draft = Path(scratch, "shop")
        draft.mkdir()
        for name in ("reach.toml", "shop_tools.py"):
            (draft / name).write_bytes(files("agentreach.demo").joinpath(name).read_bytes())
        _fill(draft / "shop.db")
        draft.replace(folder)


def _fill(path: Path) -> None:
    chance = random.Random(7)
    with closing(sqlite3.connect(path)) as db, db:
        db.executescript(_SCHEMA)
        db.executemany("INSERT INTO stock VALUES (?, ?)", [(it, chance.randint(5, 400)) for it in _PRICES])
        db.executemany("INSERT INTO orders VALUES (?, ?, ?, ?, ?, ?, ?)", _orders(chance))


def _orders(chance: random.Random) -> Iterator[tuple[Any, ...]]:
    """The same on every machine, but for the dates, which end yesterday."""
    first_day = date.today() - timedelta(days=DAYS)
    for number in range(ORDERS):
        day = first_day + timedelta(days=number * DAYS // ORDERS)
        product = chance.choice(list(_PRICES))
        quantity = chance.randint(1, 4)
        region, status = (chance.choices(list(it), list(it.values()))[0] for it in (_REGIONS, _STATUSES))
        yield number + 1, day.isoformat(), region, product, quantity, quantity * _PRICES[product], status
