"""The loop that takes a task from its request to its answer."""
