"""Scrubbing log records as they are made, so that it holds for whichever handlers the program has."""

import logging
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from agentreach.core.masking import Scrubber

_installing = threading.Lock()


class _RecordFactory:
    """A record that holds no known secret is left as it is."""

    def __init__(self) -> None:
        self._make = logging.getLogRecordFactory()
        self.scrubbers: list[Scrubber] = []

    def __call__(self, *arguments: Any, **named: Any) -> logging.LogRecord:
        record = self._make(*arguments, **named)
        for scrubber in tuple(self.scrubbers):
            with suppress(Exception):  # a faulty log call is for its handler to report
                _scrub(record, scrubber)
        return record


@contextmanager
def scrubbing_records(scrubber: Scrubber) -> Iterator[None]:
    with _installing:
        if not isinstance(factory := logging.getLogRecordFactory(), _RecordFactory):
            logging.setLogRecordFactory(factory := _RecordFactory())
        factory.scrubbers.append(scrubber)
    try:
        yield
    finally:
        factory.scrubbers.remove(scrubber)


def _scrub(record: logging.LogRecord, scrubber: Scrubber) -> None:
    if not scrubber.knows_any:
        return
    if isinstance(record.args, tuple):  # one by one first, since some formatters take the arguments apart
        record.args = tuple((type(it) is str and _changed(it, scrubber)) or it for it in record.args)
    error = record.exc_info[1] if record.exc_info else None
    trace = _changed("".join(traceback.format_exception(error)).rstrip(), scrubber) if error else None
    message = _changed(record.getMessage(), scrubber)
    if not (message or trace):
        return
    if isinstance(record.msg, dict):  # structlog's formatter needs it to stay one
        fields = {key: _changed(str(value), scrubber) or value for key, value in record.msg.items()}
        record.msg = fields | ({"exception": trace} if trace else {})
    else:
        record.msg = "\n".join(filter(None, [message or record.getMessage(), trace]))
    record.args = ()
    if trace:
        record.exc_info = None


def _changed(text: str, scrubber: Scrubber) -> str | None:
    scrubbed = scrubber.text(text, is_data=True)  # a weak password must not eat the program's other logs
    return scrubbed if scrubbed != text else None
