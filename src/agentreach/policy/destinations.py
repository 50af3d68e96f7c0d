"""What a call would send where, and what the rules make of that."""

from collections.abc import Sequence
from dataclasses import dataclass

from agentreach.core.grants import Grant
from agentreach.toolkit.tools import Tool


@dataclass(frozen=True, slots=True)
class Exposure:
    """Found before the rules are asked, since it takes reading results and files."""

    unknown: Sequence[str] = ()  # destinations that neither the requester nor the config names
    unknown_in: Sequence[str] = ()  # the arguments that hold them
    rows: int = 0  # that would leave to an outside destination
    is_contained: bool = False  # whether outside text cannot have chosen where it goes, or a link in it
    explanation: str = ""  # for a person: where the unknown destinations and links came from


NO_EXPOSURE = Exposure()


def is_named_by(grant: Grant, exposure: Exposure, tool: Tool) -> bool:
    """Whether a grant that covers the call also vouches for where it goes.

    Where no argument says that, as in a reply, the grant of the tool itself does. So does one of 0.1.0.
    """
    allowed = [path for path, bound in grant.bounds.items() if bound.allow is not None]
    return (
        grant.edition == 1 or not tool.destination_paths or all(it in allowed for it in exposure.unknown_in)
    )
