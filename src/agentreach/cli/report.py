"""A task in words: its answer, what that rests on, what was done, and what it waits for."""

import shlex
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from agentreach.api.types import LeftAsIs
from agentreach.cli.common import OPERATOR
from agentreach.cli.output import (
    Piece,
    as_text,
    counted,
    local_time,
    one_line,
    print_table,
    say,
    styled_status,
)
from agentreach.core.codec import clip
from agentreach.core.views import ReceiptEntry, Task
from agentreach.core.waits import Wait
from agentreach.i18n import joined, language_of_locale
from agentreach.text import waits as wait_words

# What follows a decision on the command line, for each kind of wait that takes a value.
_VALUES = {"input": "TEXT", "callback": "VALUE"}
_MAX_SOURCES = 12


@dataclass(frozen=True)
class Commands:
    """Spells out commands that work from where the user is, with the options that this one was given."""

    config: Path | None = None
    model: str | None = None
    principal: str = OPERATOR

    def to_look(self, words: str) -> str:
        config = f" --config {shlex.quote(str(self.config))}" if self.config else ""
        return f"{_program()} {words}{config}"

    def to_act(self, words: str, as_principal: bool = True) -> str:
        model = f" --model {shlex.quote(self.model)}" if self.model else ""
        who = f" --as {shlex.quote(self.principal)}" if as_principal and self.principal != OPERATOR else ""
        return self.to_look(words) + model + who


def _program() -> str:
    """`scripts/demo` runs us from an environment that is not on the PATH."""
    own = Path(sys.argv[0]).absolute()
    found = shutil.which("reach")
    if own.name != "reach" or (found and own.samefile(found)):
        return "reach"
    return shlex.quote(str(own.relative_to(Path.cwd()) if own.is_relative_to(Path.cwd()) else own))


def print_task(task: Task, commands: Commands, *, in_full: bool = False) -> None:
    """`in_full` is for someone who has not watched it run."""
    if in_full:
        say(("Request  ", "bold"), task.request)
        session = f", in session {task.session}" if task.session else ""
        say((f"Asked by {task.principal} at {local_time(task.created_at)}{session}\n", "dim"))
    _print_answer(task, commands)
    _print_receipt(task, in_full)
    for wait in task.waits:
        say()
        print_wait(wait)
        print_next(wait, commands)
    tokens = task.usage.input_tokens + task.usage.output_tokens
    cost = [f"{(task.updated_at - task.created_at).total_seconds():,.1f} s"]
    cost += [counted(tokens, "token")] if tokens else []
    say(
        ("\n" * bool(task.waits) + f"Task {task.id}: ", "dim"),
        styled_status(task.status),
        (f" ({', '.join(cost)})", "dim"),
    )
    if task.status == "running":
        say("To carry it on: ", (commands.to_act(f"resume {task.id}"), "cyan"))


def _print_answer(task: Task, commands: Commands) -> None:
    if task.result is not None and not (task.outcome and task.outcome.code == "dry_run"):
        say(as_text(task.result, indent=2), "\n", prose=isinstance(task.result, str))
    if task.status == "success" and task.outcome and task.outcome.summary is not None:
        whole = commands.to_look(f"result {task.id} {(task.outcome.handle or '').lstrip('$')}")
        say("That is a summary. For all of it: ", (whole, "cyan"))
    if task.error:
        message = language_of_locale().retell(task.error["message"])
        say((f"Failed ({task.error['code']}): ", "bold red"), message, prose=True)
    if task.unverified:
        say(("Unverified: ", "bold yellow"), "; ".join(task.unverified))
    if task.sources:
        more = len(task.sources) - _MAX_SOURCES
        listed = "; ".join(map(_source, task.sources[:_MAX_SOURCES]))
        say(("Sources: ", "bold"), listed, f"; and {more} more in --json" * (more > 0), prose=True)


def _source(source: dict[str, Any]) -> str:
    how = "" if source["how"] == "exact" else f" ({source['how']})"
    return f"{source['text']} from {', '.join(source['labels'])}{how}"


def _print_receipt(task: Task, in_full: bool) -> None:
    say(("Receipt:", "bold"), "" if task.receipt else " no tool was called.")
    print_table([], map(_receipt_row, task.receipt), indent=2)
    for entry in task.receipt:
        if entry.code == "dry_run" or (in_full and entry.status != "waiting"):
            verb = "Would call" if entry.code == "dry_run" else "Call"
            say((f"{verb} {entry.call_id}: {entry.tool}", "bold"))
            print_fields(entry.arguments)
            if entry.preview is not None:
                say(("Preview", "bold"))
                print_fields(entry.preview)
            if entry.status != "success" and entry.code not in (None, "dry_run"):
                say((f"  → {entry.code}: ", "yellow"), one_line(entry.summary))


def _receipt_row(entry: ReceiptEntry) -> list[Any]:
    rehearsed = entry.code == "dry_run"
    remarks = [
        f"approved by {entry.approved_by}" if entry.approved_by else "",
        f"{entry.attempts} attempts" if entry.attempts > 1 else "",
        "from its fallback" if entry.degraded else "",
        "" if rehearsed or entry.summary == "null" else entry.summary,
    ]
    tool = f"{entry.agent}/{entry.tool}" if entry.agent else entry.tool
    status = styled_status("dry run" if rehearsed else entry.status)
    return [(entry.call_id, "dim"), clip(tool, 60), entry.risk, status, entry.handle, joined(remarks, "; ")]


def print_left(left: list[LeftAsIs]) -> None:
    if left:
        say(("Cannot be undone:", "bold yellow"))
        print_table([], [((call.call_id, "dim"), call.tool, call.reason) for call in left], indent=2)


def print_wait(wait: Wait, stderr: bool = False) -> None:
    """Nothing is cut here: it is what a person decides on."""
    title = wait_words.title(wait)
    if wait.tool and wait.risk:
        title = wait_words.headline(wait) + " (" + wait_words.stakes(wait) + ")"
    say((one_line(title), "bold yellow"), stderr=stderr)
    print_fields(wait.reason if wait.kind == "input" else language_of_locale().retell(wait.reason), stderr)
    for label, value in wait_words.sections(wait):
        say((label, "bold"), stderr=stderr)
        for part in map(one_line, value) if value is wait.done else [value]:
            print_fields(part, stderr)


def print_next(wait: Wait, commands: Commands) -> None:
    lead = wait_words.next_step(wait)
    choices = wait_words.choices(wait)
    if not choices:
        return say(lead, " ", (commands.to_act(f"resume {wait.task_id}"), "cyan"))
    say((lead, "bold"))
    for decision, meaning in choices.items():
        words = f"settle {wait.id} {decision} {_VALUES.get(wait.kind, '')}".rstrip()
        if wait.kind == "approval":
            words = f"{decision} {wait.id}"
        line = commands.to_act(words, as_principal=wait.settler != "approver")
        say("  ", (line, "cyan"), ("  # " + meaning if meaning else "", "dim"))
    return None


def print_fields(value: Any, stderr: bool = False) -> None:
    """Further lines of a value are barred, so that none can pass for another field."""
    for name, item in value.items() if isinstance(value, dict) else [("", value)]:
        text = as_text(item) or '""'
        if len(text) > 200 and isinstance(item, list) and isinstance(item[0], dict):
            text = "\n".join([counted(len(item), "item"), *(as_text([part])[1:-1] for part in item)])
        label: Piece = (f"  {one_line(name)}: " if name else "  ", "dim")
        say(label, text.replace("\n", "\n    │ "), stderr=stderr)
