"""Serves each tool of a Berkeley Function Calling Leaderboard file over MCP, and has an agent call it in each format.

    python -m benchmarks.tool_schemas bfcl-live-simple.jsonl

The model is a loopback server that fills in every argument from the schema that it is sent. A tool passes if the
request fits the official SDK's types and the providers' rules for names and schemas, and the MCP server gets one call
under the tool's own name with the tool's own argument names.
"""

import asyncio
import json
import os
import re
import sys
from pathlib import Path

from aiohttp import web
from jsonschema import Draft202012Validator
from mcp import types

import edgewise as ew
from edgewise import mcp
from edgewise.mcp.http import listening
from tests.mcp.peer import Peer
from tests.models.sdk import FORMATS, Say
from tests.models.server import Server


def example(schema):
    if "enum" in schema:
        return schema["enum"][0]
    if schema.get("type") == "object":
        return {name: example(field) for name, field in schema.get("properties", {}).items()}
    if schema.get("type") == "array":
        return [example(schema["items"])]
    return {"integer": 1, "number": 1.5, "boolean": True}.get(schema.get("type"), "text")


class Caller(Server):
    async def handle(self, incoming):
        tool = (await incoming.json())["tools"][0]
        tool = tool.get("function", tool)
        self.name, self.schema = tool["name"], tool.get("input_schema") or tool["parameters"]
        self.script = [Say("Done.") if self.bodies else Say("", [("a", self.name, json.dumps(example(self.schema)))])]
        return await super().handle(incoming)


async def problem_with(function, tool, format, peer, caller):
    peer.calls.clear()
    caller.bodies, caller.urls = [], []
    run = await ew.Agent(tools=[tool], model=caller.model(format, name="mock")).run("Go.")
    keys = caller.schema["properties"] if format == "anthropic" else ()
    checks = {
        f"the run ended as {run}": run.output == "Done.",
        "the request does not fit the SDK's types": caller.requests_conform(),
        "the name is not legal": re.fullmatch(r"[\w-]{1,64}", caller.name, re.ASCII),
        "a parameter's name is not legal": all(re.fullmatch(r"[\w.-]{1,64}", key, re.ASCII) for key in keys),
        "the schema is not valid": Draft202012Validator(Draft202012Validator.META_SCHEMA).is_valid(caller.schema),
        f"the server got {peer.calls}": [(name, list(arguments)) for name, arguments in peer.calls]
        == [(function["name"], list(function["parameters"]["properties"]))],
    }
    return next((problem for problem, passed in checks.items() if not passed), None)


async def main(path):
    functions = [each for line in path.read_text("utf-8").splitlines() for each in json.loads(line)["function"]]
    peer, caller, app = Peer(), Caller(), web.Application()
    app.router.add_post("/{path:.*}", caller.handle)
    runner = web.AppRunner(app)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    caller.url = f"http://127.0.0.1:{runner.addresses[0][1]}/v1"
    passed = dict.fromkeys(FORMATS, 0)
    async with listening(peer.server.streamable_http_app(), "127.0.0.1", 0) as url:
        for function in functions:
            schema = function["parameters"] | {"type": "object"}  # the SDK's server refuses any other at the top
            peer.tools = [types.Tool(name=function["name"], description=function["description"], input_schema=schema)]
            async with mcp.Client(f"{url}/mcp") as client:
                for format in FORMATS:
                    if problem := await problem_with(function, client, format, peer, caller):
                        print(f"{function['name']} on {format}: {problem}")
                    passed[format] += not problem
    await runner.cleanup()
    print(", ".join(f"{format}: {count} of {len(functions)}" for format, count in passed.items()))


if __name__ == "__main__":
    os.environ["EDGEWISE_STORE"] = "memory"
    asyncio.run(main(Path(sys.argv[1])))
