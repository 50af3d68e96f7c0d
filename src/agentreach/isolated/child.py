"""The process itself. It runs one job, and prints what that gave as JSON."""

import json
import sys
from contextlib import suppress
from importlib import import_module

from agentreach.isolated.common import Refusal

MAX_MEMORY_BYTES = 2 * 1024**3


def main(job: str, *arguments: str) -> None:
    with suppress(ImportError, ValueError):  # Windows and macOS have no such limit
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    module, function = job.split(".")
    try:
        answer = {"value": getattr(import_module(f"{__package__}.{module}"), function)(*arguments)}
    except MemoryError:
        sys.exit(1)
    except Exception as error:
        answer = {"refusal": _as_refusal(error).args}
    sys.stdout.write(json.dumps(answer))


def _as_refusal(error: Exception) -> Refusal:
    if isinstance(error, Refusal):
        return error
    if isinstance(error, ImportError):
        return Refusal(
            "unavailable",
            f"cannot be read: {error}. Reinstall Agent-Reach.",
            f"无法读取（{error}）。请重新安装 Agent-Reach。",
        )
    said = str(error)[:200]
    return Refusal(
        "bad_file",
        f"cannot be read ({said}). Save it again as xlsx, docx or PDF, "
        "with no password and no stray far cells.",
        f"无法读取（{said}）。请去掉密码和远处多余的单元格，重新保存为 xlsx、docx 或 PDF。",
    )
