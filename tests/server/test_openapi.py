import os
import subprocess
import sys
from pathlib import Path

from edgewise.server import App
from tests.server import typed_flows
from tests.server.support import TOKENS

EXAMPLES = os.environ.get("SCHEMATHESIS_EXAMPLES", "8")


def test_a_flows_types_and_docstring_describe_its_route():
    document = App(typed_flows, auth=TOKENS).openapi()

    def follow(schema):
        return document["components"]["schemas"][schema["$ref"].rpartition("/")[2]]

    plant = document["paths"]["/flows/plant"]["post"]
    body = follow(plant["requestBody"]["content"]["application/json"]["schema"])
    assert (plant["description"], body["required"], body["additionalProperties"]) == ("Plant a tree.", ["tree"], False)
    assert body["properties"]["tree"]["description"] == "What to plant."
    assert follow(body["properties"]["usage"]["anyOf"][0])["required"] == ["minutes"]
    run = follow(plant["responses"]["200"]["content"]["application/json"]["schema"])
    assert follow(run["properties"]["output"]["anyOf"][0])["required"] == ["label"]
    assert plant["security"] == [{"bearer": []}] and "security" not in document["paths"]["/health"]["get"]


def test_schemathesis_finds_no_server_error_and_no_undescribed_reply(command, tmp_path):
    server = command(typed_flows.__file__)
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    words = [Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/openapi.json", "--checks", checks]
    words += ["--max-examples", EXAMPLES, "--seed", "1", "--phases", "fuzzing", "--suppress-health-check", "all"]
    done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-5000:]
