"""Telling people of waits and results, in chat or mail: the `[notify.NAME]` tables."""
