"""Drives `squall mcp serve` with the official client. Arguments: BINARY UPSTREAM LISTEN PID."""

import asyncio
import json
import os
import sys
from pathlib import Path

from mcp import Client, StdioServerParameters

BINARY, UPSTREAM, LISTEN, PID = sys.argv[1:]
GATED = {
    "yes": True,
    "allow-commands": True,
    "context": "lab",
    "agent-image": "squall",
    "allow-target": "localhost",
    "allow-pid": PID,
    "allow-process": "none",
    "allow-container": "none",
    "allow-namespace": "none",
    "allow-node": "none",
}


def data(result):
    assert not result.is_error, result
    return json.loads(result.content[0].text)


def edit(path):
    text = path.read_text().replace("127.0.0.1:18080", LISTEN).replace("127.0.0.1:8080", UPSTREAM)
    for old, new in [(": 3s", ": 500ms"), (": 5s", ": 500ms"), (": 10s", ": 1s"), ("< 1s", "< 1ms")]:
        assert old in text, text
        text = text.replace(old, new)
    path.write_text(text)


async def main():
    server = StdioServerParameters(command=BINARY, args=["mcp", "serve"], env=dict(os.environ))
    progress = []

    async def on_progress(seconds, _total, _message):
        progress.append(seconds)

    async with Client(server) as client:
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        assert GATED.keys() <= tools["run_test"].input_schema["properties"].keys()

        file = data(await client.call_tool("create_scenario", {"name": "slow"}))["path"]
        edit(Path(file))
        assert data(await client.call_tool("validate_scenario", {"file": file}))["valid"]

        for name, value in GATED.items():
            refusal = await client.call_tool("run_test", {"file": file, name: value})
            assert refusal.is_error and f"`{name}` to SQUALL_MCP_ALLOW" in refusal.content[0].text
        assert data(await client.call_tool("status")) == []

        report = data(await client.call_tool("run_test", {"file": file}, progress_callback=on_progress))
        assert report["verdict"] == "violated" and report["faultLog"][0]["effect"]["landed"], report
        assert progress and progress == sorted(set(progress)), progress

        diagnosis = data(await client.call_tool("diagnose_failure", {"file": "report.json"}))
        assert "p95" in diagnosis["text"], diagnosis
    print("done")


asyncio.run(main())
