"""The lines at which the rules stand in reach.toml. tomllib keeps no positions."""

import re

_TOKEN = re.compile(
    r'''"""(?:\\.|[^\\])*?"{3,5}|\'\'\'.*?'{3,5}|"(?:\\.|[^"\\])*"|'[^']*'|#[^\n]*|[\w-]+|[\[\]{}=,\n]''',
    re.S,
)
_RULES = ["policy", "rules"]


def lines_of_rules(text: str) -> list[int]:
    """The first line of each table among `policy.rules`, in order. `text` is valid TOML."""
    lines = []
    line = 1
    table: list[str] = []
    words: list[str] = []  # of the key or the header that is being read
    key: list[str] = []  # the whole key of the value that is being read
    opened: list[list[str]] = []  # the keys of the arrays and inline tables around here
    in_value = False
    for token in _TOKEN.findall(text):
        if token == "=":
            key = [*(opened[-1] if opened else table), *words]
            words = []
            in_value = True
        elif token in "[{" and in_value:
            if token == "{" and opened and opened[-1] == key == _RULES:
                lines.append(line)
            opened.append(key)
            words = []
        elif token in "]}" and opened:
            opened.pop()
            key = opened[-1] if opened else []
        elif token == "]" and words:
            table = words
            words = []
            lines += [line] if table == _RULES else []
        elif token in ",\n":
            words = []
            in_value = bool(opened)
        elif token[0] not in "#[]":
            words.append(token.strip("\"'"))
        line += token.count("\n")
    return lines
