"""Tools that act on the task itself."""
