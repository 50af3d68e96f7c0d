"""Quoting what an outside system said, in an error or a preview."""

import string


def excerpt(text: str, characters: int) -> str:
    """The start of a text. The last word goes whole: half a credential would escape scrubbing."""
    if len(text) <= characters:
        return text
    return text[:characters].rstrip(string.ascii_letters + string.digits + "-._~+/=") + "…"
