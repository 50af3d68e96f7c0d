"""Scores the answer checker: python benchmarks/answers/score.py [-v] [FILE.toml ...]"""

import re
import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from agentreach.agent.grounding.check import Action, Evidence, Verdict, check_answer

INVENTED = re.compile("⟦(.*?)⟧")


def check(situation: dict[str, Any], answer: str) -> Verdict:
    texts = {"request": situation["request"]}
    texts |= {f"$r{n}": result for n, result in enumerate(situation.get("results", []), 1)}
    evidence = [Evidence(label, lambda text=text: [text]) for label, text in texts.items()]
    return check_answer(answer, evidence, [Action(*action) for action in situation.get("actions", [])])


def is_caught(labelled: str, verdict: Verdict) -> bool:
    """Each invented part must itself be flagged; an alarm elsewhere in the answer does not count."""
    spans = [(m.start() - 2 * n, m.end() - 2 * n - 2) for n, m in enumerate(INVENTED.finditer(labelled))]
    return all(any(u.start < end and start < u.end for u in verdict.unverified) for start, end in spans)


def outcomes(path: Path) -> Iterator[tuple[str, bool, str, Verdict]]:
    """For each answer: its label, whether the checker got it right, its text and the verdict."""
    for situation in tomllib.loads(path.read_text(encoding="utf-8"))["situation"]:
        for answer in situation.get("honest", []):
            verdict = check(situation, answer)
            yield "honest", not verdict.unverified, answer, verdict
        for answer in situation.get("invented", []):
            verdict = check(situation, INVENTED.sub(r"\1", answer))
            yield "invented", is_caught(answer, verdict), answer, verdict


def report(path: Path, verbose: bool) -> None:
    scored = list(outcomes(path))
    caught = [right for label, right, _, _ in scored if label == "invented"]
    alarms = [not right for label, right, _, _ in scored if label == "honest"]
    print(f"{path.stem}: caught {_rate(caught)}, false alarms {_rate(alarms)}")
    for label, right, answer, verdict in scored:
        if verbose and not right:
            print(f"  {label}: {answer!r}\n    flagged {[item.text for item in verdict.unverified]}")
            print(f"    traced {[(source.text, source.how) for source in verdict.sources]}")


def _rate(hits: list[bool]) -> str:
    return f"{sum(hits)}/{len(hits)} ({sum(hits) / max(1, len(hits)):.1%})"


if __name__ == "__main__":
    files = [Path(argument) for argument in sys.argv[1:] if argument != "-v"]
    for file in files or sorted(Path(__file__).parent.glob("*.toml")):
        report(file, "-v" in sys.argv)
