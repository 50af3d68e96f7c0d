# The public API. `__init__.py` reads this list, and so do type checkers.

from .core.cards import Card as Card
from .core.errors import AlreadySettled as AlreadySettled
from .core.errors import Busy as Busy
from .core.errors import ConfigError as ConfigError
from .core.errors import Conflict as Conflict
from .core.errors import NotAllowed as NotAllowed
from .core.errors import NotFound as NotFound
from .core.errors import ReachError as ReachError
from .core.errors import ToolError as ToolError
from .core.errors import UnknownOutcome as UnknownOutcome
from .core.outcome import Outcome as Outcome
from .core.principal import Principal as Principal
from .core.progress import Progress as Progress
from .core.views import Task as Task
from .core.waits import Wait as Wait
from .policy.proposal import ProposedCall as ProposedCall
from .reach import Reach as Reach
from .toolkit.agents import Agent as Agent
from .toolkit.connector import ConfigPath as ConfigPath
from .toolkit.connector import Connector as Connector
from .toolkit.context import ToolContext as ToolContext
from .toolkit.files import File as File
from .toolkit.files import Folders as Folders
from .toolkit.table import Table as Table
from .toolkit.tools import Tool as Tool
from .toolkit.tools import tool as tool
