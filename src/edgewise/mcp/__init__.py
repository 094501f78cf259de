"""The Model Context Protocol: use a server's tools, or serve flows and tools. Needs the `mcp` extra."""

try:
    from edgewise.mcp.client import Client, RemoteTool
    from edgewise.mcp.server import Server
except ModuleNotFoundError as error:
    from edgewise.types.errors import missing_extra

    raise missing_extra("MCP", error.name, "mcp") from error

__all__ = ["Client", "RemoteTool", "Server"]
