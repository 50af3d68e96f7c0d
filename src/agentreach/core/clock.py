"""Stored times are the wall clock's, which may be set forward and back."""

import re
import time

SKEW_SECONDS = 5  # between the nodes of a cluster
JUMP_SECONDS = 60  # a record from this far ahead shows that the clock was set back


def seconds_left(deadline: float, now: float, longest: float) -> float:
    """Until a deadline that was set at most `longest` seconds ahead.

    One that is further off was set by a clock that has since gone back. It counts as passed, or a pause
    of seconds could last a year.
    """
    left = deadline - now
    return left if 0 < left <= longest + SKEW_SECONDS else 0


def seconds_to_wait(retry_after: str) -> float | None:
    """A Retry-After header holds seconds or a date. None for anything else."""
    from email.utils import mktime_tz, parsedate_tz  # slow to import

    if re.fullmatch(r"\d+(\.\d*)?", retry_after.strip()):
        return float(retry_after)
    date = parsedate_tz(retry_after)
    return max(0, mktime_tz(date) - time.time()) if date and date[0] <= 9999 else None
