"""Checks what a model writes, in an answer or an outgoing message, against the journal."""
