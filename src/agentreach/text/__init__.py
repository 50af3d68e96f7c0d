"""Receipts, waits, times and sizes in words, for the people who read them."""
