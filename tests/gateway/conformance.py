"""Run the official MCP conformance scenarios against the gateway, behind the real HTTP app.

    npm install --prefix FOLDER node@22 \\
        conformance-stable@npm:@modelcontextprotocol/conformance@0.1.16 \\
        conformance-next@npm:@modelcontextprotocol/conformance@0.2.0-alpha.12
    MCP_CONFORMANCE=FOLDER python -m tests.gateway.conformance

Every scenario is run. A check may fail only if NOT_APPLICABLE gives the reason.
"""

import asyncio
import json
import os
import re
import sys
from fnmatch import fnmatch
from pathlib import Path
from tempfile import TemporaryDirectory

from agentreach import Reach, Tool, ToolContext, ToolError, tool
from agentreach.toolkit.files import File
from tests.gateway.serving import PERSON, serving

RUNS = [
    ("conformance-stable", "2025-11-25"),
    ("conformance-next", "2025-11-25"),
    ("conformance-next", "2026-07-28"),
]

# Patterns of "scenario" or "scenario:check".
NOT_APPLICABLE = {
    "The gateway has no prompts.": [
        "prompts-*",
        "completion-complete",
        "caching:sep-2549-prompts-list-*",
        "input-required-result-non-tool-request",
    ],
    "Its only resources are the files of results, which never change.": [
        "resources-read-*",
        "resources-templates-read",
        "resources-*subscribe",
    ],
    "Logging, sampling and roots are deprecated, and it uses none of them.": [
        "logging-set-level",
        "tools-call-with-logging",
        "tools-call-sampling",
        "input-required-result-basic-sampling",
        "input-required-result-basic-list-roots",
        "input-required-result-multiple-input-requests",
        "input-required-result-capability-check",
    ],
    "These need a test server's own forms. Ours is the approval, which counts only with its sealed state.": [
        "elicitation-sep*",
        "input-required-result-basic-elicitation",
        "input-required-result-multi-round",
        "input-required-result-ignore-extra-params",
    ],
    "No tool needs a capability of the client: without forms, a call waits.": [
        "server-stateless:sep-2575-missing-capability-http-400",
        "server-stateless:sep-2575-server-rejects-undeclared-capability",
    ],
    "A result is one value or one file, so it is never an image and a second resource.": [
        "tools-call-mixed-content"
    ],
    "Resuming a stream is optional, and gone from 2026-07-28. A re-send joins the call instead.": [
        "server-sse-polling"
    ],
}

SCHEMA_2020_12 = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "type": "object",
    "$defs": {
        "address": {"$anchor": "addressDef", "type": "object", "properties": {"city": {"type": "string"}}}
    },
    "properties": {"name": {"type": "string"}, "address": {"$ref": "#/$defs/address"}},
    "allOf": [{"anyOf": [{"required": ["name"]}, {"required": ["address"]}]}],
    "if": {"required": ["address"]},
    "then": {"required": ["name"]},
    "else": {"minProperties": 1},
    "additionalProperties": False,
}
WITH_HEADER = {"type": "object", "properties": {"region": {"type": "string", "x-mcp-header": "Region"}}}


def expected_tools(folder, change_tools):
    """The tools that the scenarios call by name, each an ordinary tool of ours."""

    def named(name, handler=lambda **_: "ok", risk="L0", **contract):
        return Tool(name=name, description=name, handler=handler, risk=risk, **contract)

    def file(name):
        (folder / name).write_bytes(b"content")
        return lambda: File(folder / name)

    @tool(risk="L0")
    def test_error_handling() -> None:
        """Fails."""
        raise ToolError("This tool always fails.")

    @tool(risk="L0")
    async def test_tool_with_progress(context: ToolContext) -> None:
        """Reports three steps."""
        for step in ("started", "half-way", "done"):
            context.progress(step)
            await asyncio.sleep(0.05)

    confirmed = ["elicitation", "request_state", "tampered_state"]
    return [
        *map(named, ["test_simple_text", "test_logging_tool", "test_reconnection", "spare"]),
        named("test_image_content", file("chart.png")),
        named("test_audio_content", file("call.wav")),
        named("test_embedded_resource", file("note.txt")),
        test_error_handling,
        test_tool_with_progress,
        named("json_schema_2020_12_tool", parameters=SCHEMA_2020_12),
        named("test_custom_headers", parameters=WITH_HEADER),
        named("test_trigger_tool_change", change_tools),
        *(named(name, risk="L2") for name in ("test_elicitation", "test_streaming_elicitation")),
        *(named(f"test_input_required_result_{name}", risk="L2") for name in confirmed),
    ]


async def run_checks(modules, folder):
    """Yields (package, version, scenario, check)."""
    token = ""

    def signed(app):
        async def add_token(scope, receive, send):  # the runner cannot send one
            headers = [*scope["headers"], (b"authorization", f"Bearer {token}".encode())]
            await app({**scope, "headers": headers}, receive, send)

        return add_token

    async def change_tools():
        await reach.registry.disable("spare")
        await reach.registry.enable("spare")

    reach = Reach(tools=expected_tools(folder, change_tools), folder=folder)
    async with serving(reach, wrap=signed) as served:
        token = await served.token(scopes=PERSON)
        for package, version in RUNS:
            output = folder / package / version
            options = [
                "--url",
                served.url,
                "--suite",
                "all",
                "--spec-version",
                version,
                "--output-dir",
                output,
            ]
            command = [modules / "node/bin/node", modules / package / "dist/index.js", "server", *options]
            await (await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.DEVNULL)).wait()
            for report in sorted(output.glob("*/checks.json")):
                scenario = re.fullmatch(r"server-(.*)-\d{4}-\d\d-\d\dT.*", report.parent.name)[1]
                for check in json.loads(report.read_text()):
                    yield package, version, scenario, check


def is_excused(name):
    return any(fnmatch(name, pattern) for patterns in NOT_APPLICABLE.values() for pattern in patterns)


async def problems(installed):
    """Prints what passed, and returns what should have."""
    found, passed = [], {run: {} for run in RUNS}
    with TemporaryDirectory() as folder:
        async for package, version, scenario, check in run_checks(
            Path(installed, "node_modules"), Path(folder)
        ):
            if is_excused(scenario) or is_excused(f"{scenario}:{check['id']}"):
                continue
            if check["status"] == "SUCCESS":
                passed[package, version].setdefault(scenario, []).append(check)
            elif check["status"] in ("FAILURE", "WARNING"):
                found.append(f"{package} {version} {scenario}:{check['id']}: {check.get('errorMessage')}")
    for (package, version), scenarios in passed.items():
        count = sum(map(len, scenarios.values()))
        print(f"{package}, {version}: {count} checks of {len(scenarios)} scenarios pass")
        print("  " + " ".join(scenarios))
        if not scenarios:
            found.append(f"{package} {version} ran no scenario")
    return found


if __name__ == "__main__":
    if "MCP_CONFORMANCE" not in os.environ:
        sys.exit(__doc__)
    sys.exit("\n".join(asyncio.run(problems(os.environ["MCP_CONFORMANCE"]))) or 0)
