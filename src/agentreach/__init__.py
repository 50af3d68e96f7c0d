"""Agent-Reach: the action layer for LLM agents."""

import gc
from functools import cache

import lazy_loader

# The names of __init__.pyi load on first use, so that `reach --help` does not pay for the runtime.
_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    return _load_runtime() if name == "Reach" else _load(name)


@cache
def _load_runtime() -> object:
    """Imports leave little garbage, so looking for it among them only adds a tenth to the start-up."""
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        return _load("Reach")
    finally:
        if not gc.get_freeze_count():  # to count all that they made as old, with no look at it
            gc.freeze()
            gc.unfreeze()
        if was_collecting:
            gc.enable()
