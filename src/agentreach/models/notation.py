"""Results as a provider is sent them: JSON without the quotes and the envelope that tell nothing.

Every later request of a session pays for a result again. Each value keeps its key and its type.
"""

import re
from typing import Literal

import msgspec
from msgspec import Raw, Struct

from agentreach.core.messages import ToolMessage

# A string keeps its quotes if it has a character of JSON's syntax, or would read as a value of another type.
_CONSTANT = "true|false|null|True|False|None|NaN|Infinity"  # a model reads Python's spellings too
_OTHER_TYPE = rf"(?:{_CONSTANT}|\d++(?:\.\d++)?(?:[eE][+-]?\d++)?)"
_PLAIN = r"([a-zA-Z0-9\w$#][a-zA-Z0-9\w .@/$#+-]*+)(?<! )"  # a range is far quicker than `\w` alone
_PLAIN_KEY = re.compile(f'"{_PLAIN}":')
_SAMPLE_CHARACTERS = 300
# In JSON no word follows a closing quote, so a match cannot begin at one.
_PLAIN_STRING = re.compile(rf'"(?<!\\")(?!(?=[\dtfnTFNI]){_OTHER_TYPE}"(?!:)){_PLAIN}"')
_MISTAKABLE_TEXT = re.compile(f'"(?:-?{_OTHER_TYPE})?"')


class _Whole(Struct, forbid_unknown_fields=True):
    status: Literal["success"]
    handle: str
    data: Raw


def terse(result: ToolMessage) -> str:
    """As in `$r1 = {id:A7,zip:"78750",open:true}`."""
    if result.tools:  # schemas are best known as JSON
        return result.content
    try:
        whole = msgspec.json.decode(result.content, type=_Whole)
    except msgspec.ValidationError:  # a summary, an error, or a result with a note
        return _unquoted(result.content)
    except msgspec.DecodeError:
        return result.content
    data = bytes(whole.data).decode()
    is_text = data.startswith('"') and not _MISTAKABLE_TEXT.fullmatch(data)
    return f"{whole.handle} = {msgspec.json.decode(data) if is_text else _unquoted(data)}"


def _unquoted(json: str) -> str:
    # Most strings of a table are its rows' keys, and `split` takes each of them in one quick pass.
    if (row := json.find("},{")) > 0 and "\\" not in json:
        for key in set(_PLAIN_KEY.findall(json[row : row + _SAMPLE_CHARACTERS].split("},{")[1])):
            json = f"{key}:".join(json.split(f'"{key}":'))
    return "".join(_PLAIN_STRING.split(json))
