"""The real command in a pseudo-terminal, judged by what is on the screen."""

import os
import termios
import threading
import time
from contextlib import ExitStack, suppress

import pexpect
import pyte
import pytest
from pexpect.fdpexpect import fdspawn

from agentreach.testing import call
from tests.cli.desk import reach_json
from tests.cli.forked import Forked

MENU = "[l]ater:"


class Terminal:
    def __init__(self, *words):
        self._screen = pyte.Screen(100, 200)
        self._stream = pyte.ByteStream(self._screen)
        environment = os.environ | {"TERM": "xterm", "LANG": "C.UTF-8"}
        ours, theirs = os.openpty()
        termios.tcsetwinsize(theirs, (200, 100))
        self._process, self.keyboard = Forked(*words, environment=environment, terminal=theirs), fdspawn(ours)
        os.close(theirs)
        self.text = ""

    def wait_until(self, condition):
        deadline = time.monotonic() + 100
        while not condition(self.text):
            assert time.monotonic() < deadline, self.text
            with suppress(pexpect.TIMEOUT):
                self._stream.feed(self.keyboard.read_nonblocking(65536, 0.2))
                self.text = "\n".join(line.rstrip() for line in self._screen.display).rstrip()

    def answer(self, prompt, keys):
        self.wait_until(lambda text: text.endswith(prompt))
        self.keyboard.send(keys)
        before = self.text
        self.wait_until(lambda text: text != before)

    def exit_code(self):
        with suppress(pexpect.EOF):
            self.wait_until(lambda text: False)
        self._process.communicate()
        return self._process.returncode

    def close(self):
        self._process.kill()
        self.keyboard.close()


@pytest.fixture
def terminal():
    with ExitStack() as stack:
        yield lambda *words: (made := Terminal(*words), stack.callback(made.close))[0]


def test_every_kind_of_wait_is_asked_in_place(desk, terminal):
    desk.script(
        call("ask_user", question="Whom to pay?"),
        call("pay", to="运营部", amount=5),
        call("ship", ids=[1, 2, 3]),
        call("notify", text="lost"),
        "Finished.",
    )
    screen = terminal("run", "Go.", "--max-rounds", "4")
    screen.answer("for later):", "运营部\r")
    screen.answer(MENU, "\r")
    screen.wait_until(lambda text: "Type one of" in text)
    assert "to: 运营部\n  amount: 5\nPreview\n  before: owed\n  after: paid" in screen.text
    assert desk.effects == []
    screen.answer(MENU, "e\r")
    screen.answer('"amount": 5}', "\x7f\x7f4}\r")
    screen.answer("[p]art  [d]eny  " + MENU, "p\r")
    screen.answer("first on?", "2\r")
    screen.answer("[e]dit  [d]eny  " + MENU, "ｎ\r")
    screen.answer("(optional):", "Not that one.\r")
    screen.answer("[r]etry  " + MENU, "d\r")
    screen.answer("[s]top  " + MENU, "c\r")
    screen.answer("(optional):", "\r")
    assert screen.exit_code() == 0
    assert desk.effects == ["pay 运营部 4", "ship [1, 2] post", "notify lost"]


def test_a_card_of_many_calls_is_one_prompt(desk, terminal):
    desk.script(
        [call("pay", to=name) for name in "abcd"], [call("pay", to=name) for name in "ef"], "Finished."
    )
    screen = terminal("run", "Go.")
    screen.answer(MENU, "e\r")
    screen.answer("c3 c7:", "c2 c3\r")
    screen.answer("(optional):", "\r")
    screen.answer(MENU, "o\r")
    screen.answer("[e]dit  [d]eny  " + MENU, "d\r")
    screen.answer("(optional):", "\r")
    screen.answer(MENU, "a\r")
    assert screen.exit_code() == 0
    assert desk.effects == ["pay a 1", "pay d 1", "pay f 1"]


def test_the_prompt_pages_through_the_rows_behind_a_handle(desk, terminal):
    desk.script(call("rows", count=50), call("archive", rows="$r1"), "Finished.")
    screen = terminal("run", "Go.")
    screen.answer(MENU, "v\r")
    screen.answer("q to stop:", "\r")
    screen.answer(MENU, "a\r")
    assert screen.exit_code() == 0
    assert '"id": 49' in screen.text


def test_ctrl_c_at_a_prompt_leaves_the_call_waiting(desk, terminal):
    screen = terminal("call", "pay", "to=ops")
    screen.answer(MENU, "\x03")
    assert screen.exit_code() == 3
    assert "reach approve" in screen.text
    assert desk.effects == []


def test_an_answer_that_is_sent_back_leaves_the_screen(desk, terminal):
    desk.script(call("stock", sku="a"), "A first guess is 9,999.", "There are 742.")
    screen = terminal("run", "How many?")
    assert screen.exit_code() == 0
    assert "sent back" in screen.text
    assert "A first guess" not in screen.text
    assert screen.text.count("There are 742.") == 1


def test_chat_edits_chinese_recalls_it_and_survives_ctrl_c(desk, terminal):
    asked, released = threading.Event(), threading.Event()

    def slowly(body):
        asked.set()
        released.wait(100)
        return "好的。"

    desk.script(slowly)
    screen = terminal("chat")
    screen.answer(">", "华东区错\x7f的订单\r")
    screen.wait_until(lambda text: asked.is_set())
    screen.keyboard.send("\x03")
    screen.wait_until(lambda text: "cancelled" in text)
    released.set()
    screen.answer(">", "\x1b[A")
    screen.answer("华东区的订单", "呢\r")
    screen.wait_until(lambda text: "success" in text)
    screen.answer(">", "\x04")
    assert screen.exit_code() == 0
    assert [(task["task"], task["status"]) for task in reach_json("tasks")] == [
        ("华东区的订单呢", "success"),
        ("华东区的订单", "cancelled"),
    ]
