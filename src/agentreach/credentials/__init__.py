"""Fetching the credential that a tool names, at the time of the call."""
