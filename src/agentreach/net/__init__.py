"""Outgoing connections: HTTP sessions, proxies, a client that keeps to a host list, and databases' TLS."""
