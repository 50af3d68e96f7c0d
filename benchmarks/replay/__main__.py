"""Replay the solved conversations of a recording on default settings. See docs/evaluation.md."""

import argparse
import asyncio
from pathlib import Path

from aiohttp import web
from aiohttp.test_utils import TestServer

from agentreach import Reach
from agentreach.core.codec import decode_lines
from benchmarks.replay.billing import Meter, TokenMeter, charge_plain_loop
from benchmarks.replay.player import Player
from benchmarks.replay.recording import Recording, read_recording

SHARES = {
    "conversations": ("unhindered",),
    "calls": ("searches", "hidden tools", "hidden values"),
    "answers": ("sent back", "marked", "failed", "waits"),
}


async def replay(recording: Recording, player: Player) -> None:
    app = web.Application(client_max_size=2**26)
    app.router.add_post("/v1/chat/completions", player.complete)
    async with TestServer(app) as server:
        model = {"name": "openai:recorded", "base_url": str(server.make_url("/v1")), "outage_seconds": 0}
        tools = map(player.tool, recording.tools)
        settings = {"instructions": recording.instructions, "store": "sqlite://", "clock": player.clock}
        async with Reach(model, tools, **settings) as reach:
            for number, conversation in enumerate(recording.conversations):
                await player.play(reach, conversation, f"conversation-{number}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the recording, as a .json.gz file")
    parser.add_argument("--add", type=Path, help="a .jsonl file of further tools, which nobody calls")
    parser.add_argument("--added", type=int, default=500, help="how many of them to take")
    parser.add_argument("--tokenizer", type=Path, help="a tokenizer.json, to bill tokens and not characters")
    parser.add_argument("--limit", type=int, help="only so many conversations")
    given = parser.parse_args()

    recording = read_recording(given.data)
    recording.conversations = [it for it in recording.conversations if it.solved][: given.limit]
    if given.add:
        taken = {tool["name"] for tool in recording.tools}
        others = [tool for tool in decode_lines(given.add.read_bytes()) if tool["name"] not in taken]
        recording.tools += others[: given.added]
    ours, plain = (TokenMeter(given.tokenizer) if given.tokenizer else Meter() for _ in range(2))
    player = Player(ours)
    asyncio.run(replay(recording, player))
    charge_plain_loop(recording, plain)

    print(f"{len(recording.tools)} tools")
    for whole, parts in SHARES.items():
        for part in parts:
            print(f"{part:14} {player.counts[part]:4} of {player.counts[whole]} {whole}")
    print(f"input bill     {ours.charged / plain.charged:.3f} times a plain loop's")


main()
