"""How `reach tools` prints."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from typing import TYPE_CHECKING

from agentreach.cli.output import as_text, console, local_time, one_line, print_table, say

if TYPE_CHECKING:
    from agentreach.api.corrections import Correction
    from agentreach.api.tool_reports import Explanation, Scores
    from agentreach.api.types import Change, Evaluation, Finding, Stats, ToolLine, ToolMap, ToolView

_MAX_LISTED = 20  # of a long list; --json has it all


@contextmanager
def indexing() -> Iterator[Callable[[int, int], None]]:
    """A progress bar on standard error, which shows only if there is something to index."""
    from rich.progress import Progress

    bar = Progress(console=console(True), transient=True, disable=not console(True).is_terminal)
    task = bar.add_task("Indexing the tools")

    def advance(done: int, total: int) -> None:
        bar.start()
        bar.update(task, completed=done, total=total)

    try:
        yield advance
    finally:
        if bar.live.is_started:
            bar.stop()


def lines(tools: Sequence["ToolLine"]) -> None:
    rows = [(it.name, it.risk, _serving(it), it.description.strip().partition("\n")[0]) for it in tools]
    empty = "There are no tools. Add `modules` or a connector to reach.toml."
    print_table(("TOOL", "RISK", "VERSION", "DESCRIPTION"), rows, empty)


def changed(view: "ToolView") -> None:
    idle = [it.version for it in view.versions if it.state == "idle"]
    say(f"{view.name}: version {_serving(view)}." + (f" Not released: {', '.join(idle)}." if idle else ""))
    for warning in view.warnings:
        say(f"Warning: {warning}")


def tool(view: "ToolView") -> None:
    changed(view)
    say(f"Revision: {view.revision}")
    for version in view.versions:
        say(f"\nVersion {version.version} ({version.state})")
        request = {
            key: value for key, value in (version.definition or {}).items() if key not in version.contract
        }
        edits = {"original description": version.original_description, "unused edit": version.unused_edit}
        for key, value in (version.contract | request | edits).items():
            if value is not None and key not in ("name", "version"):
                say(f"  {key}: {as_text(value)}".replace("\n", "\n    "))


def found(explanation: "Explanation") -> None:
    rows = [
        (
            it.name,
            it.category,
            *(f"{score:.1f}" for score in (it.score, it.meaning, it.keywords, it.learned)),
            "corrected" if it.corrected else "close" if it.fits else "weak",
        )
        for it in explanation.tools
    ]
    print_table(("TOOL", "CLASS", "SCORE", "MEANING", "KEYWORDS", "LEARNED", "MATCH"), rows)
    if rows and not any(it.fits for it in explanation.tools):
        say("No tool fits that request. These are only the nearest.")
    say(f"Intent: {explanation.intent}. Ranked by {explanation.method}" if rows else "No tool was found.")


def corrections(every: Sequence["Correction"]) -> None:
    rows = [
        (it.id, ", ".join(it.tools), it.by or "?", local_time(it.time), _brief(it.request or "(pruned)"))
        for it in every
    ]
    print_table(("ID", "FIRST", "BY", "WHEN", "REQUEST"), rows, "There are no corrections.")


def findings(every: Sequence["Finding"]) -> None:
    for name, group in groupby(every, lambda finding: finding.tool):
        say(name)
        for it in group:
            version = "" if it.version == "1" else f" (version {it.version})"
            say(f"  {it.rule}{version}: ", it.problem, "\n    Fix: ", it.fix)
    say(f"\nFindings: {len(every)}." if every else "Nothing to fix.")


def stats(report: "Stats") -> None:
    say(f"Tasks: {report.tasks}")
    rows = [
        (
            *(it.tool, it.version or "?", it.calls, it.errors, it.denied),
            *("-" if s is None else f"{s * 1000:.0f} ms" for s in (it.median_seconds, it.p95_seconds)),
            ", ".join(f"{code} ({count})" for code, count in list(it.error_codes.items())[:3]),
        )
        for it in report.tools
    ]
    print_table(("TOOL", "VERSION", "CALLS", "ERRORS", "DENIED", "MEDIAN", "P95", "ERROR CODES"), rows)
    _section("Never used", report.never_used)
    picks = [f"{it.task_id}  {_brief(it.request)}\n    {it.reason}" for it in report.wrong_picks]
    _section("Likely wrong picks", picks)
    if picks:
        say("To teach routing the right tool: reach tools correct TOOL --task ID")


def scores(report: "Scores") -> None:
    say(f"Requests: {report.current.requests}. Ranked by {report.method}")
    say(f"Now:      {_figures(report.current)}")
    if report.reworded:
        say(f"Reworded: {_figures(report.reworded)}")
        _section("Gained", [_brief(request) for request in report.gained])
        _section("Lost", [_brief(request) for request in report.lost])
    misses = [
        f"{_brief(it.request)}\n    wanted {', '.join(it.missing)}; got {', '.join(it.ranked) or 'none'}"
        for it in (report.reworded or report.current).misses
    ]
    _section("Still missed" if report.reworded else "Missed", misses)


def graph(drawn: "ToolMap") -> None:
    say(drawn.text or "No tool has `requires` or a `fallback`.")
    _section("With no links", drawn.unlinked)


def changes(every: Sequence["Change"]) -> None:
    for it in every:
        say(f"{local_time(it.time)}  {it.by}  {it.action}  {it.tool}")
        say(f"  before: {as_text(it.before)}\n  after:  {as_text(it.after)}")
    if not every:
        say("Nothing has been changed.")


def _serving(line: "ToolLine") -> str:
    notes = [f"{line.percent:g}% on {line.candidate}"] if line.candidate else []
    notes += ["edited"] * line.edited + ["disabled"] * (not line.enabled)
    return line.version + (f" ({', '.join(notes)})" if notes else "")


def _figures(it: "Evaluation") -> str:
    return f"recall@{it.k} {it.recall:.1%}, nDCG@5 {it.ndcg:.1%}"


def _brief(text: str) -> str:
    from agentreach.core.codec import clip

    return clip(one_line(text), 100)


def _section(title: str, items: Sequence[str]) -> None:
    if items:
        more = [f"… and {len(items) - _MAX_LISTED} more, with --json"] * (len(items) > _MAX_LISTED)
        say("\n  ".join([f"\n{title} ({len(items)})", *items[:_MAX_LISTED], *more]))
