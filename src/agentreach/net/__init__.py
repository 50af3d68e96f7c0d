"""Outgoing HTTP: one way to open a session, one rule for proxies, and a client that keeps to a host list."""
