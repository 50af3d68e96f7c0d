"""An agent on the OpenAI Agents SDK, with a scripted model. This runs in that SDK's own environment."""

import asyncio
import json
import sys

from agents import Agent, Runner
from agents.mcp import MCPServerStreamableHttp
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call


def last_result(call):
    output = call.input[-1]["output"]
    return json.loads(output if isinstance(output, str) else output[0]["text"])


async def main(url, token):
    def archive(call_id):
        return function_call("archive", {"rows": handle}, call_id=call_id)

    def pass_handle_on(call):
        nonlocal handle
        handle = last_result(call)["handle"]
        return [archive("2")]

    def answer(call):
        told = last_result(call) | {"prompt_bytes": len(json.dumps(call.input))}
        return [assistant_message(json.dumps(told))]

    handle = None
    turns = [
        [function_call("orders", {"region": "华东"}, call_id="1")],
        ModelStep.respond(pass_handle_on),
        ModelStep.respond(lambda _: [archive("3")]),  # it sends the write again
        ModelStep.respond(answer),
    ]
    connection = {"url": url, "headers": {"Authorization": f"Bearer {token}"}}
    async with MCPServerStreamableHttp(connection, client_session_timeout_seconds=60) as gateway:
        agent = Agent(name="clerk", model=ScriptedModel(turns), mcp_servers=[gateway])
        print((await Runner.run(agent, "把华东区的订单归档")).final_output)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
