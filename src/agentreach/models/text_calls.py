"""Finding the tool calls in a model's text, and telling them from JSON that it only talks about.

JSON that is the whole reply is a call. With prose around it, the prose decides,
and where it does not, the reading is `doubtful`: nothing runs on a guess.
"""

import json
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from msgspec import Raw

from agentreach.core.codec import to_text
from agentreach.core.messages import Message, ToolMessage, UserMessage
from agentreach.models.replies import without_thinking

_MAX_BLOCKS = 256  # more is a model that repeats itself
_NAME_KEYS = ("name", "tool_name", "tool")
_ARGUMENT_KEYS = ("arguments", "parameters", "args")
_CALL_KEYS = {*_NAME_KEYS, *_ARGUMENT_KEYS, "action", "type", "id"}

_TAG = re.compile(r"<tool_call>[\s\[]*+(?:```(?:json)?[\s\[]*+)?(?=\{)")
_TAG_OR_OBJECT = re.compile(rf"{_TAG.pattern}|(?=\{{\s*+\"(?:{'|'.join(_CALL_KEYS)}|function|tool_calls)\")")
_NEXT_IN_LIST = re.compile(r"[\s,]*+(?=\{)")
_NAME = re.compile(r"""["'](?:name|tool_name|tool)["']\s*:\s*["']([^"'\n]{1,128})""")
_WRAPPING = re.compile(r"</?tool_call>|```[a-z_]*", re.I)
_WORD = re.compile(r"\w")
_LONE_END_OF_THINKING = re.compile(r"^</think>$", re.M)  # some templates open the block in the prompt
_QUOTED = re.compile(r"""(?:(?<!`)`|["'“‘「]|(?:^|\n) *>[^\n]*)\[?\Z""")
_ANNOUNCES = re.compile(
    r"\b(?:I['’]ll|I will|I need to|I(?: am|['’]m) going to|let me(?! know)|let['’]s|calling)\b"
    r"|我将|我来|我会|我先|我要|我需要|让我|正在|现在调用",
    re.I,
)
_DISCUSSES = re.compile(
    r"\b(?:examples?\b(?!\.\w)|e\.g|for instance|like this|such as|would|could|you can|you may"
    r"|explain|means|says|said|reads|contains|format|syntax|not|never|cannot|if you|shall I|should I"
    r"|I (?:have |already )*(?:called|ran|used|sent|made))\b|n['’]t\b"
    r"|例如|比如|示例|例子|格式|你可以|您可以|如果|是否|解释|意思"
    r"|写着|写道|内容是|调用了|已经?调用|不会|不能|不要|无法",
    re.I,
)
_SENTENCE_END = re.compile(r"(?<!e\.g)[.!?]\s|[。！？](?!\Z)")
_LAYOUT = re.compile(r"\\+[nrt]?|\s+")


def _refuse(constant: str) -> None:
    raise ValueError(f"{constant} is not JSON")


_decoder = json.JSONDecoder(parse_float=Raw, parse_constant=_refuse, strict=False)


@dataclass(frozen=True, slots=True)
class ParsedText:
    text: str
    calls: Sequence[tuple[str, str]] = ()  # name and arguments
    doubtful: bool = False


@dataclass(frozen=True, slots=True)
class _Block:
    start: int
    end: int
    tagged: bool
    calls: Sequence[tuple[str, str]]


def read_text(text: str, tools: Collection[str], history: Sequence[Message] = ()) -> ParsedText:
    text = _LONE_END_OF_THINKING.split(without_thinking(text), maxsplit=1)[-1].strip()
    blocks = list(islice(_blocks(text, tools), _MAX_BLOCKS + 1)) if tools else []
    if len(blocks) > _MAX_BLOCKS:
        return ParsedText(text, doubtful=True)
    if not blocks:
        return ParsedText(text, doubtful=bool(tools) and text.startswith("<tool_call>"))
    prose = _prose(text, blocks)
    if _WORD.search(prose):
        blocks = _unquoted(text, blocks, tools, history)
        if not blocks:
            return ParsedText(text)
        if blocks[0].tagged:  # a tag is outweighed only by the sentence that leads up to it
            prose = _SENTENCE_END.split(text[: blocks[0].start].rstrip())[-1]
        if _DISCUSSES.search(prose):
            return ParsedText(text, doubtful=blocks[0].tagged or bool(_ANNOUNCES.search(prose)))
        if not (blocks[0].tagged or _ANNOUNCES.search(prose)):
            return ParsedText(text, doubtful=True)
    # What follows the calls is dropped: it was written before their results were known.
    lead = _WRAPPING.sub("", text[: blocks[0].start]).rstrip("[` \t\r\n")
    return ParsedText(lead if _WORD.search(lead) else "", [call for block in blocks for call in block.calls])


def _blocks(text: str, tools: Collection[str]) -> Iterator[_Block]:
    pattern = _TAG_OR_OBJECT
    position = 0
    while found := pattern.search(text, position):
        tagged = bool(found[0])
        calls, position, broken = _read_objects(text, found.end(), tagged, tools)
        if broken:
            name = named[1] if (named := _NAME.search(text, position, position + 300)) else ""
            if tagged or (name in tools and not _WORD.search(_WRAPPING.sub("", text[: found.start()]))):
                # Sent on as it is, so that the model is told what is wrong with it.
                rest = text[position:].partition("</tool_call>")[0]
                yield _Block(found.start(), len(text), tagged, [*calls, (name, f"<tool_call>{rest}")])
                return
            pattern = _TAG  # any object further on may be a part of the broken one
        elif calls:
            yield _Block(found.start(), position, tagged, calls)


def _read_objects(
    text: str, position: int, tagged: bool, tools: Collection[str]
) -> tuple[list[tuple[str, str]], int, bool]:
    """The calls in a run of JSON objects, where the run ends, and whether it ends at a broken one."""
    calls: list[tuple[str, str]] = []
    while following := _NEXT_IN_LIST.match(text, position):
        try:
            value, end = _decoder.raw_decode(text, following.end())
            found = [_as_call(item, tagged, tools) for item in value.get("tool_calls") or [value]]
        except (ValueError, TypeError, RecursionError):
            return calls, following.end(), True
        if None in found:
            return (calls, following.end(), True) if tagged else ([], end, False)
        calls += filter(None, found)
        position = end
    return calls, position, False


def _as_call(value: Any, tagged: bool, tools: Collection[str]) -> tuple[str, str] | None:
    if isinstance(value, dict) and isinstance(value.get("function"), dict):
        value = value["function"]
    if not isinstance(value, dict) or not value.keys() <= _CALL_KEYS:
        return None
    name = next((value[key] for key in _NAME_KEYS if key in value), None)
    given = [value[key] for key in _ARGUMENT_KEYS if key in value]
    if not isinstance(name, str) or not (given or tagged):
        return None
    if not tagged and name not in tools and value.keys() >= {"name", "parameters"}:
        return None  # more likely a record than an invented tool
    arguments = given[0] if given and given[0] is not None else {}
    to_text(name)  # raises at half of a surrogate pair, which could not be stored
    encoded = to_text(arguments)
    return name, arguments if isinstance(arguments, str) else encoded


def _prose(text: str, blocks: list[_Block]) -> str:
    starts = [0, *(block.end for block in blocks)]
    ends = [*(block.start for block in blocks), len(text)]
    return _WRAPPING.sub("", " ".join(text[start:end] for start, end in zip(starts, ends, strict=True)))


def _unquoted(
    text: str, blocks: list[_Block], tools: Collection[str], history: Sequence[Message]
) -> list[_Block]:
    """The blocks that are the model's own words. Where some are in tags, only those count."""
    tagged = any(block.tagged for block in blocks)
    sources = [message.content for message in history if isinstance(message, ToolMessage)]
    if not tagged:
        sources += [message.text for message in history if isinstance(message, UserMessage)]
    seen = _LAYOUT.sub("", "".join(sources))
    return [
        block
        for block in blocks
        if (block.tagged if tagged else all(name in tools for name, _ in block.calls))
        and not _QUOTED.search(text[max(0, block.start - 200) : block.start])
        and _LAYOUT.sub("", text[text.index("{", block.start) : block.end]) not in seen
    ]
