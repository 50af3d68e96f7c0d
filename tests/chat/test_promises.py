"""Crashes, clusters and throttles, on every platform."""

import asyncio
import os
import signal

import pytest

from agentreach import Reach
from agentreach.api.doctor import Doctor
from agentreach.chat.platforms import check_bot
from agentreach.core.codec import to_text
from agentreach.testing import ScriptedModel, call
from tests.chat.conftest import STAND_INS, on_one_platform
from tests.chat.office import lose_lease, settings_for
from tests.chat.stand_in import SECRET
from tests.support import processes
from tests.support.tasks import recorder, until


async def node(folder, settings, dies_at):
    from agentreach.chat.inbox import Inbox

    async def die(*_):
        await asyncio.sleep(0.2)  # by when the acknowledgement is out
        processes.die()

    if dies_at == "stored":
        Inbox._act = die
    if dies_at == "accepted":
        Inbox._keep = lambda *_: processes.die()
    async with Reach(ScriptedModel("The answer."), folder=folder, **settings) as reach:
        reach.serve()
        await asyncio.Future()


@pytest.mark.parametrize(
    ("chat", "dies_at"),  # only while sending does the platform matter
    [(STAND_INS[0], "stored"), (STAND_INS[0], "accepted"), *((it, "sending") for it in STAND_INS)],
    indirect=["chat"],
    ids=lambda it: getattr(it, "name", it),
)
async def test_after_kill_9_another_node_takes_over_and_the_answer_arrives_once(
    chat, serve, tmp_path, dies_at
):
    chat.stalls = int(dies_at == "sending")
    first = processes.spawn(node, tmp_path, settings_for(chat), dies_at)
    socket = await chat.connection()
    reach = await serve(["The answer."])
    await asyncio.sleep(0.05)
    assert chat.sockets == [socket]
    await chat.say("bob", "A question.")
    if dies_at == "sending":
        await chat.post_to("bob")
        first.kill()
    assert await processes.exit_code(first) == -9
    await until(lambda: chat.sockets and socket not in chat.sockets)
    await chat.post_to("bob", "The answer.")
    await chat.say("bob", "/help")
    await chat.post_to("bob", "You act as")  # which stands behind whatever was still to be sent
    copies = 2 if dies_at == "sending" and not chat.takes_a_key_once else 1
    assert (len(chat.to("bob", "The answer.")), len(await reach.tasks())) == (copies, 1)


@on_one_platform
async def test_a_frozen_node_is_replaced_and_lets_go_when_it_wakes(
    chat, serve, postgresql, tmp_path, monkeypatch
):
    first = processes.spawn(node, tmp_path, settings_for(chat) | {"store": postgresql}, None)
    try:
        frozen = await chat.connection()
        os.kill(first.pid, signal.SIGSTOP)
        with monkeypatch.context() as patch:
            patch.setattr("agentreach.store.postgres.nodes.STALL_SECONDS", 0.1)
            await serve(["The answer."], store=postgresql)
            await until(lambda: len(chat.sockets) == 2)
        await chat.say("bob", "A question.")
        await chat.post_to("bob", "The answer.")
        os.kill(first.pid, signal.SIGCONT)
        await until(lambda: frozen not in chat.sockets)
        assert len(chat.sockets) == len(chat.posts) == 1
    finally:
        first.kill()


@on_one_platform
async def test_a_node_that_has_lost_the_lease_lets_go_of_the_connection(chat, serve, monkeypatch):
    monkeypatch.setattr("agentreach.api.bot_store._CHECK_SECONDS", 0.02)
    reach = await serve(["Hello."])
    await lose_lease(reach)
    await until(lambda: not chat.sockets)


async def test_a_throttled_card_is_sent_later_and_in_order(chat, serve, clock):
    refund, _ = recorder("refund", "L2")
    await serve([call("refund"), "Done."], [refund])
    chat.throttles = 3
    await chat.say("bob", "/help")
    await chat.say("bob", "Refund.")
    await until(lambda: clock.advance(1) or chat.to("bob", "Approval needed"))
    assert chat.throttles == 0 and "You act as" in chat.posts[0].text


async def test_it_connects_again_when_the_platform_hangs_up(chat, serve):
    await serve(["Hello."])
    await chat.disconnect()
    await until(lambda: not chat.sockets)
    await chat.say("bob", "Hi.")
    await chat.post_to("bob", "Hello.")


@pytest.mark.parametrize(("secret", "status"), [(SECRET, "ok"), ("a-wrong-secret-0123456789", "error")])
async def test_the_doctor_checks_a_bot_and_shows_no_secret(chat, tmp_path, secret, status):
    keys = "".join(f"{key} = {to_text(value)}\n" for key, value in chat.table().items())
    (tmp_path / "reach.toml").write_text(f"[chat.bot]\n{keys}".replace(SECRET, secret))
    findings = await Doctor(tmp_path / "reach.toml", check_bot).examine()
    [found] = [it for it in findings if it.part == "chat.bot"]
    assert found.status == status and secret not in found.detail


@on_one_platform
async def test_the_doctor_names_a_users_principal_that_the_config_lacks(chat, tmp_path):
    keys = "".join(f"{key} = {to_text(value)}\n" for key, value in chat.table().items())
    users = 'users = {a = "lead", b = "laed", c = {principal = "赵磊"}, d = "operator"}'
    (tmp_path / "reach.toml").write_text(f"[principals.lead]\n[chat.bot]\n{keys}{users}", "utf-8")
    findings = await Doctor(tmp_path / "reach.toml", check_bot).examine()
    [found] = [it for it in findings if it.part == "chat.bot.users"]
    assert found.status == "warning" and 'roles: "laed", "赵磊".' in found.detail
