"""Reading a file that has a handle, whether or not the `files` connector is configured."""

from functools import cache

from agentreach import extras
from agentreach.core.errors import ToolError
from agentreach.core.masking import Scrubber
from agentreach.i18n import phrase
from agentreach.results.capture import ON_DEFAULTS, Capture
from agentreach.results.reading import StoredResult
from agentreach.results.spool import ResultError, Spool
from agentreach.store.files import Files
from agentreach.toolkit.context import ToolContext
from agentreach.toolkit.files import File
from agentreach.toolkit.tools import Tool, tool


@cache
def file_reader(name: str) -> Tool:
    """The connector's reader of that name, with no folders, so that it takes only handles."""
    if not extras.is_installed("files"):
        return tool(_not_installed, name=name, risk="L0", retries=0, breaker_failures=0)
    from agentreach.connectors.files.folders import SharedFolders
    from agentreach.connectors.files.reading import Reading, search_attached_file

    if name == search_attached_file.name:
        return search_attached_file
    return next(it for it in Reading(SharedFolders([])).tools(outside_text=True) if it.name == name)


def _not_installed(path: File, context: ToolContext) -> None:
    """Read an attached file by its handle."""
    raise ToolError(extras.advice("files", phrase("extra.for_reading")), code="missing_extra")


def as_table(result: StoredResult, context: ToolContext, scrubber: Scrubber) -> StoredResult:
    """A spreadsheet's rows, as `read_table` gives them, in the task's scratch folder. This blocks."""
    files = Files(context.scratch())
    capture = Capture(ON_DEFAULTS, scrubber, Spool(files, "tables", context.call_id), context.stopped)
    try:
        rows = capture.take(file_reader("read_table").handler(result.file(), context))
    except (ToolError, ResultError) as error:
        raise ToolError(phrase("files.needs_read_table", handle=result.handle, problem=error)) from None
    path = files.folder("tables") / rows.stored.file if rows.stored.file else None
    return StoredResult(result.handle, rows.stored, rows.data, rows.body, path)
