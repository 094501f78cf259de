"""One line of a trace file. Each call is a tool's name and its result."""

import json


def trace(case, passed, *calls, **more):
    messages = [{"role": "user", "content": [{"type": "text", "text": "Hi"}]}]
    for name, result in calls:
        asked = {"id": "same", "type": "function", "function": {"name": name, "arguments": '{"order": "a"}'}}
        messages.append({"role": "assistant", "content": None, "tool_calls": [asked]})
        messages.append({"role": "tool", "tool_call_id": "same", "content": result})
    return json.dumps(
        {"case": case, "passed": passed, "messages": [*messages, {"role": "assistant", "content": "Done"}], **more}
    )
