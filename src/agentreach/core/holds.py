"""A schedule that is not running as its owner asked."""

from msgspec import Struct


class Hold(Struct, frozen=True):
    schedule: str
    principal: str  # its owner
    reason: str  # of names, ids and times only, so that any channel may carry it
    since: float  # when it was first noticed, which tells one hold from the next
