"""Calls through the MCP gateway, beside a FastMCP proxy of the same server."""
