#!/usr/bin/env python3
"""play next          Wait for a request, and print what is new in it. It is safe to repeat.
play next --full   Print the whole of it.
play reply         Answer with the JSON on stdin, and print the next request:

    {"text": "...", "tool_calls": [{"name": "...", "arguments": {...}}], "note": "..."}

Each key is optional. A note goes only into the record."""

import sys
from http.client import HTTPConnection
from pathlib import Path

HERE = Path(__file__).resolve().parent
OVER = "ALL TASKS ARE OVER."


def ask(path, body=None):
    if (HERE / "over").exists():
        return OVER
    relay = HTTPConnection((HERE / "relay_url").read_text().removeprefix("http://"))
    try:
        relay.request("POST", path, body)
        response = relay.getresponse()
        text = response.read().decode()
    except OSError as error:
        sys.exit(f"The relay does not answer ({error}). Tell the operator.")
    if response.status >= 400:
        sys.exit(text)
    return text or OVER


if __name__ == "__main__":
    sys.stdout.reconfigure(encoding="utf-8")
    match sys.argv[1:]:
        case ["next"]:
            print(ask("/next"))
        case ["next", "--full"]:
            print(ask("/next?full"))
        case ["reply"]:
            print(ask("/reply", sys.stdin.buffer.read()))
        case _:
            sys.exit(__doc__)
