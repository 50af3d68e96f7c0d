"""The HTTP API and the MCP gateway."""
