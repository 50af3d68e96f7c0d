"""A receipt in words. The console, the command line and chat only lay them out."""

from agentreach.core.receipts import ReceiptEntry
from agentreach.i18n import Language
from agentreach.text.printable import printable


def line(entry: ReceiptEntry, language: Language) -> str:
    """What became of a call. It is plain text on one line, which the caller escapes for its own markup."""
    return printable(entry.line_in(language))


def remark(entry: ReceiptEntry, language: Language) -> str:
    """Why a call did not succeed, or what a success left undone. Most calls have none."""
    if entry.standing in ("dry_run", "cancelled") or (entry.status, entry.code) == ("success", "ok"):
        return ""
    return printable(" ".join(language.retell(entry.summary).split()))
