"""A caller's value as JSON that can be stored: of bounded size and depth, and free of credentials."""

from typing import Any

import msgspec

from agentreach.core import codec
from agentreach.core.errors import ReachError
from agentreach.core.masking import Scrubber

MAX_REQUEST_BYTES = 8 * 1024**2


def to_storable_json(value: Any, scrubber: Scrubber) -> Any:
    """Any credential in it is redacted."""
    return scrub_input(value, scrubber)[0]


def to_unaltered_json(value: Any, scrubber: Scrubber) -> Any:
    """For a value that will be acted on. If it holds a credential, it is refused rather than altered."""
    kept, is_redacted = scrub_input(value, scrubber)
    if is_redacted:
        raise ReachError(
            "This holds a credential, which cannot be stored, so nothing was done. Leave it out."
        )
    return kept


def scrub_input(value: Any, scrubber: Scrubber) -> tuple[Any, bool]:
    """The JSON, and whether a credential was taken out of it."""
    try:
        encoded = codec.encode(value)
        if len(encoded) > MAX_REQUEST_BYTES:
            raise ReachError("The request is over 8 MB. Pass large data as a file or a handle.")
        given = codec.decode(codec.check_nesting(encoded))
        kept = scrubber.json(given)
        return kept, kept is not given
    except (TypeError, ValueError, RecursionError, msgspec.MsgspecError) as error:
        raise ReachError(f"The request cannot be stored as JSON: {error}") from None
