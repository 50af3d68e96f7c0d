"""The `reach` command."""

import lazy_loader

# The modules of __init__.pyi import the runtime. They load on first use, to keep `reach --help` quick.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
