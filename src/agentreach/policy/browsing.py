"""Whether a read's own address would carry data to a site that nobody vouches for.

Following a link as it stands tells the site nothing new. So only the words that a model added count.
"""

import re
from collections.abc import Iterable
from urllib.parse import unquote

from agentreach.policy.addresses import Address

MAX_SMALL_PARTS = 3  # such as a page number or a language; more of them could spell something out

_WORD = re.compile(r"[^\W_]+")
_PLAIN = re.compile(r"[A-Z]?[a-z]{1,19}|[A-Z]{1,5}|[^\x00-\x7f]{1,20}|(?:19|20)\d\d|[a-z]{0,10}\d{1,2}")


def words_in(texts: Iterable[str]) -> set[str]:
    return {word for text in texts for word in _WORD.findall(unquote(text))}


def words_of(address: Address) -> set[str]:
    """Its registered domain was chosen before the task began, so it holds none of the task's data."""
    if address.kind != "link":
        return words_in([address.text])
    subdomains = address.host.partition(":")[0].split(".")[:-2]
    return words_in([*subdomains, address.key.replace(address.host, "", 1), address.text.partition("#")[2]])


def telling(words: set[str]) -> set[str]:
    """Without the few that are too short to say anything."""
    small = {word for word in words if len(word.encode()) < 3}
    return words - small if len(small) <= MAX_SMALL_PARTS else words


def is_opaque(word: str) -> bool:
    """Neither a word nor a small number, so it may be an id or encoded data."""
    return _PLAIN.fullmatch(word) is None
