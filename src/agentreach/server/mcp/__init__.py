"""The MCP gateway: another agent's calls, through our pipeline. docs/reference/mcp.md is its manual."""
