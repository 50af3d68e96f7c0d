"""A task in words: its answer, what that rests on, what was done, and what it waits for."""

import re
import shlex
import shutil
import sys
from collections.abc import Sequence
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
from agentreach.core.cards import Card, CardCall
from agentreach.core.codec import clip
from agentreach.core.labels import Names
from agentreach.core.receipts import ReceiptEntry
from agentreach.core.views import Task
from agentreach.core.waits import Wait, batches, is_for_host
from agentreach.i18n import joined, language_of_locale, phrase
from agentreach.text import receipts
from agentreach.text import waits as wait_words
from agentreach.text.quantities import size
from agentreach.text.values import changed_rows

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
        return self.to_look(words) + model + (self.acting_as if as_principal else "")

    @property
    def acting_as(self) -> str:
        return f" --as {shlex.quote(self.principal)}" if self.principal != OPERATOR else ""


def _program() -> str:
    """`scripts/demo` runs us from an environment that is not on the PATH."""
    own = Path(sys.argv[0]).absolute()
    found = shutil.which("reach")
    if own.name != "reach" or (found and own.samefile(found)):
        return "reach"
    return shlex.quote(str(own.relative_to(Path.cwd()) if own.is_relative_to(Path.cwd()) else own))


def print_task(task: Task, commands: Commands, *, in_full: bool = False, cards: Sequence[Card] = ()) -> None:
    """`in_full` is for someone who has not watched it run. `cards` are those that have been opened."""
    if in_full:
        say(("Request  ", "bold"), task.request)
        for file in task.files:
            say(
                ("File     ", "bold"),
                f"{file['handle'] or ''} {file['file']} ({size(file['bytes'])})".strip(),
            )
        session = f", in session {task.session}" if task.session else ""
        say((f"Asked by {task.principal} at {local_time(task.created_at)}{session}\n", "dim"))
    _print_answer(task, commands)
    _print_receipt(task, in_full)
    for batch in batches(task.waits):
        stored = Card([CardCall(wait, "") for wait in batch], task.request)
        card = next((it for it in cards if batch[0].id in (wait.id for wait in it.waits)), stored)
        say()
        print_card(card, commands)
        print_next(card, commands, is_changed=is_changed(card, batch))
    tokens = task.usage.input_tokens + task.usage.output_tokens
    cost = [f"{(task.updated_at - task.created_at).total_seconds():,.1f} s"]
    cost += [counted(tokens, "token")] if tokens else []
    cost += [f"cost {task.cost}"] if tokens else []
    say(
        ("\n" * bool(task.waits) + f"Task {task.id}: ", "dim"),
        styled_status(task.standing),
        (f" ({', '.join(cost)})", "dim"),
    )
    if task.status == "running":
        say("To carry it on: ", (commands.to_act(f"resume {task.id}"), "cyan"))


def _print_answer(task: Task, commands: Commands) -> None:
    if task.result is not None and not (task.outcome and task.outcome.code == "dry_run"):
        say(as_text(task.result, indent=2), "\n", prose=isinstance(task.result, str))
    if task.outcome and task.outcome.succeeded and task.outcome.message:
        say(language_of_locale().retell(task.outcome.message), prose=True)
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
        names = _names_of_results(task)
        listed = "; ".join(_source(it, names) for it in task.sources[:_MAX_SOURCES])
        say(("Sources: ", "bold"), listed, f"; and {more} more in --json" * (more > 0), prose=True)


def _source(source: dict[str, Any], names: dict[str, str]) -> str:
    how = "" if source["how"] == "exact" else f" ({source['how']})"
    earlier = language_of_locale().say("receipt.earlier_result")
    places = (names.get(it, earlier if it.startswith("$") else it) for it in source["labels"])
    return f"{source['text']} from {', '.join(dict.fromkeys(places))}{how}"


def _names_of_results(task: Task) -> dict[str, str]:
    """By handle. A call's id leads to its line in the receipt."""
    language = language_of_locale()
    return {it["handle"]: it["file"] for it in task.files} | {
        it.handle: f"{Names(it.tool, it.facts.labels, language).action} ({it.call_id})"
        for it in task.receipt
        if it.handle
    }


def _print_receipt(task: Task, in_full: bool) -> None:
    say(("Receipt:", "bold"), "" if task.receipt else " no tool was called.")
    for entry in task.receipt:
        _print_entry(entry)
    for entry in task.receipt:
        if entry.code == "dry_run" or (in_full and entry.status != "waiting"):
            verb = "Would call" if entry.code == "dry_run" else "Call"
            say((f"{verb} {entry.call_id}: {entry.tool}", "bold"))
            print_fields(entry.arguments)
            if entry.preview is not None:
                say(("Preview", "bold"))
                print_fields(_side_by_side(entry.preview))
            if entry.status != "success" and entry.code not in (None, "dry_run"):
                say((f"  → {entry.code}: ", "yellow"), one_line(entry.summary))


def _print_entry(entry: ReceiptEntry) -> None:
    """Its line as every interface words it, and under that what a developer needs to look further."""
    language = language_of_locale()
    say((f"  {entry.call_id:<3} ", "dim"), receipts.line(entry, language))
    if remark := receipts.remark(entry, language):
        say("      ", (remark, "yellow"))
    facts = [
        clip(f"{entry.agent}/{entry.tool}" if entry.agent else entry.tool, 60),
        entry.risk,
        entry.handle,
        f"approved by {entry.approved_by}" if entry.approved_by else "",
        f"{entry.attempts} attempts" if entry.attempts > 1 else "",
        "from its fallback" if entry.degraded else "",
        f"undone by task {entry.undone.task_id}" if entry.undone else "",
    ]
    say("      ", styled_status(entry.standing), (f"  {one_line(joined(facts, ', '))}", "dim"))


def print_left(left: list[LeftAsIs]) -> None:
    if left:
        say(("Cannot be undone:", "bold yellow"))
        print_table([], [((call.call_id, "dim"), call.tool, call.reason) for call in left], indent=2)


def print_request(card: Card, stderr: bool = False) -> None:
    say((phrase("notice.request"), "bold"), stderr=stderr)
    print_fields(card.request, stderr)
    if card.agent_request:
        say((phrase("card.agent_request"), "bold"), stderr=stderr)
        print_fields(card.agent_request, stderr)
    say((phrase("card.asked_by", who=card.waits[0].requested_by), "dim"), stderr=stderr)


def print_card(card: Card, commands: Commands, stderr: bool = False) -> None:
    """Nothing is cut here: it is what a person decides on."""
    batch = card.waits
    first = batch[0]
    title = wait_words.title(first)
    if first.tool and first.risk:
        title = wait_words.headline_of_all(batch) + " (" + wait_words.stakes(batch) + ")"
    say((one_line(title), "bold yellow"), stderr=stderr)
    for obstacle in dict.fromkeys(call.obstacle for call in card.calls if call.obstacle):
        say("  ", (one_line(wait_words.obstacle(obstacle)), "bold red"), stderr=stderr)
    if (reason := wait_words.shared_reason(batch)) is not None:
        print_fields(reason if first.kind == "input" else language_of_locale().retell(reason), stderr)
    if stderr and (needed := wait_words.needs(first)):  # else it comes with the next step
        print_fields(language_of_locale().retell(needed), stderr)
    for call in card.calls:
        if len(batch) == 1:
            _print_sections(call.wait, stderr)
        else:
            _print_briefly(call.wait, reason is None, stderr)
        _print_data(call, commands, stderr)


def _print_sections(wait: Wait, stderr: bool) -> None:
    for label, value in wait_words.sections(wait):
        say((label, "bold"), stderr=stderr)
        for part in map(one_line, value) if value is wait.done else [value]:
            print_fields(_side_by_side(part), stderr)


def _side_by_side(preview: Any) -> Any:
    """One list of changes, where the rows of `before` and `after` line up."""
    if not isinstance(preview, dict) or "changes" in preview:
        return preview
    if not (changes := changed_rows(preview.get("before"), preview.get("after"))):
        return preview
    return {name: it for name, it in preview.items() if name not in ("before", "after")} | {
        "changes": changes
    }


def _print_briefly(wait: Wait, with_reason: bool, stderr: bool) -> None:
    say((f"  {wait.call_id:<4}", "bold"), (f"{wait.id}  ", "dim"), as_text(wait.arguments), stderr=stderr)
    if with_reason:
        say("      ", one_line(language_of_locale().retell(wait.reason)), stderr=stderr)
    if wait.preview is not None:
        shown = (
            one_line(wait.preview) if isinstance(wait.preview, str) else as_text(_side_by_side(wait.preview))
        )
        say("      ", (phrase("wait.preview"), "dim"), " ", shown, stderr=stderr)


def _print_data(call: CardCall, commands: Commands, stderr: bool) -> None:
    wait = call.wait
    if call.problem and not call.obstacle:
        say("  ", (one_line(phrase("card.not_fresh", reason=call.problem)), "yellow"), stderr=stderr)
    for data in call.data:
        what = data.file or phrase("count.rows", count=data.rows)
        line = commands.to_look(f"rows {wait.id} {shlex.quote(data.name)}") + commands.acting_as
        say("  ", one_line(phrase("card.all_of", what=what)), " ", (one_line(line), "cyan"), stderr=stderr)
    # Only a card that has been opened lists its data.
    if not (call.is_fresh or call.data) and re.search(
        '"(sha256|rows_in_all)":', as_text([wait.arguments, wait.preview])
    ):
        say("  ", phrase("card.all_data"), " ", (commands.to_look(f"rows {wait.id}"), "cyan"), stderr=stderr)


def is_changed(card: Card, stored: Sequence[Wait]) -> bool:
    """Whether a card shows anything else than its waits did when they opened."""
    return {it.id: (it.preview, it.records) for it in card.waits} != {
        it.id: (it.preview, it.records) for it in stored
    }


def print_next(card: Card, commands: Commands, is_changed: bool = False) -> None:
    wait = card.waits[0]
    if is_for_host(wait):  # no command carries it on, and its reason says what does
        return None
    lead = wait_words.next_step(wait)
    choices = wait_words.choices(wait)
    if not choices:
        return say(lead, " ", (commands.to_act(f"resume {wait.task_id}"), "cyan"))
    say((lead, "bold"))
    for decision, meaning in choices.items():
        words = f"settle {wait.id} {decision} {_VALUES.get(wait.kind, '')}".rstrip()
        if wait.kind == "approval":
            words = f"{decision} {wait.id}" + " --all" * (len(card.calls) > 1)
            words += f" --seen {card.version}" if is_changed and decision == "approve" else ""
        line = commands.to_act(words, as_principal=wait.settler != "approver")
        say("  ", (line, "cyan"), ("  # " + meaning if meaning else "", "dim"))
    if len(card.calls) > 1:
        say("  ", (phrase("card.how_to_except", call=card.waits[-1].call_id), "dim"))
    return None


def print_fields(value: Any, stderr: bool = False) -> None:
    """Further lines of a value are barred, so that none can pass for another field."""
    for name, item in value.items() if isinstance(value, dict) else [("", value)]:
        text = as_text(item) or '""'
        if len(text) > 200 and isinstance(item, list) and isinstance(item[0], dict):
            text = "\n".join([counted(len(item), "item"), *(as_text([part])[1:-1] for part in item)])
        label: Piece = (f"  {one_line(name)}: " if name else "  ", "dim")
        say(label, text.replace("\n", "\n    │ "), stderr=stderr)
