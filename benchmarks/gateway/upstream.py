"""The MCP server that every proxy forwards to, on the official SDK."""

from mcp.server import MCPServer
from mcp_types import ToolAnnotations

server = MCPServer("shop", log_level="WARNING")


@server.tool(annotations=ToolAnnotations(read_only_hint=True, open_world_hint=False))
async def read(item: int) -> dict[str, int]:
    """How many of an item are in stock."""
    return {"item": item, "stock": 7}


@server.tool(annotations=ToolAnnotations(destructive_hint=False, open_world_hint=False))
async def write(item: int) -> dict[str, int]:
    """Reserve an item."""
    return {"item": item, "stock": 6}


app = server.streamable_http_app()
