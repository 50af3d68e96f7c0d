"""Who advances a task, and when."""
