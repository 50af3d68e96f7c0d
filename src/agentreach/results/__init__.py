"""Storing results, summarising them and finding them again by handle."""
