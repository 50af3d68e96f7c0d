"""Measure Agent-Reach beside its peers against one scripted model, and print a Markdown table.

The first run installs each peer from PyPI into an environment of its own, in the user's cache folder.
"""

import argparse
import json
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.steps.chart import svg
from benchmarks.steps.measures import MEASURES, Measure
from benchmarks.steps.report import Report
from benchmarks.steps.roster import CONTENDERS, Contender
from benchmarks.steps.trial import Model, Trial, TrialFailed, scripted_model


def pick(choices: Sequence[Contender | Measure], text: str) -> list[Contender | Measure]:
    names = {name.strip() for name in text.split(",")}
    known = [choice.name for choice in choices]
    if unknown := names.difference(known):
        raise argparse.ArgumentTypeError(f'"{min(unknown)}" is unknown. Choose from {", ".join(known)}.')
    return [choice for choice in choices if choice.name in names]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.steps", description=__doc__)
    options: dict[str, Sequence[Contender | Measure]] = {"--only": CONTENDERS, "--measures": MEASURES}
    for option, choices in options.items():
        names = "comma-separated, from: " + ", ".join(choice.name for choice in choices)
        parser.add_argument(option, metavar="NAMES", type=partial(pick, choices), default=choices, help=names)
    parser.add_argument("--repeats", metavar="N", type=int, default=3, help="of each timing (default: 3)")
    parser.add_argument("--json", metavar="FILE", type=Path, help="also write every sample to this file")
    parser.add_argument("--chart", metavar="FILE", type=Path, help="also draw `read` and `throughput` as SVG")
    arguments = parser.parse_args()
    if arguments.repeats < 1:
        parser.error("--repeats must be 1 or more.")
    if arguments.json and not arguments.json.parent.is_dir():
        parser.error(f"--json: the folder {arguments.json.parent} does not exist.")
    return arguments


def compare(measure: Measure, repeats: int, model: Model, report: Report) -> None:
    """Contenders take turns, so that a busy spell of the machine falls on all of them."""
    entrants = [each for each in report.contenders if each.only_for in (None, measure.name)]
    for repeat in range(repeats if measure.timed else 1):
        for contender in list(entrants):
            print(f"{measure.name} {repeat + 1}: {contender.name}", file=sys.stderr)
            try:
                with TemporaryDirectory(prefix="steps-") as folder:
                    report.add(contender, measure.take(Trial(contender, model, Path(folder))))
            except TrialFailed as error:
                print(error, file=sys.stderr)
                report.failures.append(f"{contender.name} in {measure.name}")
                entrants.remove(contender)


def main() -> int:
    arguments = parse_arguments()
    report = Report(arguments.only)
    with scripted_model() as model:
        for measure in arguments.measures:
            compare(measure, arguments.repeats, model, report)
    print(report.markdown())
    if arguments.json:
        arguments.json.write_text(json.dumps(report.json(), indent=2) + "\n")
    if arguments.chart:
        arguments.chart.write_text(svg(report))
    return 1 if report.failures else 0


if __name__ == "__main__":
    sys.exit(main())
