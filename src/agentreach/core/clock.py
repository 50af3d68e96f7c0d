"""Stored times are the wall clock's, which may be set forward and back."""

_SKEW_SECONDS = 5  # between the nodes of a cluster


def seconds_left(deadline: float, now: float, longest: float) -> float:
    """Until a deadline that was set at most `longest` seconds ahead.

    One that is further off was set by a clock that has since gone back. It counts as passed, or a pause
    of seconds could last a year.
    """
    left = deadline - now
    return left if 0 < left <= longest + _SKEW_SECONDS else 0
