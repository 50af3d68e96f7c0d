"""Finding tasks by the words of their requests, however those are typed.

A row of `tasks` has the start of its request, and SQL can fold only ASCII. Where that is not enough, a
document holds the whole request, folded. A search first writes the documents of the tasks that came since
the last one. So starting a task costs nothing more.
"""

import re
import unicodedata
from contextlib import suppress
from functools import partial

from sqlalchemy import ColumnElement, and_, bindparam, func, insert, or_, select, true

from agentreach.core.errors import NotFound, ReachError
from agentreach.core.stored_json import Damaged
from agentreach.i18n import phrase
from agentreach.store import audit, journal
from agentreach.store.database import Database, Query, Row, Transaction
from agentreach.store.documents import Documents, Kind
from agentreach.store.schema import documents, tasks

MAX_CHARACTERS = 2000
MAX_CHARACTERS_AS_WORDS = 200  # a longer text has been pasted, and is looked for as one phrase

_TASKS_AT_A_TIME = 500
_HAN = "\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003134f"
_ACCENTS = re.compile("[\u0300-\u036f\0]")
_PHRASE_OR_WORD = re.compile(r'["“”「『]([^"“”」』]+)["“”」』]|([^\s"“”「」『』]+)')
_CHINESE = re.compile(f"[{_HAN}]+")
_RUNS = re.compile(f"[{_HAN}]+|[^{_HAN}]+")

_BETWEEN = Query(
    select(*tasks.c["id", "app", "request"]).where(
        tasks.c.number > bindparam("after"), tasks.c.number <= bindparam("last"), tasks.c.pruned_at.is_(None)
    )
)
_ADD = Query(insert(documents))


def fold(text: str) -> str:
    """Without case, accents, full-width forms or runs of white space."""
    bare = _ACCENTS.sub("", unicodedata.normalize("NFKD", text).casefold())
    return " ".join(unicodedata.normalize("NFC", bare).split())


def matches(app: str, text: str) -> ColumnElement[bool]:
    """Each word or quoted phrase is in the request, or begins the id. Call `catch_up` first."""
    if len(text := fold(text)) > MAX_CHARACTERS:
        raise ReachError(phrase("search.too_long", limit=MAX_CHARACTERS))
    is_pasted = len(text) > MAX_CHARACTERS_AS_WORDS
    terms = [(text.strip('"“”「」『』'), "")] if is_pasted else _PHRASE_OR_WORD.findall(text)

    def has_all(request: ColumnElement[str], task_id: ColumnElement[str]) -> ColumnElement[bool]:
        return and_(
            true(), *(_has(request, it) if it else _has_word(request, task_id, word) for it, word in terms)
        )

    folded = select(documents.c.key).where(
        documents.c.app == app,
        documents.c.kind == str(Kind.FOLDED_REQUEST),
        has_all(documents.c.body, documents.c.key),
    )
    has_case = text.upper() != text  # every row may be read, so case is folded only where it can matter
    start = func.lower(tasks.c.request) if has_case else tasks.c.request
    return has_all(start, tasks.c.id) | tasks.c.id.in_(folded)


def _has(request: ColumnElement[str], text: str) -> ColumnElement[bool]:
    return request.contains(text, autoescape=True)


def _has_word(request: ColumnElement[str], task_id: ColumnElement[str], word: str) -> ColumnElement[bool]:
    if re.fullmatch("[0-9a-f]{6,}", word):
        return _has(request, word) | task_id.startswith(word)
    if not _CHINESE.search(word):
        return _has(request, word)
    runs = [run for run in _RUNS.findall(word.replace("的", ",")) if any(map(str.isalnum, run))] or [word]
    return and_(
        *(
            _has_chinese(request, it) if _CHINESE.match(it) else _has(request, it.strip(",。、"))
            for it in runs
        )
    )


def _has_chinese(request: ColumnElement[str], run: str) -> ColumnElement[bool]:
    """Most words have two characters, so each character must be found beside one of its neighbours.

    A run of an odd length may begin or end with a word of one character, as 查库存 and 华东区 do.
    """
    alone = (0, len(run) - 1) if len(run) % 2 else ()
    choices = [
        (run[at],)
        if at in alone
        else tuple(run[it : it + 2] for it in (at - 1, at) if 0 <= it < len(run) - 1)
        for at in range(len(run))
    ]
    return and_(*(or_(*(_has(request, it) for it in choice)) for choice in dict.fromkeys(choices)))


async def catch_up(db: Database, app: str) -> None:
    """Each batch is a short write that takes turns with pruning, so no pruned text comes back."""
    last = await db.read(audit.last_number)
    done = await db.read(lambda tx: _progress(app).get(tx, "tasks") or 0)
    while done < last:
        done = await db.write(partial(_fold_next, app=app, last=last), synced=False)


def _progress(app: str) -> Documents[int]:
    """Tasks are numbered in the order of their commits, so one number says which have been looked at."""
    return Documents(app, Kind.SEARCH_PROGRESS, int)


def _fold_next(tx: Transaction, app: str, last: int) -> int:
    after = _progress(app).get(tx, "tasks") or 0
    if after >= last:
        return after
    last = min(last, after + _TASKS_AT_A_TIME)
    where = {"app": app, "kind": str(Kind.FOLDED_REQUEST), "owner": ""}
    rows = [
        where | {"key": task["id"], "body": folded}
        for task in tx.all(_BETWEEN, after=after, last=last)
        if task["app"] == app
        if (folded := fold(_whole_request(tx, task))).encode() != task["request"].encode().lower()
    ]
    tx.run_many(_ADD, rows)
    _progress(app).put(tx, "tasks", last)
    return last


def _whole_request(tx: Transaction, task: Row) -> str:
    start: str = task["request"]
    if start.endswith("…"):
        with suppress(Damaged, NotFound):  # then its start is all that can be found
            return journal.title_of(journal.first_event(tx, task["id"]))
    return start
