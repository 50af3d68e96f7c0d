"""How long `query_result` takes over a million rows."""
