"""The people of the chat tests. `mei` reads Chinese, and `stranger` is not in the config."""

PRINCIPALS = {"ann": ["hr"], "bob": [], "mei": ["approver"], "lead": ["approver"], "cfo": ["finance"]}


def settings_for(chat, bot=None):
    users = {chat.id_of(name): name for name in PRINCIPALS}
    users[chat.id_of("mei")] = {"principal": "mei", "language": "zh"}
    table = chat.table() | {"users": users, "language": "en"} | (bot or {})
    return {"principals": PRINCIPALS, "chat": {"bot": table}}
