import re
from pathlib import Path

from agentreach.i18n import catalogue

ROOT = Path(__file__).parents[2]


def test_each_message_and_code_that_troubleshooting_quotes_is_in_the_source():
    source = "".join(file.read_text("utf-8") for file in ROOT.glob("src/**/*.py"))
    source = re.sub(r"""["']\n\s*f?["']""", "", source)  # a message may go over several lines
    source += "\n".join(catalogue.templates("en").values())
    symptoms = " ".join(
        re.findall(r"(?m)^\| (.*?) \|", (ROOT / "docs/reference/troubleshooting.md").read_text("utf-8"))
    )
    messages = [part for quoted in re.findall('"(.*?)"', symptoms) for part in quoted.split(" … ")]
    codes = [f'"{code}"' for code in re.findall(r"`(\w+)`", symptoms)]
    assert len(messages) > 20 and len(codes) > 20
    assert [text for text in messages + codes if text not in source] == []
