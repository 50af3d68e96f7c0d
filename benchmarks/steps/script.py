"""A task as the model plays it. The whole script is in the task's text, so the model keeps no state."""

import re
import zlib
from typing import NamedTuple, Self

_SCRIPT = re.compile(r"Call (\w+) (\d+) times for job (\w+), thinking (\d+) ms")


def code_of(key: str) -> str:
    """The mark that a tool puts in its result, by which we know that the result reached the model."""
    return f"CODE-{zlib.crc32(key.encode()):08x}"


def answer_with(code: str) -> str:
    return f"The last code is {code}."


class Script(NamedTuple):
    tool: str
    steps: int
    job: str
    model_ms: int = 0

    @classmethod
    def find(cls, text: str) -> Self | None:
        match = _SCRIPT.search(text)
        return cls(match[1], int(match[2]), match[3], int(match[4])) if match else None

    @property
    def text(self) -> str:
        return f"Call {self.tool} {self.steps} times for job {self.job}, thinking {self.model_ms} ms."

    def key(self, step: int) -> str:
        """The tool's argument, different at each step of each task, so that no cache can help."""
        return f"{self.job}_{step}"

    @property
    def answer(self) -> str:
        return answer_with(code_of(self.key(self.steps)))
