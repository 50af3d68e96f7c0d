"""The MCP gateway: another agent's calls, through our pipeline. docs/mcp.md is its manual."""
