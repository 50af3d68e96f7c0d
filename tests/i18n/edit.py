"""Adds, rewords or removes a message in both catalogues.

python -m tests.i18n.edit KEY "English text" "中文"
python -m tests.i18n.edit KEY
"""

import json
import sys

from agentreach.i18n.catalogue import entries, path_of


def edit(messages):
    """`messages` gives each key its English and its Chinese, or None to remove it."""
    for code in ("en", "zh"):
        known = {key: (source, translation) for key, source, translation in entries(code)}
        for key, texts in messages.items():
            if texts:
                english, chinese = texts
                known[key] = (english, chinese if code == "zh" else "")
            else:
                del known[key]
        header = path_of(code).read_text("utf-8").partition("\nmsgctxt")[0]
        body = "".join(entry(key, *known[key]) for key in sorted(known))
        path_of(code).write_text(header + body, "utf-8")


def entry(*texts):
    key, source, translation = (json.dumps(text, ensure_ascii=False) for text in texts)
    return f"\nmsgctxt {key}\nmsgid {source}\nmsgstr {translation}\n"


if __name__ == "__main__":
    if len(sys.argv) not in (2, 4):
        sys.exit(__doc__)
    edit({sys.argv[1]: sys.argv[2:]})
