"""How often a random figure passes the check, and what a check costs: python -m benchmarks.answers.probe"""

import json
import random
import time
from dataclasses import replace
from pathlib import Path

from agentreach.grounding.check import check_answer
from benchmarks.answers.cases import record_of, situations

draw = random.Random(0)
GUESSES = {
    "2 to 9 orders": lambda: f"{draw.randint(2, 9)} orders",
    "10 to 99": lambda: draw.randint(10, 99),
    "100 to 999": lambda: draw.randint(100, 999),
    "1,000 to 99,999": lambda: f"{draw.randint(1000, 99999):,}",
    "whole percentage": lambda: f"{draw.randint(1, 99)}%",
    "percentage with a decimal": lambda: f"{draw.randint(10, 999) / 10}%",
}


def luck() -> None:
    cases = situations(Path(__file__).with_name("held_out.toml"))
    records = [record_of(situation) for situation in cases if "results" in situation] * 100
    for name, guess in GUESSES.items():
        passed = sum(not check_answer(f"It comes to {guess()}.", it).unverified for it in records)
        print(f"{passed / len(records):9.1%} pass  {name}")


def cost() -> None:
    rows = [
        {
            "id": 1000 + n,
            "day": f"2026-03-{n % 28 + 1:02}",
            "qty": n % 7,
            "amount": draw.randint(500, 90000) / 100,
        }
        for n in range(15_000)
    ]
    chunk = "".join(json.dumps(row) + "\n" for row in rows)
    mailed = ["send_email", "Send a mail.", True]
    record = record_of(
        {"request": "Mail me the orders", "results": [json.dumps(rows[:10])], "actions": [mailed]}
    )
    large = {"$r3": lambda: [chunk] * (100_000_000 // len(chunk))}
    total = sum(row["amount"] for row in rows[:10])
    for answer, unseen, repeats in (
        ("Done.", {}, 10_000),
        (f"Order 1003 is for ${rows[3]['amount']}.", {}, 500),
        (f"I sent the 10 orders, worth ${total:,.2f}.", {}, 500),
        ("The total is 98,765.43.", large, 5),
    ):
        started = time.process_time()
        for _ in range(repeats):
            check_answer(answer, replace(record, unseen=unseen))
        print(f"{(time.process_time() - started) / repeats * 1000:9.3f} ms    {answer}")


if __name__ == "__main__":
    luck()
    cost()
