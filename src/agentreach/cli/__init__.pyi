from . import conversation as conversation
from . import driver as driver
from . import prompts as prompts
from . import report as report
from . import values as values
