"""Adapters that turn a conversation into a model's next reply."""
