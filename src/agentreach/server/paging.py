"""Pages of a list, with cursors that mean nothing to the caller."""

import base64
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import msgspec

from agentreach.core import codec
from agentreach.core.errors import ReachError
from agentreach.server.responses import Json
from agentreach.server.shapes import Page

T = TypeVar("T")


def page(
    found: Sequence[T], limit: int, place: Callable[[T], Any], shown: Callable[[T], Any] | None = None
) -> Json:
    """`found` holds one item more than `limit` if there is another page."""
    items = list(found[:limit])
    cursor = base64.urlsafe_b64encode(codec.encode(place(items[-1]))) if len(found) > limit else None
    return Json(
        Page(list(map(shown, items)) if shown else items, (cursor and cursor.decode().rstrip("=")) or None)
    )


def place_of(cursor: str | None, shape: Any) -> Any:
    """The place of the last item of the page before, if there was one."""
    try:
        return msgspec.json.decode(base64.urlsafe_b64decode(cursor + "=="), type=shape) if cursor else None
    except (ValueError, msgspec.DecodeError):
        raise ReachError(
            "`cursor` is not the `next` of a page of this list. Start again without it."
        ) from None
