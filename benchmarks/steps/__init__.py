"""What a step of an agent costs: Agent-Reach beside its durable peers and a bare loop."""
