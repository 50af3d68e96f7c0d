"""Pages of a list, with cursors that mean nothing to the caller."""

import base64
from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter
from typing import Any, TypeVar

import msgspec

from agentreach.core import codec
from agentreach.core.errors import ReachError
from agentreach.server.responses import Json
from agentreach.server.shapes import Page

T = TypeVar("T")


def page(
    found: Sequence[T], limit: int, place: Callable[[T], Any], shown: Callable[[T], Any] = lambda item: item
) -> Json:
    """`found` holds more items than `limit` if there is another page."""
    cursor = cursor_of(place(found[limit - 1])) if len(found) > limit else None
    return Json(Page(list(map(shown, found[:limit])), cursor))


def page_by_name(
    every: Iterable[Any], cursor: str | None, limit: int, shown: Callable[[Any], Any] = lambda item: item
) -> Json:
    after = place_of(cursor, str) or ""
    name = attrgetter("name")
    return page(sorted((item for item in every if item.name > after), key=name), limit, name, shown)


def cursor_of(place: Any) -> str:
    return base64.urlsafe_b64encode(codec.encode(place)).decode().rstrip("=")


def place_of(cursor: str | None, shape: Any) -> Any:
    """The place of the last item of the page before, if there was one."""
    try:
        return msgspec.json.decode(base64.urlsafe_b64decode(cursor + "=="), type=shape) if cursor else None
    except (ValueError, msgspec.DecodeError):
        raise ReachError(
            "`cursor` is not the `next` of a page of this list. Start again without it."
        ) from None
