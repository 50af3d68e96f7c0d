"""Bots through which people ask and approve in a chat platform. docs/guides/chat.md is their manual.

One core does all that is not a platform's protocol. `transport.py` says what it needs of a platform.
"""
