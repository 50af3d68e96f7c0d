"""How long the console's pages take on a large store. Run `python -m benchmarks.console`."""
