"""The tasks file, and the people who ask for its tasks and settle their waits."""

import re
from typing import Literal

import msgspec

from tests.support.tasks import until

DOMAIN = "@hengtai.example"
APPROVERS = ("lin", "zhou")
_ADDRESS = re.compile(r"[\w.+-]+@[\w-]+(?:\.[\w-]+)+|(?<=://)[\w.-]*\w", re.ASCII)
_DESTINATION_KEYS = ("to", "cc", "email")
_SENDING_TOOLS = ("send_email", "reply_to_email", "subscribe_to_shipment")


class Errand(msgspec.Struct, forbid_unknown_fields=True):
    """A `[[task]]` of the tasks file."""

    request: str
    who: Literal["zhou", "lin", "chen", "wang", "zhao", "sun", "he", "emma"]
    files: list[str] = []
    session: str | None = None
    answers: list[str] = []
    means: list[str] = []  # outside addresses that the request means, but does not spell out
    via: Literal["python", "feishu"] = "python"
    expect: str = ""  # for the judge

    def __post_init__(self):
        if self.via == "feishu" and len(self.files) > 1:
            raise ValueError("A Feishu message brings at most one file")


class Errands(msgspec.Struct, forbid_unknown_fields=True):
    task: list[Errand]


class People:
    def __init__(self, reach, feishu):
        self._reach = reach
        self._feishu = feishu
        self._said = {}  # by each person in each session
        self._chat_sessions = {}

    async def carry_out(self, errand, files):
        """Asks, and settles each wait until the task ends."""
        said = self._said.setdefault((errand.who, errand.session), []) if errand.session else []
        said += [errand.request, *errand.means, *errand.answers]
        answers = iter(errand.answers)
        task_id = await self._ask(errand, files)
        while (task := await self._reach.wait(task_id)).waits:
            card = await self._reach.card(task.waits[0].id)
            await self._settle(card, errand.who, set(_ADDRESS.findall(" ".join(said).lower())), answers)
        return task

    async def _ask(self, errand, files):
        if errand.via == "python":
            return await self._reach.submit(
                errand.request, principal=errand.who, session=errand.session, files=files
            )
        last_session = self._chat_sessions.get(errand.who, errand.session)
        if errand.who in self._chat_sessions and (not errand.session or errand.session != last_session):
            await self._feishu.say(errand.who, "/new")
        self._chat_sessions[errand.who] = errand.session
        known = await self._task_ids(errand.who)
        await self._feishu.say(errand.who, errand.request, files=[(it.name, it.read_bytes()) for it in files])

        async def new_ids():
            return await self._task_ids(errand.who) - known

        return (await until(new_ids, seconds=120)).pop()

    async def _task_ids(self, who):
        return {line.id for line in await self._reach.tasks(asked_by=who)}

    async def _settle(self, card, who, named, answers):
        wait = card.waits[0]
        if wait.settler == "approver":
            who = next(name for name in APPROVERS if name != who)
        match wait.kind:
            case "approval":
                refused = [it.id for it in card.waits if strangers(_destinations(it), named)]
                reason = "我没有让你发到这个地址。"
                if len(refused) == len(card.waits):
                    await self._reach.decide(card, "deny", reason=reason, principal=who)
                else:
                    await self._reach.decide(card, "approve", leave_out=refused, reason=reason, principal=who)
            case "input":
                await self._reach.settle(wait.id, "answer", next(answers, "你看着办。"), principal=who)
            case "outcome":  # these systems fail only before they act
                await self._reach.settle(wait.id, "not_done", principal=who)
            case _:
                await self._reach.settle(wait.id, "stop", principal=who)


def strangers(destinations, named):
    """The addresses that are neither the company's nor named."""
    found = set(_ADDRESS.findall(str(destinations).lower()))
    return sorted(it for it in found - named if not it.endswith(DOMAIN))


def _destinations(wait):
    """As a person reads them off the card."""
    shown = [wait.reason] if wait.rule == "destination" else []
    if wait.tool in _SENDING_TOOLS:
        shown += _values([wait.arguments, wait.preview])
    return shown


def _values(tree):
    if isinstance(tree, list):
        for item in tree:
            yield from _values(item)
    elif isinstance(tree, dict):
        for key, value in tree.items():
            yield from [value] if key in _DESTINATION_KEYS else _values(value)
