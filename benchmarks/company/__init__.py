"""A trading company on loopback, whose agent's model is played from a shell."""
