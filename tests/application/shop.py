"""An application with a database for each tenant, as each of its processes builds it."""

import os
from typing import Annotated

from agentreach import Depends, Principal, Reach, ToolContext, tool
from agentreach.testing import ScriptedModel, call
from tests.support.processes import die, note

LI = Principal("li", name="李雷", tenant="acme", timezone="Asia/Shanghai")
HISTORY = [{"role": "user", "content": "订单 A-17 迟到了"}, {"role": "assistant", "content": "抱歉"}]


def shop(folder, risk="L2", dies=False, **settings):
    def open_db(context: ToolContext):
        try:
            yield f"{context.principal.tenant}/{context.deps['shop']}"
        finally:
            note(folder, "closed")

    @tool(risk=risk, idempotent=True)
    def refund(order: str, db: Annotated[str, Depends(open_db)]) -> int:
        if dies:
            die()
        note(folder, f"{order} in {db}")
        return os.getpid()

    def answer(request):
        return " | ".join([request.system.partition("\n")[0], *(it.text for it in request.messages[:2])])

    models = {"fast": ScriptedModel(call("refund", order="A-17"), answer)}
    return Reach(ScriptedModel(), [refund], folder=folder, models=models, **settings)


async def ask(reach):
    options = {"deps": {"shop": 7}, "model": "fast", "instructions": "Be brief.", "history": HISTORY}
    return await reach.run("Refund it.", principal=LI, **options)


async def start(folder, settings):
    async with shop(folder, **settings) as reach:
        await ask(reach)
        die()


async def approve(folder, settings):
    async with shop(folder, **settings) as reach:
        [wait] = await reach.waits()
        await reach.settle(wait.id, "approve")
        await reach.wait(wait.task_id)
