"""A provider's prompt cache, which complains where a real one would only charge more."""

import json
from collections import defaultdict

_THINKING_FIELDS = {"signature", "thought_signature", "encrypted_content", "reasoning_content", "reasoning"}


def start_of(body):
    """What stands before the messages. Of deferred tools, only a preamble does."""
    tools = body.get("tools", ())
    listed = [tool for tool in tools if not tool.get("defer_loading")]
    return [listed, len(listed) < len(tools), body.get("system"), body.get("instructions")]


class Cache:
    def __init__(self):
        self.complaints = []
        self._answered = defaultdict(list)  # by the number of replies in the request

    def add(self, played, body, reply):
        """A request must go on from one that was answered, with the thinking of that answer."""
        start, items = json.dumps(start_of(body)), body.get("messages") or body["input"]
        if earlier := self._answered[played - 1]:
            rests = [
                (json.dumps(items[len(its_items) :], ensure_ascii=False), thinking)
                for its_start, its_items, thinking in earlier
                if its_start == start and json.dumps(items[: len(its_items)]) == json.dumps(its_items)
            ]
            if not rests:
                self.complaints.append(f"the start of the prompt moved after reply {played}")
            elif not any(all(f'"{part}"' in rest for part in thinking if part) for rest, thinking in rests):
                self.complaints.append(f"the thinking of reply {played} was dropped")
        # An order that stands in for a forced tool is sent once, and takes the thinking after it along.
        is_ordered = "Call the tool" in json.dumps(items[-1])
        kept = (items[:-1], []) if is_ordered else (items, list(_thinking_in(reply)))
        self._answered[played].append((start, *kept))


def _thinking_in(value):
    if isinstance(value, list):
        for item in value:
            yield from _thinking_in(item)
    elif isinstance(value, dict):
        for name, item in value.items():
            yield from [item] if name in _THINKING_FIELDS and isinstance(item, str) else _thinking_in(item)
