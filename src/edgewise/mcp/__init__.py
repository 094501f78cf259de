"""The Model Context Protocol: use a server's tools, or serve flows and tools. Needs the `mcp` extra."""

from edgewise.types.extras import needs

with needs("mcp"):
    from edgewise.mcp.client import Client, RemoteTool
    from edgewise.mcp.server import Server

__all__ = ["Client", "RemoteTool", "Server"]
