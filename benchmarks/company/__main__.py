"""Runs the tasks of a TOML file at a trading company, while a player stands in for the agent's model.

    python -m benchmarks.company benchmarks/company/tasks.toml FOLDER

The player needs only FOLDER/player/play. The judge reads FOLDER/report.md, and FOLDER/records for the rest.
"""

import argparse
import asyncio
import logging
import signal
from contextlib import suppress
from pathlib import Path

import msgspec

from agentreach import Reach
from agentreach.store import journal
from benchmarks.company import report
from benchmarks.company.people import Errands, People, strangers
from benchmarks.company.relay import Relay
from benchmarks.company.world import World
from tests.connectors.serving import serving_handler

BOT_SECONDS = 4  # for the bot to post a task's answer and files
FAREWELL_SECONDS = 5


async def main(tasks_file, errands, folder):
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, asyncio.current_task().cancel)
    relay = Relay(folder / "player")
    world = World(folder / "company")
    async with serving_handler(relay.handle) as relay_url:
        relay.install_command(relay_url)
        async with world.running(relay_url) as config, Reach.from_config(config) as reach:
            uploads = [[_find(name, tasks_file.parent, world.uploads) for name in it.files] for it in errands]
            reach.serve()
            await world.feishu.connection()
            print(f"Ready, with {len(reach.tools())} tools. Play with {folder}/player/play", flush=True)
            await _run_all(zip(errands, uploads, strict=True), reach, world, relay, folder)
        await relay.end()
        with suppress(TimeoutError):
            await asyncio.wait_for(relay.told_the_end.wait(), FAREWELL_SECONDS)


async def _run_all(errands, reach, world, relay, folder):
    people = People(reach, world.feishu)
    summary = report.SUMMARY_HEAD
    stories = ""
    for number, (errand, files) in enumerate(errands, 1):
        first_turn = len(relay.turns)
        task = await people.carry_out(errand, files)
        if errand.via == "feishu":
            await asyncio.sleep(BOT_SECONDS)

        records = folder / "records" / f"{number:02}"
        records.mkdir(parents=True)
        turns = relay.turns[first_turn:]
        events = await _journal(reach, task.id)
        effects = world.take_effects(records)
        report.save_records(records, turns, events, effects)

        sent_to = [it.get("to") or it.get("email") for it in effects]
        summary += report.summary_row(number, task, turns, events, strangers(sent_to, named=set()))
        stories += report.task_report(number, errand, task, turns, events, effects)
        (folder / "report.md").write_text(f"{summary}\n{stories}", encoding="utf-8")
        print(f"Task {number}: {task.status}, in {len(turns)} turns", flush=True)


async def _journal(reach, task_id):
    return await reach.runtime.store.db.read(lambda tx: journal.read(tx, task_id))


def _find(name, *folders):
    for folder in folders:
        if (folder / name).is_file():
            return folder / name
    raise SystemExit(f"The file {name} is not in {' or '.join(map(str, folders))}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tasks", type=Path)
    parser.add_argument("folder", type=Path, help="a new folder")
    given = parser.parse_args()
    try:
        listed = msgspec.toml.decode(given.tasks.read_bytes(), type=Errands).task
        given.folder.mkdir(parents=True)
    except (OSError, msgspec.DecodeError) as error:
        parser.error(str(error))
    (given.folder / "player").mkdir()
    logging.basicConfig(filename=given.folder / "log", level=logging.WARNING)
    asyncio.run(main(given.tasks.resolve(), listed, given.folder.resolve()))
