"""Adapters that pass another framework's tool calls through our pipeline. See docs/guides/frameworks.md."""
