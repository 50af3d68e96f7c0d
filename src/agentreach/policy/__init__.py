"""Who may make which call, and who has to agree first."""
