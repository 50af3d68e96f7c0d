"""The A2A interface. docs/reference/a2a.md is its manual."""
