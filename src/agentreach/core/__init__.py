"""Plain data with no I/O: events, the state folded from them, outcomes and principals."""
