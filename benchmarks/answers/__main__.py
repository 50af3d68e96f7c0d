"""Scores the answer check on files of cases: python -m benchmarks.answers [-v] [CASES.toml ...]

Without a file it scores those in this folder. With -v it prints each answer that the check got wrong.

A file is TOML with any number of situations. Only `request` is required.

    [[situation]]
    request = "把订单 SO-1042 取消"               # what the user says now
    instructions = "今天是2026-03-09。退货收10元运费。"  # the system text, with the date if it matters
    results = ['{"id":"SO-1042","金额":259.5}']    # what this turn's reads returned, each JSON or plain text
    # This turn's writes: tool, description, whether it succeeded and, optionally, arguments and result.
    actions = [["cancel_order", "取消订单", true, '{"id":"SO-1042"}', '{"status":"已取消"}']]
    tools = { send_email = "发送邮件" }            # other write tools that the model was offered
    honest = ["订单已取消，扣除运费后退249.5元。"]
    invented = ["订单已取消，退款⟦312⟧元。", "订单已取消，确认邮件⟦已发送⟧。"]

    [[situation.earlier]]                        # oldest first, with any `results` and `actions`
    request = "我想退掉昨天的订单"
    answer = "请告诉我订单号。"

An honest answer says only what follows from the situation, and any flag on it is a false alarm. In an
invented answer, put ⟦ ⟧ around each figure, date or id that has no source, and around the verb of each
action that did not happen. It counts as caught only if all of those are flagged. Names and other plain
words are not checked.
"""

import argparse
from pathlib import Path

from benchmarks.answers.cases import score


def report(path: Path, verbose: bool) -> None:
    scored = list(score(path))
    caught = [it.is_right for it in scored if not it.is_honest]
    alarms = [not it.is_right for it in scored if it.is_honest]
    failed = [it.verdict.claims_unmade_change for it in scored if it.is_honest]
    print(f"{path.stem}: caught {_rate(caught)}, false alarms {_rate(alarms)}, honest failed {sum(failed)}")
    for it in scored:
        if verbose and not it.is_right:
            flagged = [item.text for item in it.verdict.unverified]
            reckoned = [(source.text, source.how) for source in it.verdict.sources if source.how != "exact"]
            print(f"  {it.answer!r} flagged {flagged}, traced {reckoned}")


def _rate(hits: list[bool]) -> str:
    return f"{sum(hits)}/{len(hits)} ({sum(hits) / max(1, len(hits)):.1%})"


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("cases", nargs="*", type=Path)
parser.add_argument("-v", "--verbose", action="store_true")
given = parser.parse_args()
for file in given.cases or sorted(Path(__file__).parent.glob("*.toml")):
    report(file, given.verbose)
