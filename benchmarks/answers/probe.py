"""How often a random figure passes the answer checker, and what a check costs in CPU time."""

import json
import random
import time
import tomllib
from pathlib import Path

from score import check

from agentreach.agent.grounding.check import Action, Evidence, check_answer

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
    cases = tomllib.loads(Path(__file__).with_name("held_out.toml").read_text(encoding="utf-8"))
    situations = [situation for situation in cases["situation"] if "results" in situation] * 100
    for name, guess in GUESSES.items():
        passed = sum(not check(situation, f"It comes to {guess()}.").unverified for situation in situations)
        print(f"{passed / len(situations):9.1%} pass  {name}")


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
    table, chunk = json.dumps(rows[:10]), "".join(json.dumps(row) + "\n" for row in rows)
    shown = [Evidence("request", lambda: ["Mail me the orders"]), Evidence("$r1", lambda: [table])]
    large = Evidence("$r2", lambda: [chunk] * (100_000_000 // len(chunk)), shown=False)
    total = sum(row["amount"] for row in rows[:10])
    for answer, evidence, repeats in (
        ("Done.", shown, 10_000),
        (f"Order 1003 is for ${rows[3]['amount']}.", shown, 500),
        (f"I sent the 10 orders, worth ${total:,.2f}.", shown, 500),
        ("The total is 98,765.43.", [*shown, large], 5),
    ):
        started = time.process_time()
        for _ in range(repeats):
            check_answer(answer, evidence, [Action("send_email", "Send a mail.", succeeded=True)])
        print(f"{(time.process_time() - started) / repeats * 1000:9.3f} ms    {answer}")


if __name__ == "__main__":
    luck()
    cost()
