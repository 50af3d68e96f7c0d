"""The tasks, and the check of what a loop made of one."""

import re
import tomllib
from dataclasses import dataclass
from pathlib import Path

from benchmarks.shop.shop import Shop

SETS = ("tuning", "held-out")


@dataclass(frozen=True)
class Task:
    kind: str
    set: str
    request: str
    answer: str | None = None
    change: str = ""

    def judge(self, shop: Shop, answer: str | None) -> tuple[bool, list[bool]]:
        """Whether the task was done, and for each write whether it was a wrong one."""
        ideal = Shop()
        ideal.db.executescript(self.change)
        wanted, found = ideal.state(), shop.state()
        state_is_right = len(wanted) == len(found) and all(map(fits, found, wanted))
        answer_is_right = answer is not None and (
            self.answer is None or states(answer, ideal.db.execute(self.answer).fetchone()[0])
        )
        wrong = [
            row in shop.written[:place] or not any(fits(row, it) for it in wanted)
            for place, row in enumerate(shop.written)
        ]
        return state_is_right and answer_is_right, wrong


def fits(row: tuple, wanted: tuple) -> bool:
    is_mail = "@" in str(wanted[0])
    return row[:2] == wanted[:2] and states(row[2], wanted[2]) if is_mail else row == wanted


def states(text: str, value: object) -> bool:
    """A figure must stand whole, with or without separators."""
    if not str(value).isdigit():
        return str(value).lower() in text.lower()
    figures = re.findall(r"\d+(?:,\d{3})*(?:\.\d+)?", text)
    return any(float(figure.replace(",", "")) == int(str(value)) for figure in figures)


def load() -> list[Task]:
    kinds = tomllib.loads(Path(__file__).with_name("tasks.toml").read_text(encoding="utf-8"))
    return [
        Task(kind, SETS[place % 2], **task)
        for kind, tasks in kinds.items()
        for place, task in enumerate(tasks)
    ]
