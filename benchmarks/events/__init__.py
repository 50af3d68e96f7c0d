"""How many events the service takes in a second, and how soon a task starts."""
