"""The command line words values as the console does."""

from agentreach import File, tool
from agentreach.cli.live import Display
from agentreach.cli.report import Commands, print_task
from agentreach.testing import call
from tests.support.tasks import recorder


async def test_a_card_has_each_rows_change_side_by_side(open_reach, capsys):
    def preview():
        return {
            name: [{"id": n, "price": price} for n in range(20)]
            for name, price in (("before", 1), ("after", 2))
        }

    reach = await open_reach([], [recorder("reprice", "L2", preview=preview)[0]])
    print_task(await reach.call("reprice"), Commands())
    shown = capsys.readouterr().out
    assert shown.count("1 → 2") == 20 and "before:" not in shown


async def test_a_progress_line_names_a_file_without_its_hash(open_reach, capsys, tmp_path):
    def send(attachments: list[File]):
        return "sent"

    (tmp_path / "orders.txt").write_text("x")
    reach = await open_reach([call("send", attachments=["$r1"]), "Done."], [tool(send, risk="L0")])
    display = Display()
    async for progress in reach.stream("Send it.", files=[tmp_path / "orders.txt"]):
        display.on_progress(progress)
    shown = capsys.readouterr().err
    assert "attachments=[orders.txt]" in shown and "sha256" not in shown
