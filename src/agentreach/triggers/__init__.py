"""Tasks that nobody asked for just now: those that an event or a schedule starts."""
