"""The A2A door. docs/a2a.md is its manual."""
