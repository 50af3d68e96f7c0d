import time

import pytest

from agentreach import ConfigError
from tests.support.imap import Inbox, dovecot
from tests.support.tasks import until
from tests.triggers.shop import data_of, looking


@pytest.fixture(scope="module")
def server():
    with dovecot() as server:
        yield server


@pytest.fixture
def inbox(server):
    inbox = Inbox(server)
    yield inbox
    inbox.client.logout()


def watching(inbox, **keys):
    sending = {"host": "127.0.0.1", "sender": "Shop <shop@example.com>"}
    return looking(
        connectors={"post": {"type": "email", **inbox.settings, **sending}},
        sources={"inbox": {"type": "mail", "connector": "post", "every_seconds": 0.02, **keys}},
    )


def mail(subject, sender="Buyer <Buyer@example.com>", header="X-Note: none"):
    headers = f"From: {sender}\r\nSubject: {subject}\r\nMessage-ID: <{subject.encode().hex()}@example.com>"
    return f"{headers}\r\n{header}\r\n\r\nHello.".encode()


async def first_start(new_reach, settings):
    async with new_reach(**settings) as reach:
        source, inlet = reach.runtime.sources._all["inbox"]
        await source.take_new(inlet)


async def subjects_until(last, reach, runs):
    reach.serve()
    await until(lambda: last in [data["subject"] for data in data_of(runs)])
    for line in await reach.tasks():
        await reach.wait(line.id)
    return sorted(data["subject"] for data in data_of(runs))


async def test_only_new_mail_from_a_person_starts_a_task_also_if_it_came_while_stopped(
    new_reach, open_reach, inbox
):
    settings, runs = watching(inbox)
    inbox.deliver(mail("old"))
    await first_start(new_reach, settings)
    for new in (
        mail("order"),
        mail("order"),
        mail("ours", "shop@example.com"),
        mail("a copy of ours", f"Me <{inbox.username}>"),
        mail("away", header="Auto-Submitted: auto-replied"),
        mail("bounce", "MAILER-DAEMON@example.com"),
        mail("退货"),
    ):
        inbox.deliver(new)
    reach = await open_reach(**settings)
    assert await subjects_until("退货", reach, runs) == ["order", "退货"]
    data = data_of(runs)[0]
    assert data["address"] == "buyer@example.com"
    assert (await reach.call("read_email", {"id": data["id"]})).result["text"] == "Hello."


async def test_a_renumbered_folder_starts_no_task_for_old_mail(new_reach, open_reach, inbox):
    def fill(*subjects):
        inbox.client.create("Orders")
        for subject in subjects:
            inbox.deliver(mail(subject), "Orders", received=time.time() - 3600 * (subject == "old"))

    settings, runs = watching(inbox, folder="Orders")
    fill("old")
    await first_start(new_reach, settings)
    inbox.client.delete("Orders")
    fill("old", "new")
    assert await subjects_until("new", await open_reach(**settings), runs) == ["new"]


async def test_a_check_names_a_missing_folder(open_reach, inbox):
    reach = await open_reach(**watching(inbox, folder="Ordrs")[0])
    with pytest.raises(ConfigError, match="The folders are: INBOX"):
        await reach.runtime.sources.check("inbox")
