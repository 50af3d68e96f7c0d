"""Where events come from, beside `POST /agent/events` and Python: the `[sources.NAME]` tables."""
