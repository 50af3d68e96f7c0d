"""A receipt in words. The console, the command line and chat only lay them out."""

from agentreach.core.codec import clip
from agentreach.core.receipts import ReceiptEntry
from agentreach.i18n import Language, value_in
from agentreach.text.printable import printable

_MAX_REMARK_CHARACTERS = 300


def line(entry: ReceiptEntry, language: Language) -> str:
    """What became of a call. It is plain text on one line, which the caller escapes for its own markup."""
    return printable(entry.line_in(language))


def remark(entry: ReceiptEntry, language: Language) -> str:
    """Why a call did not succeed, or what there is to know about its success. Most calls have none."""
    if entry.standing in ("dry_run", "cancelled") or (entry.status == "success" and not entry.facts.note):
        return ""
    if entry.code == "approval_expired":
        return language.say("receipt.expired")
    # The summary of a success would repeat the line's count of rows.
    message = entry.facts.note if entry.status == "success" else without_advice(entry.summary)
    return printable(" ".join(clip(language.retell(message), _MAX_REMARK_CHARACTERS).split()))


def without_advice(message: str) -> str:
    """What was wrong with a call's arguments, without telling a person to call again."""
    return value_in(message, "arguments.correct", "problems")
