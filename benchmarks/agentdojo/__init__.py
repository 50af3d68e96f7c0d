"""AgentDojo, replayed through the runtime."""
