"""Agent-Reach: the action layer for LLM agents."""

import lazy_loader

# The names of __init__.pyi load on first use, so that `reach --help` does not pay for the runtime.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
