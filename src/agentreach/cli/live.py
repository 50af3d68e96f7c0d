"""A task's progress on stderr. Steps stay on the screen; the answer in the making does not."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rich.console import RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from agentreach.cli.output import Piece, console, note, one_line, printable
from agentreach.core.codec import clip
from agentreach.core.progress import Progress
from agentreach.i18n import language_of_locale
from agentreach.text.values import in_words

_MARKS = {"success": ("✓", "green"), "unknown": ("?", "yellow"), "denied": ("-", "yellow")}
_TAIL_CHARACTERS = 4000  # more than fits the lines that are shown


class Display:
    def __init__(self) -> None:
        self._console = console(True)
        self._spinner = Spinner("dots", style="cyan")
        self._text = ""
        self._running: dict[str, str] = {}
        self._indexed = (0, 0)

    @contextmanager
    def shown(self) -> Iterator[None]:
        self._text = ""
        self._running = {}
        if not self._console.is_interactive:
            yield
            return
        with Live(console=self._console, get_renderable=self._render, transient=True, refresh_per_second=12):
            yield

    def on_indexing(self, done: int, total: int) -> None:
        if not self._console.is_interactive and done < total and self._indexed[0] == self._indexed[1]:
            note("Indexing the tools. This happens once.")
        self._indexed = (done, total)

    def on_progress(self, progress: Progress) -> None:
        data = progress.data
        match progress.type:
            case "text":
                self._text = (self._text + data["text"])[-_TAIL_CHARACTERS:]
            case "text_reset":
                self._text = ""
            case "model_replied":
                self._text = "" if data["calls"] else data["text"][-_TAIL_CHARACTERS:]
                if data["calls"] and data["text"].strip():
                    self._step((one_line(data["text"]), "dim"))
            case "answer_returned":
                self._text = ""
                reason = data["feedback"].partition("\n")[0].partition(". ")[0]
                note(("↻ The answer was sent back. ", "yellow"), one_line(reason))
            case "call_started":
                self._running = self._running | {data["call_id"]: one_line(data["tool"])}
            case "call_progressed":
                self._running = self._running | {
                    data["call_id"]: one_line("{tool}: {message}".format(**data))
                }
            case "attempt_failed" | "call_diverted":
                self._step(("! ", "yellow"), one_line("{tool} {status}: {message}".format(**data)))
            case "call_finished":
                self._finished(data)

    def _finished(self, entry: dict[str, Any]) -> None:
        self._running = {key: text for key, text in self._running.items() if key != entry["call_id"]}
        mark, style = _MARKS.get(entry["status"], ("✗", "red"))
        arguments = in_words(entry["arguments"], language_of_locale())
        if isinstance(arguments, dict):
            arguments = " ".join(f"{name}={_short(value)}" for name, value in arguments.items())
        self._step((f"{mark} ", style), (one_line(entry["tool"]), "bold"), (f" {one_line(arguments)}", "dim"))
        if entry["status"] != "success" and entry["code"] != "dry_run":
            self._step("  ", (one_line(entry["summary"]), style))

    def _step(self, *pieces: Piece) -> None:
        line = Text.assemble(*pieces)
        line.truncate(self._console.width * 2 if self._console.is_terminal else 400, overflow="ellipsis")
        self._console.print(line, soft_wrap=True)

    def _render(self) -> RenderableType:
        if self._text.strip():
            lines = Text(printable(self._text.strip())).wrap(self._console, self._console.width)
            return Text("\n").join(lines[-max(1, self._console.height - 2) :])
        done, total = self._indexed
        row = Table.grid(padding=(0, 1))
        if done < total:
            row.add_row("Indexing the tools, once", ProgressBar(total, done, width=30), f"{done / total:.0%}")
        else:
            row.add_row(self._spinner, Text(clip(", ".join(self._running.values()), 200) or "Working", "dim"))
        return row


def _short(value: Any) -> str:
    if isinstance(value, list):
        return "[" + ", ".join(map(_short, value[:10])) + ", …" * (len(value) > 10) + "]"
    return clip(one_line(value), 300)
