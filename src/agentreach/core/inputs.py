"""A caller's value as JSON that can be stored: of bounded size and depth, and free of credentials."""

from typing import Any

import msgspec

from agentreach.core import codec
from agentreach.core.errors import ReachError
from agentreach.core.masking import Scrubber
from agentreach.i18n import phrase

MAX_REQUEST_BYTES = 8 * 1024**2


def to_storable_json(value: Any, scrubber: Scrubber) -> Any:
    """Any credential in it is redacted."""
    return scrub_input(value, scrubber)[0]


def to_unaltered_json(value: Any, scrubber: Scrubber) -> Any:
    """For a value that will be acted on. If it holds a credential, it is refused rather than altered."""
    kept, is_redacted = scrub_input(value, scrubber)
    if is_redacted:
        raise ReachError(phrase("credential.not_stored"))
    return kept


def scrub_input(value: Any, scrubber: Scrubber) -> tuple[Any, bool]:
    """The JSON, and whether a credential was taken out of it."""
    try:
        encoded = codec.encode(value)
        if len(encoded) > MAX_REQUEST_BYTES:
            raise ReachError(phrase("request.too_large"))
        given = codec.decode(codec.check_nesting(encoded))
        kept = scrubber.json(given)
        return kept, kept is not given
    except (TypeError, ValueError, RecursionError, msgspec.MsgspecError) as error:
        raise ReachError(phrase("request.not_json", error=error)) from None
