"""A task that began in chat, as its requester reads it: its progress, and then its answer."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice

from agentreach.chat.clicks import CANCEL
from agentreach.chat.markup import messages_of
from agentreach.chat.outbox import Content, ResultFile, TextFile
from agentreach.chat.transport import Button, Card, Text, Transport
from agentreach.chat.wording import Reader
from agentreach.core import codec
from agentreach.core.labels import Names
from agentreach.core.outcome import Stored
from agentreach.core.receipts import ReceiptEntry
from agentreach.core.task_tree import TaskTree
from agentreach.core.views import Task, calls_in_order, task_view
from agentreach.i18n import Language, joined, phrase
from agentreach.text import receipts
from agentreach.text import waits as wait_words
from agentreach.text.printable import printable

MAX_MESSAGES = 3  # a longer answer is attached
MAX_FILES = 10
_MAX_RECEIPT_LINES = 8


def answer_of(tree: TaskTree, reader: Reader, transport: Transport, url: str | None) -> list[Content]:
    """`url` is the task's page in the console."""
    language = reader.language
    task = task_view(*tree)
    files = list(_files(tree))
    fitting = [it for it, stored in files if 0 < stored.size_bytes <= transport.max_file_bytes][-MAX_FILES:]
    where = url or phrase("notice.to_see_it", id=task.id)
    notes = [*_ending(task), *_receipt(_without_reading_the_quote(tree, task.receipt), where, reader)]
    if left := [stored.name for it, stored in files if it not in fitting]:
        notes.append(phrase("chat.files_left", names=codec.clip(", ".join(left), 300), where=where))
    lines = [printable(language.retell(it)) for it in notes]
    markdown = _markdown(task)
    most = transport.dialect.room * MAX_MESSAGES
    parts = list(islice(messages_of(transport.dialect, markdown[:most], *lines), MAX_MESSAGES + 1))
    if len(markdown) <= most and len(parts) <= MAX_MESSAGES:
        return [*map(Text, parts or [transport.dialect.escape(language.word(task.status))]), *fitting]
    ending = messages_of(transport.dialect, "", language.say("chat.answer_attached"), *lines)
    return [Text(parts[0]), *map(Text, ending), TextFile(f"answer-{task.id}.md", markdown), *fitting]


def progress_of(tree: TaskTree, language: Language) -> Card:
    """It names tools, and holds nothing that they were given or returned."""
    task = task_view(*tree)
    done = sum(call.outcome is not None for _, call in calls_in_order(tree))
    lines = [phrase("chat.steps_done", count=done)] if done else []
    if not tree.root.is_open:
        title = language.say(f"notice.task.{task.status}")
        return Card(title, tuple(map(language.retell, lines)), tone="good" if not task.error else "neutral")
    calls = (call for _, call in calls_in_order(tree) if call.running)
    if running := [Names(it.tool, it.call.labels, language).action for it in calls]:
        lines.append(phrase("chat.running", tools=", ".join(list(dict.fromkeys(running))[:5])))
    lines += dict.fromkeys(map(wait_words.title, task.waits))
    cancel = Button(f"{task.id}.{CANCEL}", language.say("chat.cancel"))
    return Card(language.say("chat.working"), tuple(map(language.retell, lines)), (cancel,))


def _markdown(task: Task) -> str:
    if task.result is None or isinstance(task.result, str):
        return task.result or ""
    return f"```\n{codec.to_text(task.result)}\n```"


def _ending(task: Task) -> Iterator[str]:
    if task.status != "success":
        yield joined([phrase(f"notice.task.{task.status}"), (task.error or {}).get("message")], ": ")
    if task.unverified:
        yield phrase("chat.unverified", figures=codec.clip(", ".join(task.unverified), 300))


def _without_reading_the_quote(tree: TaskTree, receipt: list[ReceiptEntry]) -> list[ReceiptEntry]:
    """That is the runtime's own first call."""
    return receipt if tree.root.started.data is None else receipt[1:]


def _receipt(receipt: list[ReceiptEntry], where: str, reader: Reader) -> Iterator[str]:
    """Writes first, so that a long list of reads cannot crowd one out."""
    entries = sorted(receipt, key=lambda it: it.risk in ("L0", None))
    counts = Counter(_line_of(it, reader) for it in entries)
    for line, count in islice(counts.items(), _MAX_RECEIPT_LINES):
        yield f"{line} ({count})" if count > 1 else line
    if (left := len(counts) - _MAX_RECEIPT_LINES) > 0:
        yield joined([phrase("chat.more_steps", count=left), where])


def _line_of(entry: ReceiptEntry, reader: Reader) -> str:
    language = reader.language
    mark = "✓" if entry.status == "success" else "✗"
    approval = entry.approved_by and language.say("chat.approved_by", who=reader.name_of(entry.approved_by))
    remark = codec.clip(receipts.remark(entry, language), 200)
    return joined([f"{mark} {receipts.line(entry, language)}", remark, approval], " · ")


def _files(tree: TaskTree) -> Iterator[tuple[ResultFile, Stored]]:
    """Those that its tools returned, each once. Nobody needs back what they sent."""
    known = {it.sha256 for it in tree.root.started.files}
    for task, call in calls_in_order(tree):
        stored = call.stored
        if stored and stored.kind == "file" and call.handle and stored.sha256 not in known:
            known.add(stored.sha256)
            yield ResultFile(task.id, call.handle), stored
