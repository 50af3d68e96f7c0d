"""The A2A door. docs/reference/a2a.md is its manual."""
