"""The people of the chat tests. `mei` reads Chinese, and `stranger` is not in the config."""

from agentreach.store import leases

PRINCIPALS = {"ann": ["hr"], "bob": [], "mei": ["approver"], "lead": ["approver"], "cfo": ["finance"]}


def settings_for(chat, bot=None):
    users = {chat.id_of(name): name for name in PRINCIPALS}
    users[chat.id_of("mei")] = {"principal": "mei", "language": "zh"}
    table = chat.table() | {"users": users, "language": "en"} | (bot or {})
    return {"principals": PRINCIPALS, "chat": {"bot": table}}


async def lose_lease(reach):
    """As if another node had taken the bot over."""

    def take_over(tx):
        [key] = leases.holders(tx, "chat default bot")
        leases.drop(tx, "chat default bot", key)
        leases.put(tx, "chat default bot", "another", node=reach.runtime.store.nodes.own)

    await reach.runtime.store.db.write(take_over)
