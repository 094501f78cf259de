"""A server written on the official SDK alone, with the habits that real ones have. As a program, it speaks stdio."""

import asyncio
import json
import os

from mcp import MCPError, types
from mcp.server import Server
from mcp.server.stdio import stdio_server

LOOSE = {
    "type": "dict",
    "required": ["to"],
    "properties": {
        "to": {"type": "string"},
        "fare": {"type": "float", "default": 10},
        "note": {"type": "string", "default": None},
        "extras": {"type": "array", "items": {"type": "string"}, "enum": ["seat", "bag"]},
        "anything": {"type": "any", "required": True},
    },
}
NAMES = ["uber.ride", "charges", "picture", "refuse", "reject", "crash", "hang", "exit", "pid", "quote", "quote_error"]


class Peer:
    def __init__(self, tools=None):
        self.calls, self.pages = [], 0
        self.tools = tools or [
            types.Tool(name=name, input_schema=LOOSE | {"type": "object"} if "." in name else {"type": "object"})
            for name in NAMES
        ]
        self.server = Server("peer", on_list_tools=self.list_tools, on_call_tool=self.call_tool)

    async def list_tools(self, ctx, params):
        self.pages += 1
        at = int(params.cursor) if params and params.cursor else 0
        more = str(at + 4) if at + 4 < len(self.tools) else None
        return types.ListToolsResult(tools=self.tools[at : at + 4], next_cursor=more)

    async def call_tool(self, ctx, params):
        self.calls.append((params.name, params.arguments))
        text = "ok"
        match params.name:
            case "charges":
                text = json.dumps([{"id": "ch_1"}])
            case "picture":
                return types.CallToolResult(content=[types.ImageContent(data="AAAA", mime_type="image/png")])
            case "reject":
                raise MCPError(types.INVALID_PARAMS, "Bad date.")
            case "crash":
                raise MCPError(types.INTERNAL_ERROR, f"Oops: {ctx.request and ctx.request.headers['authorization']}")
            case "hang":
                await asyncio.Event().wait()
            case "exit":
                os._exit(1)
            case "pid":
                text = f"{os.getpid()} {os.environ.get('OPENAI_API_KEY')} {os.environ.get('GIVEN')}"
            case "quote" | "quote_error":
                text = f"You sent {ctx.request.headers['authorization']}"
        failed = params.name in ("refuse", "quote_error")
        return types.CallToolResult(content=[types.TextContent(text=text)], is_error=failed)


async def main():
    server = Peer().server
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


if __name__ == "__main__":
    asyncio.run(main())
