"""Checks an answer's figures, ids and claimed actions against what the task really saw and did."""
