"""What a tool author uses. Everything here is exported from `agentreach`."""
