"""A stdio server on no SDK, so that nothing tidies what it lists. Its argument is a JSON file of tools."""

import json
import sys
from pathlib import Path

print("Starting up...", flush=True)  # not JSON-RPC, but servers do it
for line in sys.stdin:
    request = json.loads(line)
    results = {
        "initialize": {"protocolVersion": "2025-06-18", "capabilities": {}, "serverInfo": {"name": "", "version": ""}},
        "tools/list": {"tools": json.loads(Path(sys.argv[1]).read_text())},
        "tools/call": {"content": [{"type": "text", "text": json.dumps(request.get("params", {}).get("arguments"))}]},
    }
    if "id" in request:
        found = results.get(request["method"])
        outcome = {"result": found} if found else {"error": {"code": -32601, "message": "Method not found"}}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **outcome}), flush=True)
