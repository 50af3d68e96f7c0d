"""The journal, its waits and stored results."""
