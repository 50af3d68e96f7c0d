"""Which folders a task may name a file in."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from agentreach.core.state import TaskState
from agentreach.toolkit.files import Folders
from agentreach.toolkit.tools import Tool


class SharedFolder(NamedTuple):
    path: Path
    readers: Sequence[Tool] = ()  # its connector's reads


@dataclass(frozen=True)
class AllowedFolders:
    shared: Sequence[SharedFolder]

    def of(self, state: TaskState) -> Folders:
        """Whoever may not read a connector's files must not get at them through another tool's argument."""

        def may_use(tool: Tool) -> bool:
            return state.started.principal.may_use(tool.roles)

        def is_open(folder: SharedFolder) -> bool:
            return all(map(may_use, folder.readers)) or any(
                it.name in state.granted_tools for it in folder.readers
            )

        return Folders(folder.path for folder in self.shared if is_open(folder))
